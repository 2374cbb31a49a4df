"""Each benchmark workload, at full size, follows PyTorch's loss from the same weights and batches,
and hands its checkpoint to PyTorch."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).resolve().parent
SCRIPT = HERE / "trainer_scripts/workloads.py"
STEPS, MORE = 50, 3

# How far any step's loss may be from PyTorch's fp32 loss, as a share of it.
WORKLOADS = {
    "mlp": {"fp32": 3e-3, "bf16": 2e-2},
    "resnet20": {"fp32": 5e-3, "bf16": 1e-2},
    "sr": {"fp32": 1e-3, "bf16": 5e-3},
    "gpt": {"fp32": 1e-4, "bf16": 5e-3},
}
# The examples' own rates blow rounding up: with only its memory layout changed, PyTorch strays from
# itself by 4% on resnet20 and 0.2% on sr.
RATES = {"resnet20": 1e-4, "sr": 1e-4}


@pytest.fixture(scope="module", params=WORKLOADS)
def workload(request, ckpt, in_torch, tmp_path_factory):
    name, folder = request.param, tmp_path_factory.mktemp(request.param)
    example = HERE.parents[1] / f"examples/{name}.json"
    config = json.loads(example.read_text())
    batch_size, lr = config["data"]["batch_size"], RATES.get(name, config["optimizer"]["lr"])
    data = {"file": str(folder / "data.pth"), "batch_size": batch_size, "shuffle": False}
    losses = {}

    def pytorch(*args):
        return in_torch("2.13", SCRIPT, name, lr, *args, cwd=folder)["losses"]

    def ours(precision):
        if precision not in losses:
            result = ckpt(
                *("train", example, "--out", folder / precision, "--precision", precision),
                *("--init", folder / "start.pth", "--stop-at", STEPS + MORE, "--save-every", STEPS),
                *("--set", f"data={json.dumps(data)}", "--set", "validation=null"),
                *("--set", f"optimizer.lr={lr}"),
            )
            if "--precision bf16 is not available" in result.stderr:
                pytest.skip("this CPU has no bf16")
            assert result.returncode == 0, result.stderr
            lines = map(json.loads, (folder / precision / "log.jsonl").read_text().splitlines())
            losses[precision] = [line["loss"] for line in lines if "loss" in line]
        return losses[precision]

    theirs = pytorch("train", STEPS, MORE)
    return SimpleNamespace(ours=ours, pytorch=pytorch, theirs=theirs, tolerances=WORKLOADS[name])


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_the_loss_follows_pytorchs(workload, precision):
    ours, theirs = workload.ours(precision)[:STEPS], workload.theirs
    assert theirs[-1] < 0.9 * theirs[0], "a flat loss would prove nothing"
    assert ours == pytest.approx(theirs, rel=workload.tolerances[precision])
    if precision == "fp32":
        assert ours[:2] == pytest.approx(theirs[:2], rel=1e-4)


def test_pytorch_loads_the_checkpoint_strictly_and_continues(workload):
    ours = workload.ours("fp32")[STEPS:]
    theirs = workload.pytorch("continue", f"fp32/step_{STEPS}.pth")
    assert theirs[0] == pytest.approx(ours[0], rel=1e-5)
    assert theirs == pytest.approx(ours, rel=workload.tolerances["fp32"])
