"""Jobs large enough to be shared among threads. `./run races` watches them for races."""

import hashlib
import json
import math
import random
import shutil

import pytest

from checking import check, rules
from fixtures.spelling import Record, archive, saved, storage, tensor, text
from handmade import Tensor, save, scalar

SIZES = [5 << 20, *[1 << 16] * 40]  # of storages, in float32 elements


def content_of(index):
    """Small, finite numbers."""
    block = bytes(byte & 0x3F for byte in random.Random(index).randbytes(4096))
    return block * (SIZES[index] // 1024)


@pytest.fixture(scope="module", params=["stored", "deflated"])
def large(request, tmp_path_factory):
    """Each storage has two views, one of them transposed, so that threads meet at its checksum."""
    entries, data = b"", []
    for index, size in enumerate(SIZES):
        whole = storage(str(index), size)
        entries += text(f"{index}.weight") + tensor(whole, [size])
        entries += text(f"{index}.turned") + tensor(whole, [256, size // 256], [1, 256])
        data.append(Record(f"a/data/{index}", content_of(index), request.param == "deflated"))
    pickled = Record("a/data.pkl", b"\x80\x02}(" + entries + b"u.")
    folder = tmp_path_factory.mktemp("threads")
    for name in ("in.pt", "twin.pt"):
        (folder / name).write_bytes(archive([pickled, *data, Record("a/version", b"3\n")]))
    yield folder
    shutil.rmtree(folder)


def test_reading(ckpt, large):
    ckpt.succeed("check", "in.pt", "twin.pt", cwd=large)
    listed = json.loads(ckpt.succeed("inspect", "in.pt", "--hash", "--stats", "--json", cwd=large))
    hashes = [entry["sha256"] for entry in listed["tensors"][::2]]
    assert hashes == [hashlib.sha256(content_of(i)).hexdigest() for i in range(len(SIZES))]


def test_small_files_are_reported_in_the_order_given(ckpt, large, tmp_path):
    """They are checked side by side, in several runs, around a large file and a missing one."""
    whole = saved()
    paths = [f"{index}.pt" for index in range(700, 0, -1)]
    for index, path in enumerate(paths):
        (tmp_path / path).write_bytes(whole[:40] if index % 7 == 0 else whole)
    paths[600:600] = [str(large / "in.pt")]
    result = ckpt("check", "--json", *paths[:30], "missing.pt", *paths[30:], cwd=tmp_path)
    assert result.returncode == 2 and "missing.pt" in result.stderr
    files = json.loads(result.stdout)["files"]
    assert [file["path"] for file in files] == paths
    del files[600]
    failing = [any(found["severity"] == "error" for found in file["findings"]) for file in files]
    assert failing == [index % 7 == 0 for index in range(700)]


@pytest.mark.parametrize(
    "command",
    [
        "convert in.pt out.safetensors",
        "convert in.pt wide.pt --dtype float64",
        "convert in.pt model.safetensors.index.json --max-shard-size 8MB",
        "average in.pt twin.pt -o mean.pt",
    ],
)
def test_writing(ckpt, large, command):
    ckpt.succeed(*command.split(), cwd=large)
    output = next(word for word in command.split()[2:] if word not in ("twin.pt", "-o"))
    report = json.loads(ckpt("diff", "in.pt", output, "--values-only", "--json", cwd=large).stdout)
    assert report["equal"]


@pytest.mark.parametrize("command", ["migrate --to cpu", "repair"])
@pytest.mark.parametrize("spot", [0, 600_000, -1])
def test_the_check_of_a_result_sees_every_part_of_a_large_tensor(ckpt, tmp_path, command, spot):
    """It spans several of the writer's buffers, and is not read back."""
    count = 1_200_000

    def filled(usual, odd):
        values = [usual] * count
        values[spot] = odd
        return Tensor(values)

    state = {
        "step": scalar(3, device="cuda:0"),
        "exp_avg": filled(0.0, 0.5),
        "exp_avg_sq": filled(0.5, -1.0),
    }
    group = {"params": [0], "lr": 0.1, "betas": (0.9, 0.999), "eps": 1e-8}
    optimizer = {"state": {0: state}, "param_groups": [group]}
    save(tmp_path / "in.pt", {"model": {"w": filled(1.0, math.nan)}, "optimizer": optimizer})
    result = ckpt(*command.split(), "in.pt", "-o", "out.pt", "--json", cwd=tmp_path)
    target = ["--for", "cpu"] if "cpu" in command else []
    found = json.loads(result.stdout)["check"]
    assert found["findings"] == check(ckpt, "out.pt", *target, cwd=tmp_path)["findings"]
    assert rules(found) - {"device-tag"} == {"non-finite", "negative-variance"}
