"""Pruning, the best save, early stopping, the NaN guard, TensorBoard, --init and the C example."""

import json
import math
import os
import subprocess

import pytest

from data_files import safetensors
from tiny_run import EXPECTED, STEPS, contents, history, read_checkpoint, read_events, read_log

# Climbing the loss makes the first validation the best.
WORSENING = ("--set", "optimizer.maximize=true", "--set", "validation.every=4")


def saves(train):
    return sorted(int(path.stem[5:]) for path in train.out.glob("step_*.pth"))


def test_keeps_the_newest_saves_and_the_best(train):
    train(*WORSENING, "--set", 'checkpoint={"every": 5, "keep": 2, "best": "loss"}')
    assert saves(train) == [4, 25, 30]
    assert os.readlink(train.out / "best.pth") == "step_4.pth"


@pytest.mark.parametrize("best", ["null", "accuracy"])
def test_the_best_save_outlives_a_change_of_the_setting(train, best):
    options = (*WORSENING, "--resume", "--set", "checkpoint.keep=1")
    train(*options, "--set", "checkpoint.best=loss", "--stop-at", 9)
    train(*options, "--set", f"checkpoint.best={best}", "--stop-at", 10)
    assert saves(train) == [4, 10] and (train.out / "best.pth").exists()


def test_the_best_follows_a_score_that_rises(train):
    train("--set", "validation.every=1", "--set", 'checkpoint={"keep": 1, "best": "accuracy"}')
    scores = {
        e["step"]: e["validation"]["accuracy"] for e in history(train.out) if "validation" in e
    }
    best = max(scores, key=scores.get)
    assert best > 1 and saves(train) == sorted({best, STEPS})
    assert os.readlink(train.out / "best.pth") == f"step_{best}.pth"


def test_pruning_spares_the_users_files(train):
    train.out.mkdir()
    theirs = {"best.pth": b"mine", "step_1.pth.bak": b"old", "step_01.pth": b"x", ".a.tmp": b"y"}
    for name, content in {**theirs, ".step_3.pth.77-0.tmp": b"from a killed save"}.items():
        (train.out / name).write_bytes(content)
    train("--set", 'checkpoint={"every": 3, "keep": 1, "best": "loss"}')
    left = contents(train.out)
    assert left.keys() - theirs.keys() == {"step_30.pth", "log.jsonl"}
    assert theirs.items() <= left.items()


def test_state_that_is_not_finite_never_evicts_a_good_save(train):
    keep = ("--set", 'checkpoint={"every": 1, "keep": 1}')
    train("--stop-at", 4, *keep)
    good = contents(train.out)["step_4.pth"]
    result = train.attempt("--resume", "--set", "optimizer.lr=1e39", *keep)
    assert result.returncode == 2 and "not saved" in result.stderr
    assert saves(train) == [4] and contents(train.out)["step_4.pth"] == good


def test_a_save_that_fails_in_the_background_ends_the_run_and_evicts_nothing(train):
    endless = ("--set", "steps=100000000", "--set", 'checkpoint={"every": 2000, "keep": 1}')
    train("--stop-at", 4, *endless)
    with train.start("--resume", *endless, until_step=5) as process:
        train.out.rename(train.folder / "moved")
        assert process.wait() == 2
    assert len(list((train.folder / "moved").glob("step_*.pth"))) >= 1


def test_stops_early_and_stays_stopped_until_given_more_patience(train):
    options = (*WORSENING, "--resume", "--json", "--set", "early_stopping.patience=2")
    train(*options, "--stop-at", 9)
    for _ in range(2):
        result = json.loads(train(*options).stdout)
        assert (result["status"], result["step"], result["stopped_early"]) == ("finished", 12, True)
    assert json.loads(train(*options, "--set", "early_stopping.patience=4").stdout)["step"] == 20


def test_other_validation_data_is_recorded_and_resets_the_mark_to_beat(train):
    options = (*WORSENING, "--resume", "--json", "--set", "early_stopping.patience=2")
    train(*options, "--stop-at", 9)
    labels = train.folder / "test-labels"
    labels.write_bytes(labels.read_bytes()[:8] + b"\1" + labels.read_bytes()[9:])
    assert json.loads(train(*options).stdout)["step"] == 20
    changes = [line["config_change"] for line in history(train.out) if "config_change" in line]
    assert [change["key"] for change in changes] == ["validation.data_checksum"]


def test_an_improvement_below_min_delta_does_not_count(train):
    result = train("--json", "--set", 'early_stopping={"patience": 1, "min_delta": 5}')
    assert json.loads(result.stdout)["step"] == 20


