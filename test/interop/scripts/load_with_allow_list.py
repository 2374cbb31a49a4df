"""Loads files with weights_only, allowing the names given for each. Prints each error, or null.

usage: load_with_allow_list.py LISTS.json     which maps a path to its names
"""

import json
import pydoc
import sys
import warnings
from pathlib import Path

import torch


def find(name):
    """The module torch.tensor of 1.8 has since been renamed."""
    return pydoc.locate(name.replace("torch.tensor.", "torch._tensor."))


def load(path, names):
    try:
        with torch.serialization.safe_globals([(find(name), name) for name in names]):
            torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:
        return repr(error)[-400:]
    return None


def main():
    warnings.simplefilter("ignore")
    lists = json.loads(Path(sys.argv[1]).read_text())
    print(json.dumps({path: load(path, names) for path, names in lists.items()}))


if __name__ == "__main__":
    main()
