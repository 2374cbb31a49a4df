"""`ckpt redevice` changes device tags, and keeps on the host what must stay there."""

import pytest

from fixtures import catalog
from support import assert_refused, comparable, inspect_json


def devices_after(ckpt, folder, name, *flags):
    ckpt.succeed("redevice", catalog.FILES / name, *flags, "-o", folder / "out.pt")
    tensors = inspect_json(ckpt, folder / "out.pt")["tensors"]
    return {"/".join(map(str, tensor["path"])): tensor["device"] for tensor in tensors}


@pytest.mark.parametrize("name", catalog.names())
def test_moving_to_the_host_keeps_every_tensor(ckpt, tmp_path, name):
    wanted = catalog.listing(name)
    out = tmp_path / name
    ckpt.succeed("redevice", catalog.FILES / name, "--to", "cpu", "-o", out)

    report = inspect_json(ckpt, out, "--hash")
    kept_formats = ("torchscript", "safetensors")
    assert report["format"] == (
        wanted["format"] if wanted["format"] in kept_formats else "torch-zip"
    )
    on_host = [t if t["device"] == "meta" else {**t, "device": "cpu"} for t in wanted["tensors"]]
    assert comparable(report["tensors"]) == comparable(on_host)
    assert comparable(report["arrays"], ["sha256"]) == comparable(wanted["arrays"], ["sha256"])


@pytest.mark.parametrize(
    ("flags", "first", "second", "host"),
    [
        (["--to", "cuda:3"], "cuda:3", "cuda:3", "cuda:3"),
        (["--to", "mps"], "mps", "mps", "mps"),
        (["--map", "cuda:1=cuda:0"], "cuda:0", "cuda:0", "cpu"),
        (["--map", "cuda=cpu"], "cpu", "cpu", "cpu"),
        (["--map", "cuda:0=cuda:1", "--map", "cuda:1=cuda:0"], "cuda:1", "cuda:0", "cpu"),
        (["--map", "cuda=cpu", "--map", "cuda:1=cuda:0"], "cpu", "cuda:0", "cpu"),
        (["--map", "cuda:7=cpu"], "cuda:0", "cuda:1", "cpu"),
    ],
)
def test_moves(ckpt, tmp_path, flags, first, second, host):
    devices = devices_after(ckpt, tmp_path, "two_gpus-2.6.pt", *flags)
    assert devices == {"first": first, "second": second, "host": host}


def test_rng_state_and_steps_stay_on_the_host(ckpt, tmp_path):
    devices = devices_after(ckpt, tmp_path, "adamw_on_gpu-2.13.pt", "--to", "cuda:1")
    assert {path: device for path, device in devices.items() if device != "cuda:1"} == {
        "optimizer/state/0/step": "cpu",
        "optimizer/state/1/step": "cpu",
        "rng_state": "cpu",
    }


@pytest.mark.parametrize("name", ["capturable-1.12.0.pt", "fused-2.13.pt"])
def test_capturable_and_fused_steps_follow_the_weights(ckpt, tmp_path, name):
    assert set(devices_after(ckpt, tmp_path, name, "--to", "cuda:1").values()) == {"cuda:1"}


@pytest.mark.parametrize("flags", [["--to", "cuda:x"], ["--to", ""], ["--map", "cuda:0"], []])
def test_a_bad_request_is_refused(ckpt, tmp_path, flags):
    result = ckpt("redevice", catalog.FILES / "two_gpus-2.6.pt", "-o", tmp_path / "out.pt", *flags)
    assert_refused(result)
    assert not list(tmp_path.iterdir())
