"""Exports models, and trains each both in PyTorch and with ckpt. Prints one line of JSON.

usage: follow.py CKPT MODULE [NAME...]   those of the module's MODELS, or all

Each model leaves a folder with net.pt2, data.npz and config.json. Those in PRINCIPAL take 20 steps
of AdamW, and trade checkpoints both ways. The others take 3 steps of SGD, which shows a wrong
gradient more plainly.
"""

import copy
import importlib
import json
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import torch

CKPT, MODULE, *NAMES = sys.argv[1:]
LONG = {"steps": 20, "optimizer": {"type": "AdamW", "eps": 1e-4}}
SHORT = {"steps": 3, "optimizer": {"type": "SGD"}}
HANDED_TO_US, HANDED_BACK = 8, 14


def optimizer_of(model, config):
    settings = dict(config["optimizer"])
    return getattr(torch.optim, settings.pop("type"))(model.parameters(), **settings)


def pytorch_steps(model, optimizer, batches):
    losses = []
    for batch in batches:
        optimizer.zero_grad()
        loss = model(**batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def our_steps(folder, out, *options):
    command = [CKPT, "train", "config.json", "--out", out, *map(str, options)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = map(json.loads, (folder / out / "log.jsonl").read_text().splitlines())
    return [line["loss"] for line in lines if "loss" in line]


def worst_error(before, theirs, ours):
    """The largest error in any tensor's change, as a share of that change or of a typical one."""
    assert list(ours) == list(theirs), "the state dicts list other names"
    changes = {key: (theirs[key].double() - before[key].double()).norm() for key in theirs}
    floor = torch.stack(list(changes.values())).mean() / 100
    errors = {
        key: (ours[key].double() - theirs[key].double()).norm() / (changes[key] + floor)
        for key in theirs
    }
    name = max(errors, key=lambda key: errors[key].nan_to_num(1e9))
    return {"error": errors[name].item(), "worst": name}


def prepare(folder, model, batches, config):
    folder.mkdir(exist_ok=True)
    exported = torch.export.export(copy.deepcopy(model), tuple(batches[0].values()))
    torch.export.save(exported, folder / "net.pt2")
    np.savez(
        folder / "data.npz",
        **{key: torch.cat([each[key] for each in batches]) for key in batches[0]},
    )
    data = {
        "file": "data.npz",
        "batch_size": len(next(iter(batches[0].values()))),
        "shuffle": False,
    }
    (folder / "config.json").write_text(json.dumps({"model": "net.pt2", "data": data, **config}))


def trade(folder, model, batches, config):
    """PyTorch starts, ckpt takes over from its checkpoint, and PyTorch finishes from ckpt's."""
    optimizer = optimizer_of(model, config)
    losses = pytorch_steps(model, optimizer, batches[:HANDED_TO_US])
    torch.save(
        {"model": model.state_dict(), "optimizer": optimizer.state_dict()}, folder / "theirs.pth"
    )
    losses += our_steps(folder, "resumed", "--resume", "theirs.pth", "--stop-at", HANDED_BACK)
    saved = torch.load(folder / f"resumed/step_{HANDED_BACK}.pth", weights_only=True)
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(*saved["optimizers"].values())
    return losses + pytorch_steps(model, optimizer, batches[HANDED_BACK:])


def follow(name, module):
    principal = name in getattr(module, "PRINCIPAL", ())
    config = copy.deepcopy(LONG if principal else SHORT)
    config["optimizer"]["lr"] = getattr(module, "RATES", {}).get(name, 1e-3)
    if name in getattr(module, "DECAYS", {}):
        config["optimizer"]["weight_decay"] = module.DECAYS[name]
    torch.manual_seed(0)
    (model, draw), folder = module.MODELS[name](), Path(name)
    few = [draw() for _ in range(3)]  # seen again and again, so that the loss falls
    batches = [few[step % len(few)] for step in range(config["steps"])]
    start = copy.deepcopy(model.train())
    prepare(folder, model, batches, config)
    result = {
        "theirs": pytorch_steps(model, optimizer_of(model, config), batches),
        "ours": our_steps(folder, "run"),
    }
    saved = torch.load(folder / f"run/step_{config['steps']}.pth", weights_only=True)
    result |= worst_error(start.state_dict(), model.state_dict(), saved["model"])
    return {**result, "traded": trade(folder, start, batches, config)} if principal else result


def main():
    torch.set_num_threads(1)
    module, results = importlib.import_module(MODULE), {}
    for name in NAMES or module.MODELS:
        try:
            results[name] = follow(name, module)
        except Exception:  # one model's failure should not hide the others' results
            results[name] = {"failure": traceback.format_exc(-2)}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
