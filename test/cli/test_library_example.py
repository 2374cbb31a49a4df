"""examples/resume.c, which docs/library.md quotes, saves a state that it can resume from."""

import json
import subprocess
from pathlib import Path


def test_the_example_resumes_and_converges(ckpt, tmp_path):
    example = Path(ckpt.path).parents[1] / "example-resume"
    path = tmp_path / "line.pth"
    for _ in range(10):
        last = subprocess.run([example, path], capture_output=True, text=True, check=True)

    assert last.stdout == "step 100: y = 2.0000 x + 1.0000\n"
    assert json.loads(ckpt("inspect", path, "--json").stdout)["step"] == 100
    assert ckpt("check", path, "--strict").returncode == 0
