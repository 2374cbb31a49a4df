"""`repair` and `migrate --to` check their result, knowing its large tensors from the input."""

import json
import math
import zipfile

import pytest

from checking import check, finding, rules
from handmade import Tensor, save, training_state
from support import flip_bit

SIDE = 1040  # a square of this side is scanned in two parts
COMMANDS = [("repair",), ("migrate", "--to", "torch-2.13,cpu")]


def square(fill, last=None):
    return Tensor([fill] * (SIDE * SIDE - 1) + [fill if last is None else last], shape=(SIDE, SIDE))


def with_variance(variance):
    state = training_state({"a.weight": square(1.0)})
    state["optimizer"]["state"][0].update(exp_avg=square(0.5), exp_avg_sq=variance)
    return state


CASES = {
    "sound": (lambda: with_variance(square(2.0)), set()),
    "nan": (lambda: {"a.weight": square(1.0), "b.weight": square(1.0, math.nan)}, {"non-finite"}),
    "negative": (lambda: with_variance(square(2.0, -1.0)), {"negative-variance"}),
    "zero": (lambda: {"a.weight": square(0.0), "b.weight": square(0.0)}, {"empty"}),
    "nearly zero": (lambda: {"a.weight": square(0.0), "b.weight": square(0.0, 1.0)}, set()),
}


def result_of(ckpt, command, path, *flags):
    return json.loads(ckpt(*command, path, "--json", *flags).stdout)["check"]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
@pytest.mark.parametrize("case", CASES)
def test_the_numbers_of_large_tensors_are_judged(ckpt, tmp_path, case, command):
    make, expected = CASES[case]
    path, out = save(tmp_path / "in.pt", make()), tmp_path / "out.pt"
    about_numbers = {"non-finite", "negative-variance", "empty", "checksum"}

    copied = result_of(ckpt, command, path, "-o", out)

    assert set(rules(copied, "error", "warning")) & about_numbers == expected
    assert copied == check(ckpt, out, *(["--for", command[2]] if command[1:] else []))
    assert set(rules(result_of(ckpt, command, out), "error", "warning")) & about_numbers == expected


def test_a_sound_twin_does_not_vouch_for_a_damaged_tensor(ckpt, tmp_path):
    path = save(tmp_path / "in.pt", {"a.weight": square(1.0), "b.weight": square(1.0)})
    with zipfile.ZipFile(path) as archive:
        assert archive.getinfo("archive/data/0").CRC == archive.getinfo("archive/data/1").CRC
    flip_bit(path, "data/1")

    salvaged = result_of(ckpt, ("repair",), path, "-o", tmp_path / "out.pt")

    assert "b.weight" in finding(salvaged, "salvaged")["message"]
    assert finding(result_of(ckpt, COMMANDS[1], path), "checksum")["path"] == ["b.weight"]
