"""A file that needs zip64 survives a rewrite. Takes 9 GB of temporary disk and 5 GB of memory."""

import hashlib
import json
import tempfile
import zipfile
from pathlib import Path

import pytest


@pytest.fixture
def scratch():
    """Unlike tmp_path, it is removed straight after the test."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def test_round_trip_past_4_gib(ckpt, in_torch, scratch):
    original, rewritten = scratch / "original.pth", scratch / "rewritten.pth"
    before = in_torch("2.13", "huge_file.py", "write", original, cwd=scratch)

    ckpt.succeed("migrate", original, "--steps-to-cpu", "-o", rewritten)
    original.unlink()

    with zipfile.ZipFile(rewritten) as archive:
        assert max(record.file_size for record in archive.infolist()) > 2**32
        assert max(record.header_offset for record in archive.infolist()) > 2**32
        assert archive.testzip() is None
    wanted = {**before, "huge_intact": True, "steps": ["3", "3"]}
    assert in_torch("2.13", "huge_file.py", "mmap", rewritten, cwd=scratch) == wanted
    assert in_torch("1.12.0", "huge_file.py", "load", rewritten, cwd=scratch) == wanted

    report = json.loads(ckpt.succeed("inspect", rewritten, "--json", "--hash"))
    hashes = {tuple(tensor["path"]): tensor["sha256"] for tensor in report["tensors"]}
    assert hashes["far_view",] == hashlib.sha256(bytes(before["far_view"])).hexdigest()
