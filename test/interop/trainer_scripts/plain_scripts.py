"""Saves the tiny run as different training scripts would, each into NAME.pth at step SAVE_AT.

Prints, for each name, the config that describes it and the losses of the steps after the save.
"""

import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "trainer/expected"))

from make import RECIPES, Run, tiny_model

SAVE_AT = 12


def by_epoch(run):
    """SGD counts no steps, so only the scheduler tells where the run is."""
    return {"sched": run.schedulers["main"].state_dict(), "epoch": 2}


def only_epoch(_):
    return {"epoch": 2}


def wrapped(run):
    weights = {f"module.{k}": v for k, v in run.model.state_dict().items()}
    average = {
        "n_averaged": torch.tensor(SAVE_AT),
        **{f"module.{k}": v for k, v in run.ema.items()},
    }
    return {"model": weights, "ema": average, "scheduler": run.schedulers["main"].state_dict()}


def nothing_more(_):
    return {}


SGD = RECIPES["Nesterov"]
SCRIPTS = {
    "by_epoch": ({**SGD, "schedule": RECIPES["step by epoch"]["schedule"]}, by_epoch),
    "only_epoch": (SGD, only_epoch),
    "wrapped": (RECIPES["one-cycle"], wrapped),
    "groups": (RECIPES["groups"], nothing_more),
    "frozen": (RECIPES["some parameters"], nothing_more),
    "rmsprop": (RECIPES["RMSprop with both"], nothing_more),
}


def main():
    torch.manual_seed(0)
    results = {}
    for name, (recipe, more) in SCRIPTS.items():
        run = Run(recipe, tiny_model().state_dict())
        if name == "frozen":  # the optimizer still lists what is frozen
            run.model[1].requires_grad_(False)
            run.optimizers["main"] = torch.optim.AdamW(run.model.parameters(), 0.02)
        for number in range(SAVE_AT):
            run.step(number)
        state = {"model": run.model.state_dict(), "optimizer": run.optimizers["main"].state_dict()}
        torch.save({**state, **more(run)}, f"{name}.pth")
        results[name] = {"config": recipe, "losses": run.finish(SAVE_AT)["losses"]}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
