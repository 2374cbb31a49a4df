"""Input that is no whole checkpoint gets one clear line and exit 2, and nothing is changed."""

import gzip
import io
import random
import zipfile

import pytest

from fixtures import catalog
from support import WRITERS, assert_refused, snapshot

COMMANDS = {"inspect": ["inspect"], "inspect-json": ["inspect", "--json"], **WRITERS}
ONE_OF_EACH_FORMAT = [
    "adamw-2.13.pt",
    "deflated-2.13.pt",
    "adamw_legacy-1.12.0.pt",
    "script-2.13.pt",
    "bare_protocol4-2.13.pkl",
    "dtypes-2.13.safetensors",
    "oldest-1.8.tar",
]


def zip_of_text():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("notes/readme.txt", "no checkpoint here")
    return content.getvalue()


FOREIGN = {
    "text": b"hello, world\n",
    "html": b"<!DOCTYPE html>\n<html><body>404 Not Found</body></html>\n",
    "json": b'{"model": "net", "steps": 20}\n',
    "lfs_pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "png": b"\x89PNG\r\n\x1a\n" + bytes(40),
    "gzip": gzip.compress(b"data", mtime=0),
    "zeros": bytes(4096),
    "noise": random.Random(0).randbytes(4096),
    "other_zip": zip_of_text(),
}


@pytest.fixture(params=COMMANDS)
def assert_turned_away(request, ckpt, tmp_path):
    """Checks the command's answer to tmp_path/input.pth, whatever that is."""

    def check(*words):
        before = snapshot(tmp_path)
        result = ckpt(*COMMANDS[request.param], "input.pth", cwd=tmp_path)
        assert_refused(result, "input.pth", *words)
        assert snapshot(tmp_path) == before

    return check


def test_missing_file(assert_turned_away):
    assert_turned_away("No such file")


def test_empty_file(assert_turned_away, tmp_path):
    (tmp_path / "input.pth").touch()
    assert_turned_away("empty")


def test_empty_folder(assert_turned_away, tmp_path):
    (tmp_path / "input.pth").mkdir()
    assert_turned_away()


@pytest.mark.parametrize("kind", FOREIGN)
def test_foreign_file(assert_turned_away, tmp_path, kind):
    (tmp_path / "input.pth").write_bytes(FOREIGN[kind])
    assert_turned_away()


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_cut_file(assert_turned_away, tmp_path, name):
    whole = (catalog.FILES / name).read_bytes()
    if name.endswith(".tar"):
        whole = whole.rstrip(b"\0")  # a tar that lacks only its padding is complete
    for size in (1, 9, 100, len(whole) // 2, len(whole) - 30, len(whole) - 1):
        (tmp_path / "input.pth").write_bytes(whole[:size])
        assert_turned_away()


@pytest.mark.parametrize("name", ONE_OF_EACH_FORMAT)
def test_damage_anywhere_gets_an_answer_and_no_crash(ckpt, tmp_path, name):
    whole = (catalog.FILES / name).read_bytes()
    generator = random.Random(name)
    path = tmp_path / "input.pth"
    for position in generator.sample(range(len(whole)), 40):
        path.write_bytes(whole[:position] + generator.randbytes(1) + whole[position + 1 :])
        result = ckpt("inspect", path, "--hash", timeout=60)
        if result.returncode not in (0, 1):
            assert_refused(result, "input.pth")


@pytest.mark.parametrize(
    ("args", "word"),
    [
        (["polish"], "polish"),
        (["inspect"], "inspect"),
        (["inspect", "a.pt", "--shiny"], "--shiny"),
        (["inspect", "a.pt", "--value"], "--value"),
        (["migrate", catalog.FILES / "adamw-1.8.pt"], "--steps-to-cpu"),
    ],
)
def test_bad_arguments(ckpt, args, word):
    assert_refused(ckpt(*args), word)
