"""Times casting a checkpoint's weights to bfloat16 with PyTorch, and saving them as safetensors.

usage: torch_cast.py FILE OUT
"""

import json
import sys
import time

import safetensors.torch
import torch


def cast(path: str, out: str) -> None:
    weights = torch.load(path, map_location="cpu", mmap=True)["model"]
    weights.pop("head.weight", None)  # tied, which safetensors refuses
    narrow = {name: weight.to(torch.bfloat16) for name, weight in weights.items()}
    safetensors.torch.save_file(narrow, out, {"format": "pt"})


if __name__ == "__main__":
    start = time.perf_counter()
    cast(*sys.argv[1:])
    print(json.dumps({"s": time.perf_counter() - start}))
