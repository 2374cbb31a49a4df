"""The trainer trades optimizers, schedules and averages with PyTorch, Lightning and MMEngine."""

import json
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
SCRIPTS = HERE / "trainer_scripts"
sys.path.append(str(HERE.parent / "trainer"))

import tiny_run  # noqa: E402
from recipes import RECIPES, options  # noqa: E402

SAVED_AT = 12


def near(expected):
    return pytest.approx(expected, rel=2e-4, abs=2e-6)


@pytest.fixture
def train(ckpt, tmp_path):
    """Runs the tiny config with its batches in order, and returns what the run remarked."""
    tiny_run.write_data(tmp_path)
    (tmp_path / "tiny.json").write_text(json.dumps(tiny_run.config()))

    def run(out, *args):
        words = ("train", "tiny.json", "--out", out, "--set", "data.shuffle=false", *args)
        result = ckpt(*words, cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return run


def assert_same_end(folder, theirs):
    left = tiny_run.STEPS - SAVED_AT
    assert tiny_run.logged(folder, "loss", SAVED_AT) == near(theirs["losses"][-left:])
    saved = tiny_run.read_checkpoint(folder / f"step_{tiny_run.STEPS}.pth")
    for name, weight in saved["model"].items():
        assert weight == near(theirs["model"][name])
        assert saved["ema"]["model"][name] == near(theirs["ema"][name])


@pytest.mark.parametrize(
    "framework, release", [("lightning", "2.13"), ("mmengine", "2.13"), ("mmengine", "1.12.0")]
)
def test_each_side_continues_the_others_run(ckpt, train, in_torch, tmp_path, framework, release):
    train("ours", "--save-every", SAVED_AT)
    migration = ("--to", f"{framework},torch-{release},cpu", "-o", "migrated.pth")
    ckpt.succeed("migrate", f"ours/step_{SAVED_AT}.pth", *migration, cwd=tmp_path)
    theirs = in_torch(release, SCRIPTS / "frameworks.py", framework, "migrated.pth", cwd=tmp_path)
    assert len(theirs["resumed"]["losses"]) == tiny_run.STEPS - SAVED_AT
    assert_same_end(tmp_path / "ours", theirs["resumed"])

    notes = train("continued", "--resume", "theirs.pth")
    assert_same_end(tmp_path / "continued", theirs["fresh"])
    assert "no data order" in notes and "no EMA" not in notes and "--set" not in notes
    assert "goes on with" not in notes

    notes = train("bare", "--resume", "theirs.pth", "--set", "schedule=null", "--set", "ema=null")
    assert "CosineAnnealingLR" in notes and "state_dict" in notes
    notes = train("longer", "--resume", "theirs.pth", "--set", "steps=31")
    assert "T_max=30" in notes


@pytest.mark.parametrize("warmup", [SAVED_AT - 4, SAVED_AT + 4])
def test_lightning_continues_a_schedule_with_a_warmup(ckpt, train, in_torch, tmp_path, warmup):
    train("ours", "--save-every", SAVED_AT, "--set", f"schedule.warmup={warmup}")
    migration = ("--to", "lightning,torch-2.13,cpu", "-o", "migrated.pth")
    ckpt.succeed("migrate", f"ours/step_{SAVED_AT}.pth", *migration, cwd=tmp_path)
    words = "lightning", "migrated.pth", str(warmup)
    theirs = in_torch("2.13", SCRIPTS / "frameworks.py", *words, cwd=tmp_path)
    assert_same_end(tmp_path / "ours", theirs["resumed"])


@pytest.mark.parametrize("release", ["1.8", "2.1"])
def test_we_continue_what_plain_scripts_save(ckpt, train, in_torch, tmp_path, release):
    for name, theirs in in_torch(release, SCRIPTS / "plain_scripts.py", cwd=tmp_path).items():
        words = [f"--set={key}={json.dumps(value)}" for key, value in theirs["config"].items()]
        notes = train(name, "--resume", f"{name}.pth", *words)
        assert tiny_run.logged(tmp_path / name, "loss") == near(theirs["losses"]), name
        assert ("no EMA" in notes) == (name != "wrapped") and "goes on with" not in notes, notes
    result = ckpt("train", "tiny.json", "--resume", "groups.pth", cwd=tmp_path)
    assert result.returncode == 2 and "optimizer.groups" in result.stderr


def test_pytorch_continues_every_recipe(train, in_torch, tmp_path):
    step, start = 13, tiny_run.EXPECTED / "start.pth"
    for number, name in enumerate(RECIPES):
        train(number, "--init", start, "--save-every", step, *options(name))
    theirs = in_torch("2.13", SCRIPTS / "continue_recipes.py", step, cwd=tmp_path)
    for number, name in enumerate(RECIPES):
        folder = tmp_path / str(number)
        assert tiny_run.logged(folder, "loss", step) == near(theirs[name]["losses"]), name
        assert tiny_run.logged(folder, "lr", step) == pytest.approx(
            theirs[name]["rates"], rel=1e-9
        ), name


def test_the_gan_resumes_and_follows_pytorchs(ckpt, in_torch, tmp_path):
    theirs = in_torch("2.13", SCRIPTS / "gan.py", cwd=tmp_path)
    changes = {
        "data": {"file": str(tmp_path / "data.pth"), "batch_size": 4, "shuffle": False},
        "validation": None,
        "model.variables": {"latent": 6, "width": 8},
        "model.layers.0": {"op": "identity", "inputs": ["z"]},
        "model.blocks.discriminator.layers.5.p": 0,
        "steps": 8,
    }
    words = [f"--set={key}={json.dumps(value)}" for key, value in changes.items()]
    example = HERE.parents[1] / "examples/gan.json"
    ckpt.succeed("train", example, "--out", "out", "--resume", "theirs.pth", *words, cwd=tmp_path)
    lines = tiny_run.read_log(tmp_path / "out")
    ours = [line[f"loss/{net}_loss"] for line in lines for net in ("discriminator", "generator")]
    assert ours == near(theirs)


def test_state_that_only_resembles_the_configs_is_told_apart(ckpt, train, in_torch, tmp_path):
    in_torch("2.13", SCRIPTS / "near_misses.py", cwd=tmp_path)
    adam = "--set", 'optimizer={"type": "Adam"}'
    result = ckpt("train", "tiny.json", *adam, "--resume", "radam.pth", cwd=tmp_path)
    assert result.returncode == 2 and "RAdam" in result.stderr

    for number, milestones in enumerate(([9, 5], [5, 7], [5], [5, 9, 9])):
        schedule = json.dumps({"type": "MultiStepLR", "milestones": milestones})
        words = "--set", f"schedule={schedule}", "--resume", "milestones.pth"
        assert ("the milestones 5, 9" in train(f"run{number}", *adam, *words)) == (number > 0)
