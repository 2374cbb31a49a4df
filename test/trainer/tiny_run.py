"""A run that takes milliseconds, shared by the tests and by the script that asks PyTorch."""

import functools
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


def logged(folder, key, after=0):
    """One field of the log, in the lines past a step that have it."""
    return [line[key] for line in read_log(folder) if key in line and line["step"] > after]


def history(folder):
    """The log without its timings."""
    return [{k: v for k, v in line.items() if k != "step_ms"} for line in read_log(folder)]


@functools.lru_cache(None)
def crc32c_of_byte(crc):
    for _ in range(8):
        crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return crc


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ crc32c_of_byte(crc & 0xFF ^ byte)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def protobuf_fields(data):
    stream, fields = io.BytesIO(data), {}

    def varint():
        byte = stream.read(1)[0]
        return byte if byte < 128 else byte - 128 + 128 * varint()

    while stream.tell() < len(data):
        number, kind = divmod(varint(), 8)
        fields[number] = varint() if kind == 0 else stream.read({1: 8, 5: 4}.get(kind) or varint())
    return fields


def read_events(folder):
    """The step, tag and value of each scalar in TensorBoard's file."""
    (path,) = folder.glob("*tfevents*")
    stream, events = io.BytesIO(path.read_bytes()), []
    while length := stream.read(8):
        assert stream.read(4) == masked_crc32c(length)
        data = stream.read(*struct.unpack("<Q", length))
        assert stream.read(4) == masked_crc32c(data)
        events.append(protobuf_fields(data))
    assert events[0][3] == b"brain.Event:2"
    values = [(event[2], protobuf_fields(protobuf_fields(event[5])[1])) for event in events[1:]]
    return [(step, value[1].decode(), *struct.unpack("<f", value[2])) for step, value in values]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
