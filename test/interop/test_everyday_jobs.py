"""Real PyTorch agrees with diff and average, and a rate that edit sets lasts in it."""

import pytest


@pytest.mark.parametrize("release", ["1.8", "2.13"])
def test_pytorch_agrees(ckpt, in_torch, tmp_path, release):
    checks = in_torch(release, "everyday_jobs.py", ckpt.path, cwd=tmp_path)
    assert checks and [name for name, held in checks.items() if not held] == []


@pytest.mark.parametrize(("release", "cases"), [("1.8", 11), ("2.1", 16), ("2.13", 25)])
def test_a_new_rate_scales_every_later_one(ckpt, in_torch, tmp_path, release, cases):
    results = in_torch(release, "new_rate.py", ckpt.path, cwd=tmp_path)
    assert len(results) == cases
    for name, result in results.items():
        smallest, largest = result["ratios"]
        assert result["first"] == pytest.approx(0.00123, rel=1e-6), name
        assert smallest == pytest.approx(largest, rel=1e-5), name
        assert result["same_type"], name
