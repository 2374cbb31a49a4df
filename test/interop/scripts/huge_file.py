"""Writes or reads a checkpoint with one record over 4 GiB and others beyond that offset.

usage: huge_file.py write|load|mmap FILE
"""

import json
import sys

import torch

from torch_compat import load_trusted
from training import step_tensors, trained

# A prime period, so that bytes taken from 4 GiB too early or too late differ.
PATTERN = torch.arange(251, dtype=torch.uint8)
REPEATS = 2**32 // len(PATTERN) + 1000


def describe(checkpoint):
    rows = checkpoint["huge"].view(-1, len(PATTERN))
    return {
        "huge_size": checkpoint["huge"].numel(),
        "huge_intact": all(
            torch.equal(part, PATTERN.expand_as(part)) for part in rows.split(2**16)
        ),
        "far_view": checkpoint["far_view"].tolist(),
        "model": {name: tensor.tolist() for name, tensor in checkpoint["model"].items()},
        "steps": [repr(step) for step in step_tensors(checkpoint)],
    }


def main():
    job, path = sys.argv[1:]
    if job == "write":
        huge = PATTERN.repeat(REPEATS)
        checkpoint = {"huge": huge, "far_view": huge[2**32 + 5 :][:4], **trained()}
        torch.save(checkpoint, path)
    else:
        checkpoint = load_trusted(path, **({"mmap": True} if job == "mmap" else {}))
    print(json.dumps(describe(checkpoint)))


if __name__ == "__main__":
    main()
