"""On torch 1.12.0, an MMEngine run that cannot resume does so exactly after `ckpt migrate`."""

import pytest


@pytest.mark.parametrize("optimizers", ["two_adams", "adamw"])
def test_migrate_turns_the_assertion_into_an_exact_resume(ckpt, in_torch, tmp_path, optimizers):
    def train(*checkpoint):
        return in_torch("1.12.0", "resume_mmengine.py", optimizers, *checkpoint, cwd=tmp_path)

    unbroken = train()
    assert unbroken["steps"] == 8
    halfway = tmp_path / "saves/iter_4.pth"
    assert train(halfway) == {
        "assertion": "If capturable=False, state_steps should not be CUDA tensors."
    }

    ckpt.succeed("migrate", "--steps-to-cpu", halfway)

    assert train(halfway) == {"steps": 4, "state": unbroken["state"]}
