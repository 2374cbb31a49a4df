"""Writers leave large copies to threads, cut wherever a buffer ends. Python reads the result."""

import itertools
import json
import math
import random
import struct
import zipfile

import pytest

from fixtures.spelling import Record, archive, storage, tensor, text

BUFFER = 2 << 20
# In float32 elements: around the sizes at which a copy is put off, and a record summed in parts.
COUNTS = [0, 1, 4095, 4096, 4097, 16384, 16385, 300_000, 7, 1_300_001, *[4096] * 300, 600_000]


def numbers(index, count):
    """Finite, and different everywhere, so that a misplaced piece shows."""
    return random.Random(index).randbytes(4 * count).translate(bytes(range(64)) * 4)


def checkpoint(counts, checksums=True):
    entries = b"".join(
        text(f"t{index}") + tensor(storage(str(index), count), [count])
        for index, count in enumerate(counts)
    )
    data = [Record(f"a/data/{index}", numbers(index, count)) for index, count in enumerate(counts)]
    pickled = Record("a/data.pkl", b"\x80\x02}(" + entries + b"u.")
    return archive([pickled, *data, Record("a/version", b"3\n")], checksums=checksums)


def safetensors_data(path):
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    header.pop("__metadata__")
    return {key: content[start:][slice(*entry["data_offsets"])] for key, entry in header.items()}


def zip_data(path):
    """zipfile checks each record against the directory, and this against its descriptor."""
    content, found = path.read_bytes(), {}
    with zipfile.ZipFile(path) as opened:
        for record in opened.infolist():
            found[record.filename] = opened.read(record)
            lengths = struct.unpack_from("<HH", content, record.header_offset + 26)
            end = record.header_offset + 30 + sum(lengths) + record.file_size
            assert content[end : end + 8] == b"PK\x07\x08" + struct.pack("<I", record.CRC)
    return found


@pytest.fixture(scope="module")
def expected():
    return [numbers(index, count) for index, count in enumerate(COUNTS)]


@pytest.mark.parametrize("checksums", [True, False])
def test_every_byte_arrives(ckpt, tmp_path, expected, checksums):
    (tmp_path / "in.pt").write_bytes(checkpoint(COUNTS, checksums))
    for output in ("out.pt", "out.safetensors", "out.npz"):
        ckpt.succeed("convert", "in.pt", output, cwd=tmp_path)
    ckpt.succeed("average", "in.pt", "in.pt", "-o", "mean.safetensors", cwd=tmp_path)
    records, arrays = zip_data(tmp_path / "out.pt"), zip_data(tmp_path / "out.npz")
    flat, mean = (safetensors_data(tmp_path / f"{name}.safetensors") for name in ("out", "mean"))
    for index, data in enumerate(expected):
        assert records[f"a/data/{index}"] == flat[f"t{index}"] == mean[f"t{index}"] == data
        assert arrays[f"t{index}.npy"][128:] == data


@pytest.mark.parametrize(
    ("kind", "unit"),
    [("ByteStorage", 1), ("ShortStorage", 2), ("IntStorage", 4), ("LongStorage", 8)],
)
def test_transposes_of_every_width_become_row_major(ckpt, tmp_path, kind, unit):
    """Whole tiles, tiles with ragged edges, less than a tile, channels last, and gaps."""
    views = [
        ([32, 48], [1, 32]),
        ([37, 53], [1, 37]),
        ([3, 70], [1, 3]),
        ([70, 3], [1, 70]),
        ([2, 19, 5, 5], [475, 1, 95, 19]),
        ([18, 21], [1, 40]),
        ([17, 18], [1, 0]),
    ]
    count = max(math.prod(shape) for shape, _ in views)
    data = random.Random(unit).randbytes(count * unit)
    entries = b"".join(
        text(f"t{index}") + tensor(storage("0", count, kind), shape, strides)
        for index, (shape, strides) in enumerate(views)
    )
    records = [Record("a/data.pkl", b"\x80\x02}(" + entries + b"u."), Record("a/data/0", data)]
    (tmp_path / "in.pt").write_bytes(archive([*records, Record("a/version", b"3\n")]))

    ckpt.succeed("convert", "in.pt", "out.safetensors", cwd=tmp_path)

    found = safetensors_data(tmp_path / "out.safetensors")
    for index, (shape, strides) in enumerate(views):
        places = (
            unit * sum(i * stride for i, stride in zip(at, strides, strict=True))
            for at in itertools.product(*map(range, shape))
        )
        assert found[f"t{index}"] == b"".join(data[place : place + unit] for place in places)


def test_a_checksum_may_lie_on_either_side_of_a_buffers_end(ckpt, tmp_path):
    """The record is of bytes, so that its checksum can start anywhere."""

    def rewritten(size):
        entry = text("t") + tensor(storage("0", size, "ByteStorage"), [size])
        records = [
            Record("a/data.pkl", b"\x80\x02}(" + entry + b"u."),
            Record("a/data/0", random.Random(size).randbytes(size)),
            Record("a/version", b"3\n"),
        ]
        (tmp_path / "in.pt").write_bytes(archive(records, checksums=False))
        ckpt.succeed("convert", "in.pt", "out.pt", "--force", cwd=tmp_path)
        assert zip_data(tmp_path / "out.pt")["a/data/0"] == records[1].data
        return (tmp_path / "out.pt").read_bytes().index(records[1].data)

    start = rewritten(BUFFER)
    for short_by in range(10):
        assert rewritten(BUFFER - start - short_by) == start


@pytest.mark.parametrize("place", [0, 4096, BUFFER - 1, BUFFER + 12345, 4 * 1_300_001 - 1])
@pytest.mark.parametrize(
    "command",
    [
        "convert in.pt out.pt",
        "convert in.pt out.safetensors",
        "convert in.pt out.pt --dtype bfloat16",
        "average in.pt in.pt -o out.pt",
    ],
)
def test_one_changed_bit_stops_the_write(ckpt, tmp_path, command, place):
    content = bytearray(checkpoint([100_000, 1_300_001, 5]))
    content[content.index(numbers(1, 1_300_001)) + place] ^= 1
    (tmp_path / "in.pt").write_bytes(content)
    result = ckpt(*command.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert "checksum" in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.pt"]
