"""Saves the tiny model with state that resembles the config's: radam.pth and milestones.pth."""

import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "trainer/expected"))

from make import tiny_model

for name, algorithm in (("radam", torch.optim.RAdam), ("milestones", torch.optim.Adam)):
    model = tiny_model()
    optimizer = algorithm(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 9])
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    scheduler.step()
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    torch.save({key: part.state_dict() for key, part in parts.items()}, f"{name}.pth")
print("{}")
