"""Loads pairs of an original and its rewrite in each way this release has, and compares them.

usage: compare_rewrites.py PAIRS.json     a list of {"original", "rewritten", "format"}
Prints {way: {original: null, or what is wrong}}, leaving out originals that do not load that way.
"""

import importlib.util
import itertools
import json
import pickle
import sys
import types
import warnings
import zipfile
from pathlib import Path

import torch

from fingerprint import fingerprint
from torch_compat import LOAD_OPTIONS, load_trusted

RELEASE = tuple(int(part) for part in torch.__version__.split(".")[:2])
STAND_INS = {}


class StandIn:
    """Takes the place of a class that is not installed, and keeps all that it is given."""

    def __new__(cls, *args, **keywords):
        instance = super().__new__(cls)
        instance.given = [args, keywords]
        return instance

    def __setstate__(self, state):
        self.given.append(state)

    def __setitem__(self, key, item):
        self.given.append((key, item))

    def append(self, item):
        self.given.append(item)


class UnpicklerWithStandIns(pickle.Unpickler):
    def find_class(self, module, name):
        package = module.partition(".")[0]
        python2_name = package in ("__builtin__", "copy_reg")
        if python2_name or (package != "__main__" and importlib.util.find_spec(package)):
            return super().find_class(module, name)
        stand_in = type(name, (StandIn,), {"__module__": module})
        return STAND_INS.setdefault((module, name), stand_in)


def load(path, **options):
    module = types.ModuleType("pickle_with_stand_ins")
    module.Unpickler, module.load = UnpicklerWithStandIns, pickle.load
    return load_trusted(path, pickle_module=module, **options)


def load_computing_offsets(path):
    from torch.utils.serialization import config

    with config.patch({"load.calculate_storage_offsets": True}):
        return load(path, mmap=True)


def load_script(path):
    extra = {"labels.txt": ""}
    module = torch.jit.load(path, _extra_files=extra)
    code, constants = module.code_with_constants
    return [dict(module.state_dict()), code, constants.const_mapping, extra]


def load_safetensors(path):
    import safetensors.torch

    with safetensors.safe_open(path, "pt") as file:
        metadata = sorted((file.metadata() or {}).items())
        return [metadata, {name: file.get_tensor(name).clone() for name in sorted(file.keys())}]


def load_to_host(path):
    return load(path, map_location="cpu")


def has_record(path, suffix, content):
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        records = [record for record in archive.infolist() if record.filename.endswith(suffix)]
        # zipfile refuses records saved without a checksum.
        return any(content in archive.read(record) for record in records if record.CRC)


def is_misread(original):
    """Whether this release takes the original wrongly, other than by raising an exception."""
    aborts = RELEASE < (1, 12) and has_record(original, ".debug_pkl", b"FORMAT_WITH_STRING_TABLE")
    wrong_values = RELEASE < (2, 1) and has_record(original, "/byteorder", b"big")
    return aborts or wrong_values


def ways_to_load(format):
    """Yields (way, loader of the original, loader of the rewrite).

    Rewrites get no map_location, so that a device tag left behind makes them fail.
    """
    if format == "torchscript":
        yield "jit", load_script, load_script
        return
    if format == "safetensors":
        yield "safetensors", load_safetensors, load_safetensors
        return
    plain = load_to_host if format != "pickle" else lambda p: pickle.loads(Path(p).read_bytes())
    yield "plain", plain, load
    if "weights_only" in LOAD_OPTIONS:
        yield (
            "weights_only",
            lambda path: torch.load(path, map_location="cpu", weights_only=True),
            lambda path: torch.load(path, weights_only=True),
        )
    if "mmap" in LOAD_OPTIONS:
        yield "mmap", plain, lambda path: load(path, mmap=True)
    if RELEASE >= (2, 7):
        yield "computed_offsets", plain, load_computing_offsets


def difference(original, load_rewritten, path):
    wanted = fingerprint(original)
    try:
        got = fingerprint(load_rewritten(path))
    except Exception as error:
        return f"does not load: {error!r}"[:600]
    for before, after in itertools.zip_longest(wanted, got):
        if before != after:
            return f"was {before!s:.300}, is {after!s:.300}"
    return None


def main():
    warnings.simplefilter("ignore")
    results = {}
    for pair in json.loads(Path(sys.argv[1]).read_text()):
        if is_misread(pair["original"]):
            continue
        for way, load_original, load_rewritten in ways_to_load(pair["format"]):
            try:
                original = load_original(pair["original"])
            except Exception:
                continue
            problem = difference(original, load_rewritten, pair["rewritten"])
            results.setdefault(way, {})[pair["original"]] = problem
    print(json.dumps(results))


if __name__ == "__main__":
    main()
