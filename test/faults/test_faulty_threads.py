"""Files of many buffers, which threads read and write: under faults, and on many cores."""

import os
import random
import struct
import subprocess

import pytest

from faults.trials import STORING, Trial, assert_as_usual, assert_usual_or_refused, injectable
from fixtures.spelling import Record, archive, storage, tensor, text

INSTRUMENTED = "ASAN_OPTIONS" in os.environ
# In float32 elements. On one core, the output goes round its buffers and meets the first again.
COUNTS = [700_001, 5, 4096, 2_400_000, 100]
WRITERS = [
    "convert in.pt out.pt",
    "convert in.pt out.npz",
    "average in.pt in.pt -o out.pt",
]


def numbers(index, count):
    """Small and finite. Their period is odd, so that a misplaced piece shows."""
    block = random.Random(index).randbytes(4 * 1009).translate(bytes(range(64)) * 4)
    return (block * (count // 1009 + 1))[: 4 * count]


def save(path, contents, views):
    entries = b"".join(text(f"t{index}.weight") + view for index, view in enumerate(views))
    data = [Record(f"a/data/{index}", content) for index, content in enumerate(contents)]
    pickled = Record("a/data.pkl", b"\x80\x02}(" + entries + b"u.")
    path.write_bytes(archive([pickled, *data, Record("a/version", b"3\n")]))


def save_vectors(path, contents):
    counts = [len(content) // 4 for content in contents]
    save(path, contents, [tensor(storage(str(i), n), [n]) for i, n in enumerate(counts)])


@pytest.fixture
def trial(ckpt, tmp_path):
    inputs = tmp_path / "inputs"
    inputs.mkdir()
    save_vectors(inputs / "in.pt", [numbers(index, count) for index, count in enumerate(COUNTS)])

    def prepare(command):
        made = Trial(ckpt, inputs, *command.split())
        assert made.clean.status == 0, made.clean
        return made

    return prepare


# Threads reach the points in another order each time, but these hold wherever a fault lands.
@pytest.mark.parametrize("command", WRITERS)
def test_any_call_may_fail_part_of_the_way(trial, command):
    made = trial(command)
    for run in made.each("fail", {"read", "write", "thread", "memory"}):
        assert_usual_or_refused(run, made)


def test_the_disk_may_fill_part_of_the_way(trial):
    made = trial(WRITERS[1])
    for run in made.each("fill", STORING):
        assert_usual_or_refused(run, made)


@pytest.mark.parametrize("how", ["shorten", "interrupt"])
def test_short_and_interrupted_writes_change_nothing(trial, how):
    made = trial(WRITERS[1])
    for run in made.each(how, {"write"}):
        assert_as_usual(run, made)


@pytest.mark.parametrize("cores", ["1", "64"])
@pytest.mark.parametrize("output", ["out.pt", "out.safetensors"])
def test_the_first_of_two_overflows_is_named_on_any_machine(ckpt, tmp_path, cores, output):
    huge = struct.pack("<f", 1e30)
    save_vectors(tmp_path / "in.pt", [huge + numbers(0, 7_000_000), huge])
    words = "convert", "in.pt", output, "--dtype", "float16"
    result = injectable(ckpt)(*words, cwd=tmp_path, env={**os.environ, "CKPT_CORES": cores})
    assert result.returncode == 2 and "t0.weight would overflow" in result.stderr


@pytest.mark.skipif(INSTRUMENTED, reason="the sanitizers hold memory of their own")
@pytest.mark.parametrize("command", ["check in.pt", "inspect in.pt --hash", "diff in.pt in.pt"])
def test_strided_views_stay_within_64_mb_on_many_cores(ckpt, tmp_path, command):
    """Each is gathered in blocks of several megabytes."""
    rows, columns = 1500, 1600
    whole = storage("0", rows * columns)
    views = [tensor(whole, [rows, columns - 50], [columns, 1], offset) for offset in range(32)]
    save(tmp_path / "in.pt", [numbers(0, rows * columns)], views)
    words = ["time", "--format=%M", injectable(ckpt).path, *command.split()]
    environment = {**os.environ, "CKPT_CORES": "64"}
    result = subprocess.run(
        words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True
    )
    assert int(result.stderr) < 64 << 10
