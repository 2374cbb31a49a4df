"""Whole runs against the values that PyTorch computed for them."""

import json

import pytest

from tiny_run import EXPECTED, RECIPES, START, STEPS, read_checkpoint, read_log


def near(expected):
    return pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", RECIPES)
def test_follows_pytorch(train, name):
    expected = read_checkpoint(EXPECTED / "recipes.pth")[name]
    sets = [f"--set={key}={json.dumps(value)}" for key, value in RECIPES[name].items()]
    result = train("--resume", EXPECTED / "start.pth", "--set=data.shuffle=false", "--json", *sets)

    lines = [line for line in read_log(train.out) if "loss" in line]
    assert [line["step"] for line in lines] == list(range(START + 1, STEPS + 1))
    assert [line["loss"] for line in lines] == near(expected["losses"])
    assert [line["lr"] for line in lines] == pytest.approx(expected["rates"], rel=1e-12)
    assert json.loads(result.stdout)["validation"] == near(
        {"step": STEPS, **expected["validation"]}
    )

    saved = read_checkpoint(train.out / f"step_{STEPS}.pth")
    for key, weight in expected["model"].items():
        assert saved["model"][key] == near(weight)
        assert saved["ema"]["model"][key] == near(expected["ema"][key])
    for index, slots in expected["state"].items():
        ours = saved["optimizers"]["main"]["state"][index]
        assert ours["step"] == STEPS and isinstance(ours["step"], int)
        assert ours["exp_avg"] == near(slots["exp_avg"])
        assert ours["exp_avg_sq"] == near(slots["exp_avg_sq"])


def test_first_weights_fill_pytorchs_range_and_follow_the_seed(train):
    weights = []
    for seed in (0, 1):
        out = train.folder / str(seed)
        train("--stop-at", 0, "--set", f"seed={seed}", out=out)
        weights.append(read_checkpoint(out / "step_0.pth")["model"]["1.weight"])
        assert -0.25 <= min(weights[-1]) < -0.23 and 0.23 < max(weights[-1]) <= 0.25
    assert weights[0] != weights[1]


def test_a_foreign_checkpoint_is_told_what_it_lacks_and_where_it_differs(train):
    notes = train("--resume", EXPECTED / "start.pth", "--set", "optimizer.eps=1e-6").stderr
    for words in ("at step 3", "no EMA", "no scheduler", "no data order", "lr=0.001", "eps=1e-08"):
        assert words in notes
    assert "betas" not in notes and "weight_decay" not in notes
