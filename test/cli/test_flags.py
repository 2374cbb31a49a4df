"""The commands agree on their flags, and the examples in their help work."""

import re
import shlex

import pytest

from handmade import Tensor, save, training_state
from support import comparable, inspect_json, snapshot

WRITING = {
    "migrate": ["--steps-to-cpu"],
    "redevice": ["--to", "cpu"],
    "repair": [],
    "edit": ["--set", "epoch=2"],
    "convert": [],
    "average": ["first.pt"],
}
EXEMPLIFIED = [*WRITING, "inspect", "diff", "rules", "check", "latest"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "run").mkdir()
    for name, number in (("first.pt", 1.0), ("last.pt", 2.0), ("run/last.pt", 2.0)):
        weights = {"fc.weight": Tensor([number, 4.0], device="cuda:1")}
        ema = {"fc.weight": Tensor([number, 3.0], device="cuda:1")}
        save(tmp_path / name, training_state(weights, ema=ema))
    return tmp_path


@pytest.mark.parametrize("command", WRITING)
def test_every_writer_names_its_output_alike(ckpt, folder, command):
    words = [command, "last.pt", *WRITING[command]]
    before = snapshot(folder)
    ckpt.succeed(*words, "-o", "none.pt", "-n", cwd=folder)
    assert snapshot(folder) == before
    written = []
    for flag in ("-o", "--out", "--output"):
        assert not ckpt(*words, flag, "out.pt", "--force", "--all", "--json", cwd=folder).stderr
        written.append(comparable(inspect_json(ckpt, folder / "out.pt", "--hash")["tensors"]))
        (folder / "out.pt").unlink()
    assert written[0] and written[0] == written[1] == written[2]
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("migrate last.pt -n --to cpu", "migrate last.pt -n --for cpu"),
        ("redevice last.pt -n --to cpu", "redevice last.pt -n --device cpu"),
        ("convert last.pt -n out.npz", "convert last.pt -n -o out.npz"),
        (
            "diff first.pt last.pt --only weights --only ema",
            "diff first.pt last.pt --only weights,ema",
        ),
        (
            "edit last.pt -n -o out.pt --drop-role ema --drop-role optimizer",
            "edit last.pt -n -o out.pt --drop-role=ema,optimizer",
        ),
    ],
)
def test_spellings_mean_the_same(ckpt, folder, one, other):
    first, second = (ckpt(*line.split(), cwd=folder) for line in (one, other))
    assert first.stdout and not first.stderr
    assert (first.returncode, first.stdout) == (second.returncode, second.stdout)


def test_average_shards_as_convert_does(ckpt, folder):
    for name, number in (("a.pt", 1.0), ("b.pt", 3.0)):
        save(folder / name, {"one.weight": Tensor([number]), "two.weight": Tensor([-number])})
    words = shlex.split("average a.pt b.pt -o run/model.safetensors --max-shard-size 4")
    ckpt.succeed(*words, cwd=folder)
    index = folder / "run/model.safetensors.index.json"
    assert len(list(folder.glob("run/model-*-of-00002.safetensors"))) == 2
    mean = save(folder / "mean.pt", {"one.weight": Tensor([2.0]), "two.weight": Tensor([-2.0])})
    ckpt.succeed("diff", index, mean)


@pytest.mark.parametrize("command", EXEMPLIFIED)
def test_the_examples_in_the_help_work(ckpt, folder, command):
    text = ckpt.succeed("help", command)
    assert text == ckpt.succeed(command, "--help") and "Exit status" in text
    examples = re.findall(r"^  ckpt (.*)$", text, re.MULTILINE)
    assert examples
    for line in examples:
        result = ckpt(*shlex.split(line), cwd=folder)
        assert result.returncode in (0, 1), f"{line}: {result.stderr}"
