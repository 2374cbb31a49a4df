"""A tensor so large that threads share it gives the answers that one pass over it would."""

import hashlib
import json
import math
import struct
import zipfile

import pytest

from checking import check, finding
from handmade import Tensor, save
from support import assert_refused, data_offset

SHARE = 4 << 20  # elements that a thread takes, and bytes under one partial checksum
ROWS, COLUMNS = 2100, 4001
COUNT = ROWS * COLUMNS
EDGES = [0, SHARE - 1, SHARE, 2 * SHARE, COUNT - 1]


class Repeated(Tensor):
    """Half-precision numbers that are all `rest`, but for those that `changes` has by position."""

    def __init__(self, changes, rest=1.0, strides=None):
        super().__init__(range(COUNT), "float16", (ROWS, COLUMNS), strides=strides)
        self.changes, self.rest = changes, rest

    def data(self):
        data = bytearray(struct.pack("<e", self.rest) * COUNT)
        for position, number in self.changes.items():
            struct.pack_into("<e", data, 2 * position, number)
        return data


def saved(path, *arguments, **options):
    return save(path, {"fc.weight": Repeated(*arguments, **options)})


def rules(ckpt, path):
    return {finding["rule"] for finding in check(ckpt, path)["findings"]}


def gap(ckpt, a, b):
    (entry,) = json.loads(ckpt("diff", a, b, "--json").stdout)["entries"]
    return entry


@pytest.mark.parametrize("position", EDGES)
def test_one_nan_is_found_in_any_part(ckpt, tmp_path, position):
    assert rules(ckpt, saved(tmp_path / "a.pt", {position: -math.nan})) == {"non-finite"}


@pytest.mark.parametrize("position", EDGES)
def test_one_changed_bit_is_found_in_any_part(ckpt, tmp_path, position):
    sound, damaged = saved(tmp_path / "sound.pt", {}), tmp_path / "damaged.pt"
    content = bytearray(sound.read_bytes())
    with zipfile.ZipFile(sound) as archive:
        content[data_offset(content, archive.getinfo("archive/data/0")) + 2 * position] ^= 1
    damaged.write_bytes(content)
    assert rules(ckpt, sound) == set()
    assert rules(ckpt, damaged) == {"checksum"}
    for flags in ([], ["--filter", "fc*"]):
        assert_refused(ckpt("diff", sound, damaged, *flags), damaged, "checksum")
    assert_refused(ckpt("convert", damaged, tmp_path / "out.safetensors"), "checksum")


def test_weights_are_all_zero_only_if_every_part_is(ckpt, tmp_path):
    for changes, expected in (({}, {"empty"}), ({SHARE: 1.0}, set())):
        weights = {"a.weight": Repeated({}, rest=0.0), "b.weight": Repeated(changes, rest=0.0)}
        assert rules(ckpt, save(tmp_path / "a.pt", weights)) == expected


@pytest.mark.parametrize("strides", [None, (1, ROWS)])
def test_the_differences_of_all_parts_add_up(ckpt, tmp_path, strides):
    changes = {position: 2.0 + i for i, position in enumerate(EDGES)}
    a = saved(tmp_path / "a.pt", {}, strides=strides)
    found = gap(ckpt, a, saved(tmp_path / "b.pt", changes, strides=strides))
    assert (found["elements"], found["differing"], found["largest"]) == (COUNT, 5, 5)
    assert found["relative"] == pytest.approx(math.sqrt((1 + 4 + 9 + 16 + 25) / COUNT), rel=1e-12)


def test_a_transpose_is_compared_by_index_and_not_by_place(ckpt, tmp_path):
    cells = {(0, 1): 2.0, (1050, 7): 3.0, (ROWS - 1, COLUMNS - 2): 4.0}
    by_rows = saved(tmp_path / "rows.pt", {r * COLUMNS + c: x for (r, c), x in cells.items()})
    in_columns = {c * ROWS + r: x for (r, c), x in cells.items()}
    by_columns = saved(tmp_path / "columns.pt", in_columns, strides=(1, ROWS))
    ckpt.succeed("diff", by_rows, by_columns)
    ckpt.succeed("diff", by_columns, by_rows)
    ckpt.succeed("average", by_columns, by_rows, "-o", tmp_path / "mean.pt")
    ckpt.succeed("diff", tmp_path / "mean.pt", by_rows)
    assert gap(ckpt, saved(tmp_path / "same_bytes.pt", in_columns), by_columns)["differing"] == 6


def test_tied_weights_are_each_judged_and_views_beside_them_are_not_confused(ckpt, tmp_path):
    half = 1 << 15
    numbers = [1.0] * half + [math.nan] + [3.0] * (half - 1)
    weights = {"front.weight": Tensor(numbers, shape=(half,))}
    weights |= {name: Tensor(numbers) for name in ("embedding.weight", "head.weight")}
    path = save(tmp_path / "a.pt", weights)
    assert finding(check(ckpt, path), "non-finite")["count"] == 2
    listed = json.loads(ckpt.succeed("inspect", path, "--hash", "--stats", "--json"))["tensors"]
    assert [entry["sha256"] for entry in listed] == [
        hashlib.sha256(struct.pack(f"<{count}f", *numbers[:count])).hexdigest()
        for count in (half, 2 * half, 2 * half)
    ]
    assert [entry["stats"]["max"] for entry in listed] == [1, 3, 3]
