"""What `repair` and `migrate --to` say of their result holds, whenever the input changes."""

import math
import struct

import pytest

from faults.trials import Trial
from fixtures.spelling import Record, archive, storage, tensor, weights

COUNT, PIECE = 2 << 20, 256 << 10  # float32 numbers; bytes in a read
PASS = 4 * COUNT // PIECE
COPIES = ["repair a.pt -o b.pt", "migrate a.pt --to cpu -o b.pt"]


def prepared(ckpt, tmp_path, command, first):
    """The trial, and a shell command that turns its first number into 0."""
    data = struct.pack("<f", first) + struct.pack("<f", 1) * (COUNT - 1)
    pickled = weights(tensor(storage("0", COUNT), [COUNT]))
    content = archive(
        [Record("a/data.pkl", pickled), Record("a/data/0", data), Record("a/version", b"3\n")]
    )
    (inputs := tmp_path / "inputs").mkdir()
    (inputs / "a.pt").write_bytes(content)
    place = content.index(data[:16])
    change = f"dd if=/dev/zero of=a.pt bs=1 count=4 seek={place} conv=notrunc status=none"
    return Trial(ckpt, inputs, *command.split()), change


def changed_before(trial, change, points):
    return (trial.run(at, CKPT_FAULT=f"{at} run", CKPT_MEANWHILE=change) for at in points)


def reads(trial):
    return [number for number, call, _ in trial.listed if call == "read"]


@pytest.mark.parametrize("command", COPIES)
def test_the_result_is_not_read_back(ckpt, tmp_path, command):
    trial, _ = prepared(ckpt, tmp_path, command, 2)
    assert trial.clean.status == 0
    passes = 2 if command.startswith("repair") else 1  # which looks for damage before it copies
    assert passes * PASS <= len(reads(trial)) < (passes + 1) * PASS


@pytest.mark.parametrize("command", COPIES)
def test_a_nan_that_was_copied_is_reported(ckpt, tmp_path, command):
    trial, change = prepared(ckpt, tmp_path, command, math.nan)
    statuses = {run.status for run in changed_before(trial, change, reads(trial)[::3])}
    assert statuses == {1, 2}


def test_a_file_that_is_left_as_it_is_is_read_again(ckpt, tmp_path):
    trial, change = prepared(ckpt, tmp_path, "repair a.pt", 2)
    assert trial.clean.status == 0
    assert all(run.status != 0 for run in changed_before(trial, change, reads(trial)[:PASS:4]))
