"""Whole runs on the stand-in: beside the CPU and PyTorch, killed, and moved between devices."""

import json
import math

import pytest
from pytest import approx

import test_data
import test_train_kill as kills
import test_train_maths as maths
import test_validation
from data_files import safetensors
from ranks import assert_follows
from recipes import options
from tiny_run import EXPECTED, STEPS, contents, history, read_checkpoint

CPU = "--device", "cpu"
EXAMPLES = {path.stem: path for path in kills.EXAMPLES}
augmented = test_data.augmented
ROUNDING = {"fp32": 2e-4, "bf16": 4e-2, "fp16": 5e-3}


def losses(out):
    """Those of training, then those of validation."""
    lines = history(out)
    scored = [line["validation"] for line in lines if "validation" in line]
    return [line["loss"] for line in lines + scored if "loss" in line]


@pytest.fixture(autouse=True)
def without_tf32(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_follows_the_cpu_in_each_precision(train, switch, example):
    """The rate is low, as Adam magnifies the rounding of gradients that are nearly zero."""
    train.config = kills.shrunk(EXAMPLES[example], train.folder)
    names = json.loads(train.config.read_text()).get("optimizers", [])
    slowed = [f"optimizers.{name}" for name in names] or ["optimizer"]
    words = "--stop-at=3", "--set=validation.every=3", *(f"--set={x}.lr=1e-4" for x in slowed)
    train(*words, *CPU)
    expected = losses(train.out)
    for seed, (precision, rounding) in enumerate(ROUNDING.items()):
        switch(seed=seed, early=seed % 2)
        scaler = ["--set=scaler.init_scale=256"] * (precision == "fp16")
        train(*words, "--precision", precision, *scaler, out=train.folder / precision)
        assert losses(train.folder / precision) == approx(expected, rel=rounding), precision


@pytest.mark.parametrize(
    "name",
    [
        "AMSGrad",
        "Nesterov",
        "RMSprop with both",
        "clipping values",
        "two optimizers that accumulate",
        "loss scaler",
    ],
)
def test_a_recipe_follows_pytorch(train, name):
    result = train("--init", EXPECTED / "start.pth", "--json", *options(name))
    maths.assert_follows(train, result, maths.PYTORCH[name], 0)


def test_fp16_backs_off_from_a_scale_that_overflows_and_then_learns(train):
    """Each gradient of a logit is below 1/5, and fp16 ends at 65504."""
    scaler = "--set", 'scaler={"init_scale": 16777216, "growth_interval": 6}'
    train("--precision", "fp16", *scaler, "--save-every=2", "--set=checkpoint.keep=99")
    lines = [line for line in history(train.out) if "loss_scale" in line]
    scales = [line["loss_scale"] for line in lines]
    changes = [after / before for before, after in zip(scales, scales[1:])]
    assert changes[:4] == [0.5] * 4 and set(changes) == {0.5, 1, 2}
    first, second, last = (read_checkpoint(train.out / f"step_{n}.pth") for n in (2, 4, STEPS))
    assert first["model"] == second["model"] != last["model"]
    assert last["optimizers"]["main"]["state"][0]["step"] < STEPS - 4
    assert all(math.isfinite(x) for weight in last["model"].values() for x in weight)
    assert sum(line["loss"] for line in lines[-6:]) < 0.8 * sum(line["loss"] for line in lines[:6])

    resumed = train.folder / "resumed"
    train("--precision", "fp16", *scaler, "--stop-at", 9, out=resumed)
    train("--precision", "fp16", *scaler, "--resume", out=resumed)
    assert history(resumed) == history(train.out)


@pytest.mark.parametrize(
    "example, precision, accumulate",
    [("detector", "fp32", 1), ("gpt", "bf16", 1), ("gan", "fp16", 2)],
)
def test_a_killed_run_ends_as_an_unbroken_one(train, switch, example, precision, accumulate):
    """Each process runs its threads, blocks and streams in another order."""
    plain, orders = train.command, iter(range(100))

    def command(*args, out=None):
        seed = next(orders)
        switch(seed=seed, early=seed % 2)
        return plain(*args, out=out)

    train.command = command
    kills.assert_survives_kills(train, EXAMPLES[example], precision, accumulate)


def test_a_checkpoint_goes_from_the_cpu_to_the_gpu_and_back(train):
    words = "--init", EXPECTED / "start.pth", "--resume", "--json", *options("cosine")
    train(*words, "--stop-at", 9, *CPU)
    on_gpu = train(*words, "--stop-at", 21)
    back = train(*words, *CPU)
    assert "warning" not in on_gpu.stderr + back.stderr
    maths.assert_follows(train, back, maths.PYTORCH["cosine"], 0)
    assert b"cuda" not in (train.out / "step_21.pth").read_bytes()
    train.assert_saves_resume_exactly()


@pytest.mark.parametrize("patience", [0, 1])
@pytest.mark.parametrize(
    "layers",
    [
        [{"op": "batch_norm", "num_features": 8}],
        [{"op": "linear", "in_features": 8, "out_features": 8}, {"op": "relu"}],
    ],
    ids=["running statistics", "a fused ReLU"],
)
def test_a_step_that_is_not_finite_is_handled_as_on_the_cpu(train, layers, patience):
    values = [3e38 if i // 32 == 1 else math.sin(i) for i in range(128)]
    safetensors(train.folder / "x.safetensors", x=("F32", [16, 8], values))
    overflow = {"op": "mul", "inputs": ["x"], "other": 10}
    config = {
        "model": {"layers": [overflow, *layers, {"op": "mse_loss", "target": 1}]},
        "data": {"file": "x.safetensors", "batch_size": 4, "shuffle": False},
        "optimizer": {"type": "Adam"},
        "nan_guard": {"patience": patience},
        "checkpoint": {"every": 1, "keep": 1},
        "steps": 8,
    }
    train.config.write_text(json.dumps(config))
    on_cpu = train.folder / "cpu"
    status = 0 if patience else 2
    assert train.attempt().returncode == train.attempt(*CPU, out=on_cpu).returncode == status
    assert contents(train.out).keys() == contents(on_cpu).keys()
    assert_follows(train.out, on_cpu, 8 if patience else 1, parts=["model"])


def test_an_image_lost_during_a_run_costs_no_step(augmented):
    test_data.test_an_image_lost_during_a_run_costs_no_step(augmented, accumulate=2)


def test_iou_validation_survives_when_nothing_is_detected(train):
    box, none = test_validation.BOX, test_validation.NO_BOX
    test_validation.test_iou_validation_survives_images_without_detections(
        train, [-1, -1, -1], [box, box, none], 0
    )


@pytest.mark.parametrize("extra", [[], ["--precision=fp16"], ["--set=optimizer.clip_norm=1"]])
def test_the_host_does_not_wait_inside_a_step(train, switch, extra):
    """A longer run adds graphs, and at most one wait a step, for a step that was queued earlier."""

    def calls(steps):
        trace = train.folder / f"{steps}.trace"
        switch(trace=trace)
        train(f"--set=steps={steps}", "--set=validation=null", *extra, out=trace.with_suffix(""))
        return trace.read_text().splitlines()

    def added(prefix):
        return sum(x.startswith(prefix) for x in long) - sum(x.startswith(prefix) for x in short)

    short, long = calls(10), calls(20)
    assert added("graph") >= 10 and (extra or added("graph") == 10)
    assert added("wait") == added("wait cudaEventSynchronize") <= 10
    assert added("allocate") == added("capture") == 0


@pytest.mark.parametrize(
    ("switches", "warning"),
    [
        ({}, None),
        ({"no_products": 1}, "cuBLASLt has nothing deterministic for a product of ["),
        ({"no_convolutions": 1}, "cuDNN has nothing deterministic for a convolution by ["),
        ({"late_refusals": 1}, "has nothing deterministic for"),
    ],
)
def test_a_slow_stand_in_for_a_library_is_announced(train, switch, switches, warning):
    if not switches or "no_convolutions" in switches:
        train.config = kills.shrunk(EXAMPLES["sr"], train.folder)
    switch(**switches)
    lines = [line for line in train("--stop-at=1").stderr.splitlines() if "slower" in line]
    assert len(lines) == (warning is not None)
    assert all("warning: " in line and warning in line for line in lines)
