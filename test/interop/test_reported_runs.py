"""`ckpt report` on runs that really diverge, beside PyTorch's own numbers for their saves."""

import json
import math

import pytest

from reports import browser, chromium, curve_points, read_run  # noqa: F401

# ruff: noqa: F811

RUNS = ["plain", "lightning", "mmengine", "ours"]
RAISED_AT = 65  # in every run, the rate rises from here on
EMBEDDING = {"num_embeddings": 256, "embedding_dim": 16}
CONFIG = {
    "model": {
        "layers": [
            {"op": "embedding", "name": "tokens", "inputs": ["input"], **EMBEDDING},
            {"op": "linear", "name": "fc", "in_features": 16, "out_features": 32},
            {"op": "linear", "name": "head", "in_features": 32, "out_features": 256},
            {"op": "flatten", "name": "logits", "start_dim": 0, "end_dim": 1},
            {"op": "flatten", "name": "labels", "inputs": ["target"], "start_dim": 0},
            {"op": "cross_entropy", "inputs": ["logits", "labels"]},
        ]
    },
    "data": {"synthetic": {"type": "text", "length": 16}, "batch_size": 8},
    "optimizer": {"type": "SGD", "lr": 0.01, "momentum": 0.9},
    "schedule": {"type": "MultiStepLR", "milestones": [RAISED_AT, 78], "gamma": 30},
    "checkpoint": {"every": 10},
    "steps": 200,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("diverging")


@pytest.fixture(scope="module")
def expected(ckpt, in_torch, folder):
    (folder / "config.json").write_text(json.dumps(CONFIG))
    assert "not finite" in ckpt("train", "config.json", "--out", "ours", cwd=folder).stderr
    measured = in_torch("2.13", "diverging_runs.py", "ours", cwd=folder)
    lines = map(json.loads, (folder / "ours/log.jsonl").read_text().splitlines())
    measured["losses"]["ours"] = {line["step"]: line["loss"] for line in lines if "loss" in line}
    for name in RUNS:
        result = ckpt("report", name, "-o", f"{name}.html", cwd=folder)
        broke = any(save["non_finite"] for save in measured["saves"][name])
        assert result.returncode == broke, result.stderr
    return measured


def close(number):
    return pytest.approx(number, rel=1e-5, abs=1e-12)


@pytest.mark.parametrize("name", RUNS)
def test_movement_and_statistics_are_pytorchs(expected, folder, name):
    saves, theirs = read_run(folder / f"{name}.html")["saves"], expected["saves"][name]
    assert [save["step"] for save in saves] == [save["step"] for save in theirs]
    for save, their in zip(saves, theirs):
        for layer, moved in their["moved"].items():
            broken = layer in their["non_finite"]
            assert save["moved"][layer] == ("non-finite" if broken else close(moved))
        assert save["weights"].keys() == their["tensors"].keys()
        for tensor, numbers in their["tensors"].items():
            assert {key: save["weights"][tensor][key] for key in numbers} == {
                key: close(number) for key, number in numbers.items()
            }


@pytest.mark.parametrize("name", RUNS)
def test_each_loss_is_the_one_that_the_run_had(expected, folder, name):
    run = read_run(folder / f"{name}.html")
    if name == "plain":
        shown = {save["step"]: save["readings"][0]["value"] for save in run["saves"]}
    else:
        key = {"lightning": "train_loss", "mmengine": "train/loss", "ours": "loss"}[name]
        shown = curve_points(run, key)
    assert {step: None if isinstance(loss, str) else loss for step, loss in shown.items()} == {
        int(step): close(loss) if loss is not None and math.isfinite(loss) else None
        for step, loss in expected["losses"][name].items()
    }


@pytest.mark.parametrize("name", RUNS)
def test_the_page_shows_where_the_rate_was_raised(expected, folder, browser, name):
    run, page = read_run(folder / f"{name}.html"), browser.open(folder / f"{name}.html")
    index = [save["path"] for save in run["saves"]].index(run["onset"]["path"])
    their = expected["saves"][name][index]
    assert RAISED_AT < their["step"] <= 90
    assert "the run seems to diverge" in page.text("#summary h2")
    assert f"between step {their['step'] - 10} and step {their['step']}" in page.text("#summary")
    assert len(page.texts("#curves .figure")) == 2
    page.choose(index)
    assert {layer: float(text.rstrip("%")) / 100 for layer, text in page.rows("#moves")} == {
        layer: pytest.approx(moved, rel=0.005) for layer, moved in their["moved"].items()
    }
