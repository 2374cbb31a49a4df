"""Roles are found where real projects keep them, and not in what only resembles them."""

import json

import pytest

from fixtures import catalog
from support import inspect_json, records

USUAL = {"weights": ["model"], "optimizer": ["optimizer"], "scheduler": ["scheduler"]}


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        ("last_epoch_at_top", {"weights": ["model"], "optimizer": ["optimizer"]}),
        ("last_epoch_nested", {"weights": ["run/model"], "optimizer": ["run/optimizer"]}),
        ("averaged_scores", USUAL),
        ("dotted_scores", USUAL),
        ("camel_case_ema", {"weights": ["netG"], "ema": ["netGEMA"], "optimizer": ["optimizerG"]}),
        ("several_emas", {"weights": ["model"], "ema": ["EMAmodel", "emas/0", "emas/1"]}),
        ("torch_ema_list", {**USUAL, "ema": ["ema/shadow_params"]}),
        (
            "nemo_ema",
            {
                "weights": ["state_dict"],
                "ema": ["optimizer_states/0/ema"],
                "optimizer": ["optimizer_states/0/opt"],
            },
        ),
        (
            "callback_ema",
            {
                "weights": ["state_dict"],
                "ema": ["callbacks/EMA/ema_state_dict"],
                "hook": ["callbacks/EMA"],
            },
        ),
        ("submodule_ema", {"weights": ["state_dict"], "ema": ["state_dict"]}),
        ("buffer_sized_like_rng", {"weights": [""]}),
    ],
)
def test_all_roles(ckpt, name, roles):
    found = {}
    for role in inspect_json(ckpt, catalog.find(name))["roles"]:
        found.setdefault(role["role"], []).append(role["path"])
    assert found == roles


def test_steps_stay_tensors_for_an_optimizer_that_needs_them(ckpt, tmp_path):
    original, out = catalog.find("timm_muon"), tmp_path / "out.pt"
    outcome = json.loads(ckpt("migrate", original, "--steps-to-cpu", "-o", out, "--json").stdout)

    assert outcome["changes"] == [] and outcome["remarks"]
    assert sum(tensor["path"][-1] == "step" for tensor in inspect_json(ckpt, out)["tensors"]) == 3


def devices_on_gpu(ckpt, name, folder):
    ckpt.succeed("redevice", catalog.find(name), "--to", "cuda:0", "-o", folder / "out.pt")
    return [tensor["device"] for tensor in inspect_json(ckpt, folder / "out.pt")["tensors"]]


def test_state_that_must_be_on_the_host_stays_there(ckpt, tmp_path):
    weight, generator, gpu_generator, data, batch_sizes = devices_on_gpu(
        ckpt, "host_only_state", tmp_path
    )
    assert weight == data == "cuda:0"
    assert generator == gpu_generator == batch_sizes == "cpu"


def test_a_buffer_moves_with_its_model_whatever_its_size(ckpt, tmp_path):
    assert set(devices_on_gpu(ckpt, "buffer_sized_like_rng", tmp_path)) == {"cuda:0"}


def test_a_torchscript_enum_survives_a_rewrite(ckpt, tmp_path):
    out = tmp_path / "out.pt"
    ckpt.succeed("redevice", catalog.find("script_enum"), "--to", "cuda:0", "-o", out)
    pickled = records(out)["data.pkl"]
    assert b"\nMode\n" in pickled and b"bilinear" in pickled


@pytest.mark.parametrize(("device", "status"), [("cuda:127", 0), ("cuda:200", 2)])
def test_a_device_index_is_one_that_pytorch_can_hold(ckpt, tmp_path, device, status):
    result = ckpt("redevice", catalog.find("two_gpus"), "--to", device, "-o", tmp_path / "out.pt")
    assert result.returncode == status
