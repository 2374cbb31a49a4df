"""Loads files as a user does, with no options. From 2.6 on, that runs nothing in them.

usage: load_by_default.py [--tensors] FILE...
Prints, for each file, the error, or else on request the tensors as a listing has them.
"""

import json
import sys
import warnings

import torch

import listing


def load(path, with_tensors):
    try:
        loaded = torch.load(path)
    except Exception as error:
        missing = error.name if isinstance(error, ModuleNotFoundError) else None
        return {"error": repr(error)[-400:], "missing_module": missing}
    tags = listing.DeviceTags()
    tensors = [
        {"path": steps, **listing.describe_tensor(value, tags)}
        for steps, value in listing.walk(loaded if with_tensors else None, [], frozenset(), set())
        if isinstance(value, torch.Tensor)
    ]
    return {"error": None, "tensors": tensors}


def main():
    warnings.simplefilter("ignore")
    paths = [word for word in sys.argv[1:] if word != "--tensors"]
    print(json.dumps({path: load(path, "--tensors" in sys.argv) for path in paths}))


if __name__ == "__main__":
    main()
