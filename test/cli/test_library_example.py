"""The C programs in examples/ that use libckpt alone."""

import json
import subprocess
from pathlib import Path

import pytest

from handmade import Tensor, save, training_state


def test_the_example_resumes_and_converges(ckpt, tmp_path):
    example = Path(ckpt.path).parents[1] / "example-resume"
    path = tmp_path / "line.pth"
    for _ in range(10):
        last = subprocess.run([example, path], capture_output=True, text=True, check=True)

    assert last.stdout == "step 100: y = 2.0000 x + 1.0000\n"
    assert json.loads(ckpt("inspect", path, "--json").stdout)["step"] == 100
    assert ckpt("check", path, "--strict").returncode == 0


@pytest.mark.parametrize("name", ["last.pt", "model.safetensors"])
def test_the_example_prints_the_range_of_each_weight(ckpt, tmp_path, name):
    example = Path(ckpt.path).parents[1] / "example-ranges"
    weights = {"fc.weight": Tensor([0.5, -2.0]), "fc.bias": Tensor([3.0, 4.25])}
    path = save(tmp_path / name, training_state(weights) if name == "last.pt" else weights)
    result = subprocess.run([example, path], capture_output=True, text=True, check=True)
    assert result.stdout == "fc.weight -2 0.5\nfc.bias 3 4.25\n"

    path.write_bytes(path.read_bytes()[:40])
    result = subprocess.run([example, path], capture_output=True, text=True, check=False)
    assert result.returncode == 2 and "cut short" in result.stderr
