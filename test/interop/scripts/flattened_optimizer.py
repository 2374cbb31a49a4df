"""Saves a distributed checkpoint as torchtitan does, and has ckpt take its weights and cast it."""

import json
import subprocess
import sys

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict


def ckpt(*args):
    return subprocess.run([sys.argv[1], *args], check=True, capture_output=True, text=True).stdout


model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.Linear(6, 3))
optimizer = torch.optim.AdamW(model.parameters())
model(torch.randn(5, 4)).sum().backward()
optimizer.step()
options = StateDictOptions(flatten_optimizer_state_dict=True)
weights, flat = get_state_dict(model, optimizer, options=options)
dcp.save({**weights, "optimizer": flat}, checkpoint_id="run/step-1")

ckpt("convert", "run/step-1", "weights.pt", "--only", "weights")
ckpt("convert", "run/step-1", "cast.pt", "--dtype", "bfloat16")
cast = torch.load("cast.pt")
torch.testing.assert_close(torch.load("weights.pt"), dict(weights), rtol=0, atol=0)
torch.testing.assert_close(cast.pop("optimizer"), flat, rtol=0, atol=0)
torch.testing.assert_close(cast, {k: v.bfloat16() for k, v in weights.items()}, rtol=0, atol=0)
print(json.dumps(ckpt("latest", "run").strip()))
