"""The PyTorch side of editing and averaging, timed with the imports already paid for.

usage: torch_edits.py edit FILE OUT
       torch_edits.py average A B OUT
Prints the seconds that the job took.
"""

import sys
import time
from typing import Any

import torch


def mapped(path: str) -> Any:
    return torch.load(path, map_location="cpu", mmap=True)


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


def main() -> None:
    jobs: dict[str, Any] = {"edit": edit, "average": average}
    start = time.perf_counter()
    jobs[sys.argv[1]](*sys.argv[2:])
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
