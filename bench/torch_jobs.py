"""PyTorch's side of the file jobs that the baselines lack, timed with the imports paid for.

usage: torch_jobs.py JOB PATH...
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch


def mapped(path: str) -> Any:
    return torch.load(path, map_location="cpu", mmap=True)


def check_loaded(path: str) -> bool:
    """Legacy and deflated files cannot be mapped, and small ones are not worth it."""
    files = sorted(Path(path).iterdir()) if Path(path).is_dir() else [Path(path)]
    weights = (w for file in files for w in torch.load(file)["model"].values())
    return all(bool(weight.sum().isfinite()) for weight in weights)


def check_narrow(path: str) -> bool:
    """PyTorch cannot sum 8-bit floats, but it can look for NaN in them."""
    return not any(bool(weight.isnan().any()) for weight in mapped(path)["model"].values())


def describe(weights: dict[str, torch.Tensor]) -> None:
    for weight in weights.values():
        wide = weight.float()
        low, high = wide.aminmax()
        torch.std_mean(wide)
        wide.count_nonzero()
        wide.histc(16, float(low), float(high))


def statistics(path: str) -> None:
    describe(mapped(path)["model"])


def report(*paths: str) -> None:
    """The numbers of a report, without its checksums, its other findings or its page."""
    before: dict[str, torch.Tensor] = {}
    for path in paths:
        checkpoint = mapped(path)
        describe(checkpoint["model"])
        for slots in checkpoint["optimizer"]["state"].values():
            all(bool(slot.sum().isfinite()) for slot in slots.values())
        for name, old in before.items():
            float(torch.dist(checkpoint["model"][name], old) / old.norm())
        before = checkpoint["model"]


def redevice(path: str, out: str) -> None:
    """Also the nearest to a repair: without a GPU, all that PyTorch can do is load and save."""
    torch.save(mapped(path), out)


def edit(path: str, out: str) -> None:
    checkpoint = mapped(path)
    checkpoint["model"] = {f"net.{name}": t for name, t in checkpoint["model"].items()}
    for group in checkpoint["optimizer"]["param_groups"]:
        group["lr"] = 1e-4
    torch.save(checkpoint, out)


def average(a: str, b: str, out: str) -> None:
    first, second = mapped(a)["model"], mapped(b)["model"]
    means: dict[int, Any] = {}  # by address, so that tied weights are done once
    for name, tensor in first.items():
        if tensor.data_ptr() not in means:
            means[tensor.data_ptr()] = torch.lerp(tensor, second[name], 0.5)
    torch.save({"model": {name: means[t.data_ptr()] for name, t in first.items()}}, out)


def cast(path: str, out: str) -> None:
    weights = mapped(path)["model"]
    weights.pop("head.weight", None)  # tied, which safetensors refuses
    narrow = {
        name: weight.to(torch.bfloat16, memory_format=torch.contiguous_format)
        for name, weight in weights.items()
    }
    safetensors.torch.save_file(narrow, out, {"format": "pt"})


def main() -> None:
    every: list[Callable[..., object]]
    every = [check_loaded, check_narrow, statistics, report, redevice, edit, average, cast]
    jobs = {job.__name__: job for job in every} | {"repair": redevice}
    start = time.perf_counter()
    jobs[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({"s": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