@pytest.mark.parametrize("accumulate, steps", [(1, 18), (4, 6)])
def test_a_run_may_be_counted_in_epochs(train, accumulate, steps):
    train("--set", "steps=null", "--set", "epochs=3", "--set", f"accumulate={accumulate}")
    saved = read_checkpoint(train.out / f"step_{steps}.pth")
    assert (saved["progress"]["epoch"], saved["progress"]["batch"]) == (3, 0)
    assert saved["schedulers"]["main"]["T_max"] == steps


@pytest.fixture
def poisoned(train):
    """Four batches, the second of which overflows in a batch norm."""
    values = [3e38 if i // 4 == 1 else math.sin(i) for i in range(16)]
    safetensors(train.folder / "x.safetensors", x=("F32", [16, 1], values))
    layers = [
        {"op": "mul", "inputs": ["x"], "other": 10},
        {"op": "batch_norm", "num_features": 1},
        {"op": "mse_loss", "target": 1},
    ]
    config = {
        "model": {"layers": layers},
        "data": {"file": "x.safetensors", "batch_size": 4, "shuffle": False},
        "optimizer": {"type": "Adam"},
        "steps": 8,
    }
    train.config.write_text(json.dumps(config))
    return train


def test_the_guard_stops_at_a_nan_unless_it_may_skip_it(poisoned):
    result = poisoned.attempt()
    assert result.returncode == 2 and "not finite at step 2" in result.stderr
    poisoned("--resume", "--set", "nan_guard.patience=1")
    skipped = [line for line in read_log(poisoned.out) if "skipped" in line]
    assert [(line["step"], line["loss"]) for line in skipped] == [(2, None), (6, None)]
    saved = read_checkpoint(poisoned.out / "step_8.pth")
    assert saved["optimizers"]["main"]["state"][0]["step"] == 6
    assert math.isfinite(saved["model"]["1.running_var"][0])


def test_tensorboard_has_what_the_log_has_once_each(train):
    options = ("--resume", "--set", "tensorboard.every=5", "--save-every", 8)
    train(*options, "--stop-at", 12)
    (train.out / "step_12.pth").unlink()
    with next(train.out.glob("*tfevents*")).open("ab") as events:
        events.write(b"\x20\0\0")
    train(*options)
    expected = []
    for line in read_log(train.out):
        group, scalars = (
            ("validation", line["validation"]) if "validation" in line else ("train", line)
        )
        if line["step"] % 5 == 0:
            expected += [
                (line["step"], f"{group}/{name}", pytest.approx(value, rel=1e-6, abs=1e-4))
                for name, value in scalars.items()
                if name != "step"
            ]
    assert read_events(train.out) == expected


def test_init_takes_weights_alone(train):
    result = train("--init", EXPECTED / "start.pth", "--stop-at", 0)
    saved = read_checkpoint(train.out / "step_0.pth")
    assert (
        saved["model"] == saved["ema"]["model"] == read_checkpoint(EXPECTED / "start.pth")["model"]
    )
    assert saved["optimizers"]["main"]["state"] == {} and "warning" not in result.stderr
    assert read_log(train.out) == [{"step": 1, "init": str(EXPECTED / "start.pth")}]


def test_init_leaves_a_new_head_fresh_and_says_so(train):
    first = train.folder / "first"
    train(out=first)
    wider = ("--set", "model.layers.3.out_features=5", "--stop-at", 0)
    assert "3.weight, 3.bias" in train("--init", first, *wider).stderr
    ours, theirs = read_checkpoint(train.out / "step_0.pth"), read_checkpoint(first / "step_30.pth")
    assert ours["model"]["1.weight"] == theirs["model"]["1.weight"]


def test_init_refuses_another_model_or_a_resume(train):
    start = EXPECTED / "start.pth"
    other = ("--set", "model.layers.1.out_features=7", "--set", "model.layers.3.in_features=7")
    assert "only 1 of the model's 4" in train.refuse("--init", start, *other)
    assert "give only one" in train.refuse("--init", start, "--resume", start)


def test_the_c_example_learns_and_its_hook_resumes(train):
    def run(name, *stop):
        program = train.ckpt.path.parents[1] / "trainer/example-train"
        return subprocess.check_output([program, train.folder / name, *stop], text=True)

    run("parts", "790")
    report = run("parts")
    assert report == run("whole") and float(report.split("was ")[1].split(",")[0]) < 0.01
