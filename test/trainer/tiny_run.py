"""A run that takes milliseconds, shared by the tests and by the script that asks PyTorch."""

import gzip
import io
import json
import pickle
import struct
import zipfile
from array import array
from collections import OrderedDict
from pathlib import Path

EXPECTED = Path(__file__).resolve().parent / "expected"
SIZES = {"train": 45, "test": 19}  # both end in a short batch
BATCH, MEAN, STD, EMA_DECAY = 8, 0.4, 0.3, 0.9
START, STEPS = 3, 30


def samples(split):
    """The bytes of 4x4 images, in which noise half hides the class, and of their labels."""
    labels = bytes((i * i + i // 2) % 3 for i in range(SIZES[split]))
    images = bytes(
        (i * 131 + pixel * 71 + len(split)) ** 2 % 199 + 56 * (pixel % 3 == label)
        for i, label in enumerate(labels)
        for pixel in range(16)
    )
    return images, labels


def idx(shape, elements):
    return struct.pack(f">2xBB{len(shape)}I", 8, len(shape), *shape) + elements


def write_data(folder):
    for split, count in SIZES.items():
        images, labels = samples(split)
        (folder / f"{split}-images.gz").write_bytes(gzip.compress(idx((count, 4, 4), images)))
        (folder / f"{split}-labels").write_bytes(idx((count,), labels))


def config():
    files = {split: {"image": f"{split}-images.gz", "label": f"{split}-labels"} for split in SIZES}
    layers = [
        {"op": "flatten", "inputs": ["image"]},
        {"op": "linear", "in_features": 16, "out_features": 12},
        {"op": "relu"},
        {"op": "linear", "in_features": 12, "out_features": 3},
        {"op": "cross_entropy", "inputs": ["3", "label"]},
    ]
    return {
        "model": {"layers": layers},
        "data": {
            "files": files["train"],
            "normalize": {"image": {"mean": MEAN, "std": STD}},
            "batch_size": BATCH,
        },
        "validation": {
            "files": files["test"],
            "metrics": [{"type": "accuracy", "inputs": ["3", "label"]}],
            "every": 10,
        },
        "optimizer": {"type": "AdamW", "lr": 0.01},
        "schedule": {"type": "CosineAnnealingLR"},
        "ema": {"decay": EMA_DECAY},
        "steps": STEPS,
    }


def read_checkpoint(path):
    """torch.load for contiguous float32 tensors, which become flat lists."""
    with zipfile.ZipFile(path) as archive:
        prefix = archive.namelist()[0].split("/")[0]

        class Reader(pickle.Unpickler):
            def find_class(self, module, name):
                return OrderedDict if name == "OrderedDict" else lambda storage, *_: storage

            def persistent_load(self, storage):
                return array("f", archive.read(f"{prefix}/data/{storage[2]}")).tolist()

        return Reader(io.BytesIO(archive.read(f"{prefix}/data.pkl"))).load()


def read_log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def history(folder):
    """The log without its timings."""
    return [{k: v for k, v in line.items() if k != "step_ms"} for line in read_log(folder)]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
