"""Has ckpt take an average of the parameters whose names are wrapped unlike the weights'."""

import json
import subprocess
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(4, 6), torch.nn.BatchNorm1d(6))
wrapped = {
    "plain": model,
    "parallel": torch.nn.DataParallel(model),
    "compiled": torch.compile(model, backend="eager"),
}
expected = {**model.state_dict(), **{k: v.detach() + 1 for k, v in model.named_parameters()}}
results = {}
for trained, averaged in (("parallel", "plain"), ("compiled", "plain"), ("plain", "compiled")):
    average = {k: v.detach() + 1 for k, v in wrapped[averaged].named_parameters()}
    torch.save({"model": wrapped[trained].state_dict(), "ema": average}, "in.pt")
    command = [sys.argv[1], "convert", "in.pt", "out.pt", "--only", "ema", "--force"]
    subprocess.run(command, check=True)
    found = torch.load("out.pt")
    results[f"{trained} weights, {averaged} average"] = found.keys() == expected.keys() and all(
        torch.equal(found[name], expected[name]) for name in expected
    )
print(json.dumps(results))
