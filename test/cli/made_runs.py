"""Runs whose every number is known from how they are made."""

import json

from handmade import Tensor, save


def write_save(path, step, layers, **more):
    """Each layer's weight is a list of numbers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    weights = {f"{name}.weight": Tensor(list(values)) for name, values in layers.items()}
    group = {"lr": 0.5 / step, "momentum": 0, "params": list(range(len(weights)))}
    optimizer = {"state": {}, "param_groups": [group]}
    return save(path, {"model": weights, "optimizer": optimizer, "step": step, **more})


def write_run(folder, scales):
    """Save N, at step 10 N, holds each layer as its Nth scale times (3, 4)."""
    for index, column in enumerate(zip(*scales.values()), 1):
        layers = {name: (3 * s, 4 * s) for name, s in zip(scales, column) if s is not None}
        write_save(folder / f"step_{10 * index}.pt", 10 * index, layers)
    return folder


def write_log(folder, losses):
    lines = (
        json.dumps({"step": step, "loss": loss, "lr": 0.25, "step_ms": 1.5}) + "\n"
        for step, loss in enumerate(losses, 1)
    )
    (folder / "log.jsonl").write_text("".join(lines))


def write_diverging_run(folder):
    """`late` jumps at step 50, `early` at 60, and `late` is NaN from step 70 on."""
    nan = float("nan")
    scales = {
        "early": [64, 65, 66, 67, 68, 680, 1360, 2720],
        "late": [64, 65, 66, 67, 134, 268, nan, nan],
        "frozen": [1] * 8,
    }
    write_run(folder, scales)
    write_log(folder, [2.0] * 40 + [50.0] * 24 + [None] * 16)
    return folder
