"""Writers of small data files, and runs whose loss shows what the model was given."""

import json
import struct
import zlib

from tiny_run import EXPECTED, logged

DATA = EXPECTED / "data"
PACKING = {"F32": "f", "F64": "d", "F16": "e", "I64": "q", "I32": "i", "I16": "h", "U8": "B"}


def safetensors(path, **arrays):
    """Each array is (dtype, shape, elements)."""
    header, body = {}, b""
    for name, (dtype, shape, elements) in arrays.items():
        data = struct.pack(f"<{len(elements)}{PACKING[dtype]}", *elements)
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def png(height, width, pixels, depth=8):
    """A grey PNG file."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    size = width * depth // 8
    lines = b"".join(b"\0" + pixels[y * size : (y + 1) * size] for y in range(height))
    header = b"IHDR" + struct.pack(">IIBxxxx", width, height, depth)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, (header, b"IDAT" + zlib.compress(lines), b"IEND"))
    )


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def configure(train, layers, data, steps=1, **rest):
    """Makes a run that learns nothing: its one parameter, "zero", stays so."""
    config = {
        "model": {"layers": [{"op": "parameter", "name": "zero", "shape": [1]}, *layers]},
        "data": {"batch_size": 8, "shuffle": False, **data},
        "optimizer": {"type": "AdamW", "lr": 0},
        "steps": steps,
        **rest,
    }
    train.config.write_text(json.dumps(config))


def passed(name):
    """A layer "out" that equals an array."""
    return {"op": "add", "name": "out", "inputs": [name, "zero"]}


def mean_of(name):
    return [passed(name), {"op": "mean"}]


def distance(a, b):
    return [passed(a), {"op": "l1_loss", "inputs": ["out", b]}]


def losses(train, *args):
    train(*args)
    return logged(train.out, "loss")


def validation(train, *args, **options):
    return json.loads(train("--json", *args, **options).stdout)["validation"]
