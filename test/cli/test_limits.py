"""Past a limit each command refuses quickly, and below the limits large is no problem."""

import json
import os
import resource
import struct
import subprocess

import pytest

from checking import check, rules
from fixtures import bombs, spelling
from handmade import Tensor, save
from support import assert_refused

COMMANDS = [
    "check in",
    "inspect in --hash --stats --json",
    "inspect in",
    "inspect in --tree",
    "diff in twin",
    "convert in out.safetensors",
    "convert in out.msgpack",
    "convert in cast.pt --dtype bf16",
    "repair in -o repaired.pt",
    "migrate in --to torch-2.13,cpu -o migrated.pt",
    "average in twin -o mean.pt",
]
# Sanitizers and coverage need memory and time of their own, so there the first commands run
# without caps.
INSTRUMENTED = "ASAN_OPTIONS" in os.environ or "CKPT_COVERAGE" in os.environ


def capped(seconds=5, memory=256 << 20):
    def apply():
        resource.setrlimit(resource.RLIMIT_FSIZE, (256 << 20,) * 2)
        # Each thread's stack counts, so the number of cores is made the same everywhere.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        if not INSTRUMENTED:
            resource.setrlimit(resource.RLIMIT_DATA, (memory,) * 2)
            resource.setrlimit(resource.RLIMIT_CPU, (seconds,) * 2)

    return apply


@pytest.mark.parametrize("name", bombs.BOMBS)
def test_no_command_is_held_up_by_a_small_file(ckpt, tmp_path, name):
    content = bombs.BOMBS[name]()
    for file in ("in", "twin"):
        (tmp_path / file).write_bytes(content)
    for command in COMMANDS[: 2 if INSTRUMENTED else None]:
        result = ckpt(*command.split(), cwd=tmp_path, preexec_fn=capped())
        said = f"{command}: {result.returncode} {result.stderr}"
        assert result.returncode in ((1, 2) if name in bombs.INVALID else (0, 1, 2)), said
        assert "out of memory" not in said and "too large" not in said
        if result.returncode == 2:
            assert_refused(result, "; ")


@pytest.mark.parametrize("command", COMMANDS[1:2] + COMMANDS[4:8])
def test_broadcasts_are_added_up(ckpt, tmp_path, command):
    for file in ("in", "twin"):
        (tmp_path / file).write_bytes(bombs.BOMBS["many_broadcasts"]())
    result = ckpt(*command.split(), cwd=tmp_path, preexec_fn=capped())
    assert_refused(result, "expands to", "GB")
    assert {path.name for path in tmp_path.iterdir()} == {"in", "twin"}


def test_shards_are_added_up(ckpt, tmp_path):
    (tmp_path / "in").write_bytes(bombs.BOMBS["many_broadcasts"]())
    words = "convert", "in", "model.safetensors", "--max-shard-size", "100MB"
    assert_refused(ckpt(*words, cwd=tmp_path, preexec_fn=capped()), "expands to")


def test_records_may_not_share_their_bytes(ckpt, tmp_path):
    (tmp_path / "in").write_bytes(bombs.BOMBS["overlapping_records"]())
    assert "overlap" in ckpt("check", tmp_path / "in").stdout


@pytest.mark.parametrize("shard", ["../other", "inner/../../other", "{}/other"])
def test_a_shard_outside_its_folder_is_not_read(ckpt, tmp_path, shard):
    (tmp_path / "other").write_bytes(spelling.saved())
    (tmp_path / "model/inner").mkdir(parents=True)
    index = tmp_path / "model/pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": {"w": shard.format(tmp_path)}}))
    assert_refused(ckpt("inspect", index.parent), "outside its folder")
    assert rules(check(ckpt, index), "error")


