"""Writes two of this folder's files with real PyTorch: run `python make.py` in a 2.x environment.

start.pth     a plain {"model", "optimizer"} checkpoint, a few steps into a run
recipes.pth   a run from those weights under each recipe, and how start.pth's own run goes on
"""

import sys
from fnmatch import fnmatch
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.optim import lr_scheduler

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import tiny_run  # noqa: E402
from recipes import RECIPES  # noqa: E402

OUR_KEYS = {"type", "parameters", "groups", "clip_norm", "clip_value", "schedule"}
OUR_KEYS |= {"warmup", "warmup_factor", "by_epoch"}


def load(split, std=tiny_run.STD):
    images, labels = tiny_run.samples(split)
    pixels = torch.tensor(list(images)).view(len(labels), -1) / 255
    return (pixels - tiny_run.MEAN) / std, torch.tensor(list(labels))


def tiny_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3))


def pytorch_keys(section):
    return {key: value for key, value in section.items() if key not in OUR_KEYS}


def take(named, section):
    """Removes the parameters that a section names from a dict, and returns them."""
    patterns = section.get("parameters", ["*"])
    return {k: named.pop(k) for k in list(named) if any(fnmatch(k, p) for p in patterns)}


def build_optimizer(model, section):
    rest = take(dict(model.named_parameters()), section)
    groups = [
        {"params": list(take(rest, group).values()), **pytorch_keys(group)}
        for group in section.get("groups", [])
    ]
    kind = getattr(torch.optim, section["type"])
    return kind([{"params": list(rest.values())}, *groups], **pytorch_keys(section))


def build_scheduler(optimizer, section):
    parts, warmup = [], section.get("warmup")
    if warmup:
        factor = section.get("warmup_factor", 1 / (warmup + 1))
        parts.append(lr_scheduler.LinearLR(optimizer, factor, total_iters=warmup))
    if "type" in section:
        parts.append(getattr(lr_scheduler, section["type"])(optimizer, **pytorch_keys(section)))
    return lr_scheduler.SequentialLR(optimizer, parts, [warmup]) if parts[1:] else parts[0]


class Run:
    """The tiny run under a recipe, as a PyTorch script would have it."""

    def __init__(self, recipe, weights):
        self.recipe, self.model = recipe, tiny_model()
        self.model.load_state_dict(weights)
        self.sections = recipe.get("optimizers") or {"main": recipe["optimizer"]}
        self.optimizers = {k: build_optimizer(self.model, v) for k, v in self.sections.items()}
        self.plans = {k: v.get("schedule", recipe["schedule"]) for k, v in self.sections.items()}
        self.schedulers = {
            k: build_scheduler(self.optimizers[k], plan) for k, plan in self.plans.items() if plan
        }
        self.scaler = "scaler" in recipe and torch.amp.GradScaler("cpu", **recipe["scaler"])
        self.ema = {name: weight.clone() for name, weight in weights.items()}
        self.updates = 0
        self.std = recipe.get("data.normalize.image.std", tiny_run.STD)
        # Accumulating must give what one large batch does.
        size = tiny_run.BATCH * recipe.get("accumulate", 1)
        self.batches = list(zip(*(array.split(size) for array in load("train", self.std))))

    def update(self, name, x, y):
        """The loss, and whether the optimizer stepped."""
        optimizer, section = self.optimizers[name], self.sections[name]
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        self.model.zero_grad()
        loss = F.cross_entropy(self.model(x), y)
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        if self.scaler:
            self.scaler.unscale_(optimizer)
        if "clip_norm" in section:
            nn.utils.clip_grad_norm_(parameters, section["clip_norm"])
        if "clip_value" in section:
            nn.utils.clip_grad_value_(parameters, section["clip_value"])
        if not self.scaler:
            optimizer.step()
            return loss.item(), True
        scale = self.scaler.get_scale()
        self.scaler.step(optimizer)
        self.scaler.update()
        return loss.item(), self.scaler.get_scale() >= scale

    def step(self, number):
        """The step's loss and rate."""
        rate = next(iter(self.optimizers.values())).param_groups[0]["lr"]
        x, y = self.batches[number % len(self.batches)]
        losses, stepped = zip(*[self.update(name, x, y) for name in self.optimizers])
        for name, scheduler in self.schedulers.items():
            if not self.plans[name].get("by_epoch") or (number + 1) % len(self.batches) == 0:
                scheduler.step()
        if all(stepped):
            self.updates += 1
            limit = (1 + self.updates) / (10 + self.updates) if "ema.warmup" in self.recipe else 1
            for name, weight in self.model.state_dict().items():
                self.ema[name].lerp_(weight, 1 - min(tiny_run.EMA_DECAY, limit))
        return sum(losses), rate

    def finish(self, first):
        losses, rates = zip(*[self.step(number) for number in range(first, tiny_run.STEPS)])
        x, y = load("test", self.std)
        return {
            "losses": list(losses),
            "rates": list(rates),
            "validation": {
                "loss": F.cross_entropy(self.model(x), y).item(),
                "accuracy": (self.model(x).argmax(1) == y).sum().item() / len(y),
            },
            "model": dict(self.model.state_dict()),
            "ema": self.ema,
            "optimizers": {k: v.state_dict() for k, v in self.optimizers.items()},
            "schedulers": {k: v.state_dict() for k, v in self.schedulers.items()},
            "scaler": self.scaler.state_dict() if self.scaler else None,
        }


def main():
    torch.manual_seed(0)
    run = Run(RECIPES["AdamW"], tiny_model().state_dict())
    for number in range(tiny_run.START):
        run.step(number)
    optimizer = run.optimizers["main"].state_dict()
    # As before 2.7, so that both Adam and AdamW may resume it.
    optimizer["param_groups"][0].pop("decoupled_weight_decay", None)
    weights = run.model.state_dict()
    torch.save({"model": weights, "optimizer": optimizer}, HERE / "start.pth")
    results = {name: Run(recipe, weights).finish(0) for name, recipe in RECIPES.items()}
    run.ema = {name: weight.clone() for name, weight in weights.items()}
    torch.save({**results, "resumed": run.finish(tiny_run.START)}, HERE / "recipes.pth")


if __name__ == "__main__":
    main()
