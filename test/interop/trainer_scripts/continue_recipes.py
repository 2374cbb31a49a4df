"""Loads our save of each recipe into PyTorch's own objects, and trains on to the end.

usage: continue_recipes.py STEP, where N/step_STEP.pth is of the table's recipe number N
"""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "trainer/expected"))

from make import RECIPES, Run


def finish(recipe, path):
    saved = torch.load(path, weights_only=True)
    run = Run(recipe, saved["model"])
    for name, optimizer in run.optimizers.items():
        optimizer.load_state_dict(saved["optimizers"][name])
    for name, scheduler in run.schedulers.items():
        scheduler.load_state_dict(saved["schedulers"][name])
    if run.scaler:
        run.scaler.load_state_dict(saved["scaler"])
    result = run.finish(saved["progress"]["step"])
    return {key: result[key] for key in ("losses", "rates")}


if __name__ == "__main__":
    paths = (f"{number}/step_{sys.argv[1]}.pth" for number in range(len(RECIPES)))
    print(json.dumps({name: finish(RECIPES[name], path) for name, path in zip(RECIPES, paths)}))
