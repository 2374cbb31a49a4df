"""Writes this folder's .pth files with real PyTorch: run `python make.py` in a 2.x environment.

ops.pth       small models, with every layer's output and every parameter's gradient
start.pth     a plain {"model", "optimizer"} checkpoint, a few steps into a run
recipes.pth   how that run goes on under each optimizer and schedule
"""

import json
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

import tiny_run  # noqa: E402

MODULES = {"linear": nn.Linear, "flatten": nn.Flatten, "relu": nn.ReLU}
FUNCTIONS = {"add": torch.add, "cross_entropy": F.cross_entropy}
RELU, FLATTEN = {"op": "relu"}, {"op": "flatten"}


def linear(before, after, **more):
    return {"op": "linear", "in_features": before, "out_features": after, **more}


# Name: the input's shape and size, then layers that end in 3 logits. A leading linear layer makes
# the op after it pass a gradient back.
OP_CASES = {
    "linear": ((5, 7), 1, [linear(7, 19), linear(19, 3)]),
    "linear without bias": ((5, 7), 1, [linear(7, 4, bias=False), linear(4, 3, bias=False)]),
    "linear of one row": ((1, 7), 1, [linear(7, 1), linear(1, 3)]),
    "linear over three dimensions": ((4, 2, 5), 1, [linear(5, 6), FLATTEN, linear(12, 3)]),
    "relu": ((6, 5), 1, [linear(5, 33), RELU, linear(33, 3)]),
    "relu of a view": ((4, 2, 5), 1, [linear(5, 3), FLATTEN, RELU, linear(6, 3)]),
    "relu on several threads": ((131, 2), 1, [linear(2, 129), RELU, linear(129, 3)]),
    "flatten a range": (
        (2, 3, 4, 5),
        1,
        [linear(5, 2), {**FLATTEN, "start_dim": -3, "end_dim": 2}, FLATTEN, linear(24, 3)],
    ),
    "add around a relu": ((6, 5), 1, [linear(5, 3), RELU, {"op": "add", "inputs": ["0", "1"]}]),
    "add to itself": ((6, 5), 1, [linear(5, 3), {"op": "add", "inputs": ["0", "0"]}]),
    "cross_entropy of large logits": ((9, 4), 300, [linear(4, 3)]),
}


def op_case(shape, size, layers):
    loss = {"op": "cross_entropy", "inputs": [str(len(layers) - 1), "label"]}
    layers = [{**layers[0], "inputs": ["x"]}, *layers[1:], loss]
    inputs = {"x": torch.randn(shape) * size, "label": torch.randint(3, shape[:1]).int()}
    values = {"x": inputs["x"], "label": inputs["label"].long()}
    modules = nn.ModuleDict()
    for index, layer in enumerate(layers):
        name, op = str(index), layer["op"]
        if op in MODULES:
            modules[name] = MODULES[op](**{k: layer[k] for k in layer if k not in ("op", "inputs")})
        function = modules[name] if op in MODULES else FUNCTIONS[op]
        values[name] = function(*(values[k] for k in layer.get("inputs", [str(index - 1)])))
    values[name].backward()
    return {
        "config": json.dumps({"model": {"layers": layers}}),
        "inputs": inputs,
        "parameters": dict(modules.state_dict()),
        "outputs": {k: v.detach() for k, v in values.items() if k not in inputs},
        "gradients": {k: v.grad for k, v in modules.named_parameters()},
    }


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
    torch.save({k: op_case(*case) for k, case in OP_CASES.items()}, HERE / "ops.pth")
