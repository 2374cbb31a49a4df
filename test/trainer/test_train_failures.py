"""Failures of other trainers that cannot happen in this one.

Two more are tested where they belong: a_hook_that_cannot_save_fails_at_start_up in api.c, and
test_iou_validation_survives_images_without_detections.
"""

import json
import os
import zipfile

import pytest

from tiny_run import EXPECTED, STEPS, history, read_checkpoint

WITHOUT_BF16 = {**os.environ, "ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_WAIT_POLICY": "passive"}


def tag_as_cuda(source, path):
    """Every tensor, the steps too, which `ckpt redevice` would leave on the host."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0"))


def assert_steps_stay_on_the_host(train, optimizer):
    """PyTorch 1.12.0 asserts "state_steps should not be CUDA tensors"."""
    on_gpu, plain = train.folder / "on_gpu.pth", train.folder / "plain"
    tag_as_cuda(EXPECTED / "start.pth", on_gpu)
    assert train.ckpt("check", "--for", "torch-1.12.0", on_gpu).returncode == 1
    train("--resume", on_gpu, "--set", f"optimizer.type={optimizer}")
    train("--resume", EXPECTED / "start.pth", "--set", f"optimizer.type={optimizer}", out=plain)
    assert history(train.out) == history(plain)

    last = train.out / f"step_{STEPS}.pth"
    steps = [
        slots["step"] for slots in read_checkpoint(last)["optimizers"]["main"]["state"].values()
    ]
    assert steps == [STEPS] * 4 and all(isinstance(step, int) for step in steps)
    with zipfile.ZipFile(last) as archive:
        assert b"cuda" not in archive.read(archive.namelist()[0])
    train.ckpt.succeed("check", "--strict", "--for", "torch-1.12.0", last)


def test_adam_resumes_although_its_steps_were_on_a_gpu(train):
    assert_steps_stay_on_the_host(train, "Adam")


def test_adamw_resumes_although_its_steps_were_on_a_gpu(train):
    assert_steps_stay_on_the_host(train, "AdamW")


def test_the_ema_and_every_hook_can_be_saved_before_the_first_step(train):
    train("--stop-at", 0, "--set", "early_stopping={}", "--set", "checkpoint.best=accuracy")
    saved = read_checkpoint(train.out / "step_0.pth")
    assert saved["ema"] == {"model": saved["model"], "updates": 0}
    versions = {name: state["version"] for name, state in saved["hooks"].items()}
    assert versions == dict.fromkeys(["nan_guard", "validation", "early_stopping", "checkpoint"], 1)


def test_validation_with_mixed_precision_off_works_on_a_cpu_without_bf16(train):
    limited = json.loads(train("--json", "--precision", "fp32", env=WITHOUT_BF16).stdout)
    usual = json.loads(train("--json", out=train.folder / "usual").stdout)
    assert limited["validation"] == pytest.approx(usual["validation"], rel=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_on_a_cpu_without_it_fails_at_start_up(train, precision):
    result = train.attempt("--precision", precision, env=WITHOUT_BF16)
    assert result.returncode == 2 and f"{precision} is not available" in result.stderr
    assert "fp32" in result.stderr and not train.out.exists()
