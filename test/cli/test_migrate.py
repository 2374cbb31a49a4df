"""`ckpt migrate --steps-to-cpu` makes integers of step counters, and touches nothing else."""

import json

import pytest

from fixtures import catalog
from support import (
    FAULTY,
    Opaque,
    comparable,
    copy_fixture,
    inspect_json,
    plain_values,
    snapshot,
)


def migrate(ckpt, path, *flags):
    result = ckpt("migrate", path, "--steps-to-cpu", "--json", *flags)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def steps_at(checkpoint, optimizer_path):
    for key in optimizer_path:
        checkpoint = checkpoint[key]
    return [slots["step"] for slots in checkpoint["state"].values()]


@pytest.mark.parametrize(
    ("name", "optimizers", "step"),
    [
        (FAULTY, [["optimizer", "generator"], ["optimizer", "discriminator"]], 4),
        ("mmengine_ema-2.13.pth", [["optimizer"]], 4),
        ("steps_on_gpu-1.12.0.pt", [["optimizer"]], 3),
        ("adamw_on_gpu-2.13.pt", [["optimizer"]], 3),
        ("adamw_legacy-1.12.0.pt", [["optimizer"]], 3),
        ("deflated-2.13.pt", [["optimizer"]], 3),
        ("no_crc-2.13.pt", [["optimizer"]], 3),
        ("ema_in_optimizer-1.12.0.pt", [["optimizer"]], 3),
        ("lightning-2.13.ckpt", [["optimizer_states", 0]], 6),
        ("timm-2.13.pth.tar", [["optimizer"]], 3),
        ("buried_optimizers-2.13.pt", [["run", "stages", 0, "solver"]], 3),
    ],
)
def test_steps_become_integers_and_other_tensors_stay(ckpt, tmp_path, name, optimizers, step):
    out = tmp_path / "out.pth"
    status, outcome = migrate(ckpt, catalog.FILES / name, "-o", out)

    assert status == 0
    assert outcome["changes"] and not any(change["lossy"] for change in outcome["changes"])
    for optimizer in optimizers:
        assert {repr(found) for found in steps_at(plain_values(out), optimizer)} == {str(step)}
    kept = [t for t in catalog.listing(name)["tensors"] if t.get("path", [None])[-1] != "step"]
    assert comparable(inspect_json(ckpt, out, "--hash")["tensors"]) == comparable(kept)


def test_each_change_is_listed(ckpt, tmp_path):
    path = copy_fixture(FAULTY, tmp_path)
    _, outcome = migrate(ckpt, path, "--dry-run")

    assert [(change["path"], change["after"]) for change in outcome["changes"]] == [
        (f"optimizer/{name}/state/{index}/step", "integer 4")
        for name in ("generator", "discriminator")
        for index in (0, 1)
    ]
    text = ckpt.succeed("migrate", path, "--steps-to-cpu")
    assert "generator" in text and "discriminator" in text and f"{FAULTY}.bak" in text


@pytest.mark.parametrize("name", ["adamw-1.8.pt", "repeated_layers-2.13.pt"])
def test_files_without_tensor_steps_need_no_change(ckpt, tmp_path, name):
    status, outcome = migrate(ckpt, copy_fixture(name, tmp_path))
    assert (status, outcome["changes"], outcome["output"]) == (0, [], None)


@pytest.mark.parametrize("name", ["capturable-1.12.0.pt", "fused-2.13.pt"])
def test_steps_that_belong_beside_the_weights_are_left_with_a_remark(ckpt, tmp_path, name):
    path = copy_fixture(name, tmp_path)
    before = snapshot(tmp_path)
    status, outcome = migrate(ckpt, path)

    assert (status, outcome["changes"]) == (0, [])
    assert name.split("-")[0] in json.dumps(outcome["remarks"])
    assert snapshot(tmp_path) == before


def test_an_optimizer_is_converted_whole_or_not_at_all(ckpt, tmp_path):
    path = copy_fixture("partly_capturable-2.13.pt", tmp_path)
    status, outcome = migrate(ckpt, path)

    assert status == 1
    assert "mixed" in json.dumps(outcome["remarks"])
    after = plain_values(path)
    assert [type(step) for step in steps_at(after, ["optimizers", "mixed"])] == [Opaque, Opaque]
    assert steps_at(after, ["optimizers", "ordinary"]) == [3, 3]
