"""PyTorch's side of trading checkpoints with examples/mlp.json. Prints one line of JSON.

usage: mlp.py write               train, leaving checkpoints in the current folder
       mlp.py compare OURS        how far OURS is from where that training ended
       mlp.py continue FROM NEXT  resume FROM for one step, and say how far NEXT is from that
"""

import gzip
import inspect
import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

CONFIG = json.loads((Path(__file__).resolve().parents[3] / "examples/mlp.json").read_text())
BATCH = CONFIG["data"]["batch_size"]
SAVE_AT, STOP_AT = 3, 6


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1 = nn.Linear(784, 512)
        self.fc2 = nn.Linear(512, 512)
        self.head = nn.Linear(512, 10)

    def forward(self, x):
        return self.head(F.relu(self.fc2(F.relu(self.fc1(x)))))


def rows(name, header, width, step):
    with gzip.open(CONFIG["data"]["files"][name]) as file:
        file.seek(header + step * BATCH * width)
        return torch.tensor(list(file.read(BATCH * width))).view(BATCH, width)


def train_step(model, optimizer, step):
    normalize = CONFIG["data"]["normalize"]["image"]
    images = (rows("image", 16, 784, step).float() / 255 - normalize["mean"]) / normalize["std"]
    optimizer.zero_grad()
    loss = F.cross_entropy(model(images), rows("label", 8, 1, step).flatten())
    loss.backward()
    optimizer.step()
    return loss.item()


def load(path):
    restricted = "weights_only" in inspect.signature(torch.load).parameters
    return torch.load(path, **({"weights_only": True} if restricted else {}))


def distance(before, theirs, ours):
    """The largest error in any tensor's change, as a share of that change."""
    return max(((ours[k] - theirs[k]).norm() / (theirs[k] - before[k]).norm()).item() for k in ours)


def save(model, optimizer, path, **more):
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), **more}, path)


def write():
    torch.manual_seed(0)
    model = Mlp()
    optimizer = torch.optim.AdamW(model.parameters(), CONFIG["optimizer"]["lr"])
    losses = []
    for step in range(STOP_AT):
        if step == SAVE_AT:
            save(model, optimizer, "theirs.pth")
        losses.append(train_step(model, optimizer, step))
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 10)
    save(model, optimizer, "end.pth", scheduler=schedule.state_dict())
    optimizer.param_groups[0]["maximize"] = True
    save(model, optimizer, "maximize.pth")
    optimizer = torch.optim.AdamW(model.parameters(), amsgrad=True)
    train_step(model, optimizer, 0)
    save(model, optimizer, "amsgrad.pth")
    return {"saved_at": SAVE_AT, "stopped_at": STOP_AT, "losses": losses[SAVE_AT:]}


def compare(path):
    return distance(*(load(each)["model"] for each in ("theirs.pth", "end.pth", path)))


def resume(path, next_path):
    saved, following = load(path), load(next_path)
    model = Mlp()
    optimizer = torch.optim.AdamW(model.parameters(), 123.0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 1)
    model.load_state_dict(saved["model"], strict=True)
    optimizer.load_state_dict(saved["optimizers"]["main"])
    schedule.load_state_dict(saved["schedulers"]["main"])
    loss = train_step(model, optimizer, saved["progress"]["step"])
    schedule.step()
    weights, ema = model.state_dict(), saved["ema"]["model"]
    averaged = {k: ema[k].lerp(weights[k], 1 - CONFIG["ema"]["decay"]) for k in weights}
    return {
        "loss": loss,
        "next_lr": optimizer.param_groups[0]["lr"],
        "weights": distance(saved["model"], weights, following["model"]),
        "ema": distance(ema, averaged, following["ema"]["model"]),
    }


if __name__ == "__main__":
    job = {"write": write, "compare": compare, "continue": resume}[sys.argv[1]]
    print(json.dumps(job(*sys.argv[2:])))
