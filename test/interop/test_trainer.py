"""examples/mlp.json learns, and trades checkpoints with each PyTorch release in both directions."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parents[1] / "examples/mlp.json"
SCRIPT = HERE / "trainer_scripts/mlp.py"
RELEASES = ["1.8", "1.12.0", "2.1", "2.6", "2.13"]
IN_ORDER = ("--set", "data.shuffle=false", "--set", "validation=null")
ROUNDING = 1e-3  # as a share of an update


def training_lines(folder):
    lines = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return {line["step"]: line for line in lines if "loss" in line}


@pytest.fixture(scope="module")
def our_run(ckpt, tmp_path_factory):
    out = tmp_path_factory.mktemp("ours")
    ckpt.succeed("train", EXAMPLE, "--out", out, "--stop-at", 22, "--save-every", 20, *IN_ORDER)
    following = out / "following"
    resume = ("--resume", out / "step_20.pth", "--stop-at", 21)
    ckpt.succeed("train", EXAMPLE, "--out", following, *resume, *IN_ORDER)
    return out


@pytest.mark.parametrize("release", RELEASES)
def test_pytorch_resumes_ours(in_torch, our_run, release):
    theirs = in_torch(
        release, SCRIPT, "continue", "step_20.pth", "following/step_21.pth", cwd=our_run
    )
    lines = training_lines(our_run)
    assert theirs["loss"] == pytest.approx(lines[21]["loss"], rel=1e-5)
    assert theirs["next_lr"] == pytest.approx(lines[22]["lr"], rel=1e-12)
    assert theirs["weights"] < ROUNDING and theirs["ema"] < ROUNDING


@pytest.mark.parametrize("release", RELEASES)
def test_we_resume_pytorchs(ckpt, in_torch, tmp_path, release):
    theirs = in_torch(release, SCRIPT, "write", cwd=tmp_path)
    first, last = theirs["saved_at"] + 1, theirs["stopped_at"]
    command = ("train", EXAMPLE, "--out", "out", "--stop-at", last, "--set", "schedule=null")

    for setting, named in (("amsgrad", "max_exp_avg_sq"), ("maximize", "maximize=True")):
        result = ckpt(*command, *IN_ORDER, "--resume", f"{setting}.pth", cwd=tmp_path)
        assert result.returncode == 2 and named in result.stderr

    result = ckpt(*command, *IN_ORDER, "--resume", "theirs.pth", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "no EMA" in result.stderr and "--set" not in result.stderr
    losses = {step: line["loss"] for step, line in training_lines(tmp_path / "out").items()}
    assert losses == pytest.approx(dict(enumerate(theirs["losses"], first)), rel=1e-4)
    assert in_torch(release, SCRIPT, "compare", f"out/step_{last}.pth", cwd=tmp_path) < ROUNDING

    result = ckpt(*command, "--out", "other", "--resume", "end.pth", cwd=tmp_path)
    assert result.returncode == 0 and "not used: scheduler" in result.stderr


def test_the_example_reaches_88_percent_and_resumes_exactly(ckpt, tmp_path):
    whole, parts = tmp_path / "whole", tmp_path / "parts"
    result = json.loads(ckpt.succeed("train", EXAMPLE, "--out", whole, "--json"))
    assert result["validation"]["accuracy"] >= 0.88
    ckpt.succeed("train", EXAMPLE, "--out", parts, "--resume", whole / "step_4000.pth")
    last = Path(result["checkpoint"])
    assert (parts / last.name).read_bytes() == last.read_bytes()