def test_ordinary_sharing_is_within_the_limits(ckpt, tmp_path):
    tied = spelling.tensor(spelling.storage(count=1 << 16), [1 << 16]) + bombs.KEEP
    prompts = b"(" + spelling.text("Describe it. " * 80) + b"q\1" + b"h\1" * 200_000 + b"l"
    row = b"(" + b"K\0" * 500 + b"lq\2"
    entries = bombs.named(1000, bombs.RECALL), prompts, b"(" + row + b"h\2" * 500 + b"l"
    pickled = b"\x80\x02" + tied + b"(" + b"".join(entries) + b"t."
    for file in ("in", "twin"):
        (tmp_path / file).write_bytes(spelling.archive(spelling.records(pickled, bytes(4 << 16))))
    for command in COMMANDS[:5]:
        ckpt.succeed(*command.split(), cwd=tmp_path)


@pytest.mark.parametrize(("weights", "commands"), [(1, COMMANDS[:4]), (4 << 20, COMMANDS[:6])])
def test_each_row_of_a_history_may_refer_to_the_same_settings(ckpt, tmp_path, weights, commands):
    settings = {f"option{i}": i for i in range(100)}
    history = [{"step": step, "args": settings} for step in range(5000)]
    for file in ("in", "twin"):
        save(tmp_path / file, {"model": {"w": Tensor([1] * weights)}, "history": history})
    for command in commands:
        only = ["--only", "weights"] if command.startswith("convert") else []
        ckpt.succeed(*command.split(), *only, cwd=tmp_path)


def test_a_million_tensors(ckpt, tmp_path):
    count = 50_000 if INSTRUMENTED else 1_000_000
    shared = spelling.storage(count=count), spelling.name("torch._utils", "_rebuild_tensor_v2")
    start = b"".join(value + b"q%c" % index for index, value in enumerate(shared))
    entries = b"".join(
        b"X\7\0\0\0w%06dh\1(h\0J%sK\1\x85K\1\x85\x89}tR" % (index, struct.pack("<i", index))
        for index in range(count)
    )
    data = struct.pack(f"<{count}f", *range(count))
    pickled = b"\x80\x02" + start + b"}(" + entries + b"u."
    (tmp_path / "in").write_bytes(spelling.archive(spelling.records(pickled, data)))
    options = {"cwd": tmp_path, "preexec_fn": capped(30, 2 << 30)}
    ckpt.succeed("check", "in", **options)
    ckpt.succeed("convert", "in", "out.safetensors", **options)
    assert (tmp_path / "out.safetensors").read_bytes().endswith(data)
    ckpt.succeed("diff", "in", "out.safetensors", **options)


@pytest.mark.skipif(INSTRUMENTED, reason="instruments take memory of their own")
@pytest.mark.parametrize(
    ("count", "caps"), [(50_000, ()), (100_000, (10, 1 << 30)), (250_000, (30, 1 << 30))]
)
def test_memory_is_within_64_mb_and_a_kilobyte_for_each_tensor_read(ckpt, tmp_path, count, caps):
    save(tmp_path / "in", {f"layers.{i}.weight": Tensor([i, 1]) for i in range(count)})
    os.link(tmp_path / "in", tmp_path / "twin")
    for command in [
        COMMANDS[0],
        *COMMANDS[2:6],
        *COMMANDS[7:],
        "convert in cast.safetensors --dtype bf16",
        "edit in --rename =net -o net.pt",
        "report in -o report.html",
    ]:
        words = "time", "--format=%M", ckpt.path, *command.split()
        result = subprocess.run(
            words,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
            preexec_fn=capped(*caps),
        )
        inputs = 2 if "twin" in command else 1
        assert int(result.stderr.split()[-1]) << 10 <= 64e6 + 1e3 * count * inputs, command


def test_a_terabyte(ckpt, tmp_path):
    """The file is one hole, and takes no space."""
    size = 1 << 40
    header = json.dumps({"w": {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}}).encode()
    with open(tmp_path / "in", "wb") as file:
        file.truncate(file.write(struct.pack("<Q", len(header)) + header) + size)
    report = json.loads(ckpt.succeed("inspect", "in", "--json", cwd=tmp_path, preexec_fn=capped()))
    (tmp_path / "in").unlink()
    assert report["tensors"][0]["shape"] == [size]
