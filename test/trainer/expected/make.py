"""Writes two of this folder's files with real PyTorch: run `python make.py` in a 2.x environment.

start.pth     a plain {"model", "optimizer"} checkpoint, a few steps into a run
recipes.pth   how that run goes on under each optimizer and schedule
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import tiny_run  # noqa: E402


def load(split):
    images, labels = tiny_run.samples(split)
    pixels = torch.tensor(list(images)).view(len(labels), -1) / 255
    return (pixels - tiny_run.MEAN) / tiny_run.STD, torch.tensor(list(labels))


def tiny_model():
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3))


def train_step(model, optimizer, step):
    batches = list(zip(*(array.split(tiny_run.BATCH) for array in load("train"))))
    x, y = batches[step % len(batches)]
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.item()


def start():
    model = tiny_model()
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(tiny_run.START):
        train_step(model, optimizer, step)
    # As before 2.7, so that both Adam and AdamW may resume it.
    optimizer.param_groups[0].pop("decoupled_weight_decay", None)
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def build(namespace, section, subject):
    return getattr(namespace, section["type"])(
        subject, **{key: value for key, value in section.items() if key != "type"}
    )


def follow(recipe):
    saved = torch.load(HERE / "start.pth")
    model = tiny_model()
    model.load_state_dict(saved["model"])
    optimizer = build(torch.optim, recipe["optimizer"], model.parameters())
    constant = {"type": "ConstantLR", "factor": 1.0}
    schedule = build(torch.optim.lr_scheduler, recipe["schedule"] or constant, optimizer)
    for _ in range(tiny_run.START):
        optimizer.step()  # without gradients, so only the schedule moves
        schedule.step()
    optimizer.load_state_dict({**optimizer.state_dict(), "state": saved["optimizer"]["state"]})
    ema = {name: weight.clone() for name, weight in model.state_dict().items()}
    losses, rates = [], []
    for step in range(tiny_run.START, tiny_run.STEPS):
        rates.append(schedule.get_last_lr()[0])
        losses.append(train_step(model, optimizer, step))
        schedule.step()
        for name, weight in model.state_dict().items():
            ema[name].lerp_(weight, 1 - tiny_run.EMA_DECAY)
    x, y = load("test")
    validation = {
        "loss": F.cross_entropy(model(x), y).item(),
        "accuracy": (model(x).argmax(1) == y).sum().item() / len(y),
    }
    return {
        "losses": losses,
        "rates": rates,
        "validation": validation,
        "model": dict(model.state_dict()),
        "ema": ema,
        "state": optimizer.state_dict()["state"],
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(start(), HERE / "start.pth")
    torch.save({k: follow(recipe) for k, recipe in tiny_run.RECIPES.items()}, HERE / "recipes.pth")
