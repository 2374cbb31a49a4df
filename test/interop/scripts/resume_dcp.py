"""Trains on three ranks, saves halfway with torch.distributed.checkpoint, and goes on. One process
then resumes from what ckpt makes of that save.

usage: resume_dcp.py CKPT
"""

import json
import subprocess
import sys

import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from ranks import run_on

# Each is several times what ckpt reads at once, and splits unevenly along the axis beside it.
SHAPES = {"rows": ((701, 257), 0), "columns": ((301, 700), 1), "middle": ((37, 50, 101), 1)}


def build(spread):
    torch.manual_seed(0)
    model = nn.ParameterDict(
        {name: spread(torch.randn(shape), axis) for name, (shape, axis) in SHAPES.items()}
    )
    return model, torch.optim.AdamW(model.parameters(), lr=0.01)


def train(model, optimizer, spread, steps):
    for step in steps:
        torch.manual_seed(step)
        for name, (shape, axis) in SHAPES.items():
            model[name].grad = spread(torch.randn(shape), axis)
        optimizer.step()


def train_on_ranks():
    mesh = init_device_mesh("cpu", (3,))

    def spread(tensor, axis):
        return distribute_tensor(tensor, mesh, [Shard(axis)])

    model, optimizer = build(spread)
    train(model, optimizer, spread, range(3))
    weights, moments = get_state_dict(model, optimizer)
    dcp.save({"model": weights, "optimizer": moments, "step": 3}, checkpoint_id="save")
    train(model, optimizer, spread, range(3, 6))
    final = {name: weight.full_tensor() for name, weight in model.state_dict().items()}
    if mesh.get_rank() == 0:
        torch.save(final, "final.pt")


def distance_after_resuming(with_optimizer):
    def keep_whole(tensor, axis):
        return tensor

    saved = torch.load("whole.pt", weights_only=True)
    model, optimizer = build(keep_whole)
    model.load_state_dict(saved["model"])
    if with_optimizer:
        optimizer.load_state_dict(saved["optimizer"])
    train(model, optimizer, keep_whole, range(saved["step"], 6))
    final = torch.load("final.pt")
    return max((model[name] - final[name]).abs().max().item() for name in final)


if __name__ == "__main__":
    run_on(3, train_on_ranks)
    subprocess.run([sys.argv[1], "redevice", "save", "--to", "cpu", "-o", "whole.pt"], check=True)
    print(json.dumps([distance_after_resuming(True), distance_after_resuming(False)]))
