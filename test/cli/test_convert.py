"""`ckpt convert` keeps what it is asked to, names what it drops, and fails without a trace."""

import collections
import json
import math
import os
import pty
import re
import select
import struct
import subprocess

import pytest

import folders
from fixtures import catalog
from support import (
    FAULTY,
    assert_refused,
    copy_fixture,
    flip_bit,
    inspect_json,
    limit_file_size,
    plain_values,
    snapshot,
)

ADAMW = catalog.FILES / "adamw_on_gpu-2.13.pt"
TIED = catalog.find("tied_weights")
SUFFIXES = (".pt", ".safetensors", ".msgpack", ".npz")


def by_name(tensors, below=()):
    """The content of each tensor below a path, under the rest of its path joined by dots."""
    return {
        ".".join(map(str, t["path"][len(below) :])): (t["dtype"], t["shape"], t["sha256"])
        for t in tensors
        if "path" in t and t["path"][: len(below)] == list(below)
    }


def found_in(ckpt, path, *below):
    return by_name(inspect_json(ckpt, path, "--hash")["tensors"], below)


def listed(name, *below):
    return by_name(catalog.listing(name)["tensors"], below)


def changes(ckpt, *args):
    report = json.loads(ckpt.succeed("convert", *args, "--json"))
    return {(c["path"], c["after"]) for c in report["changes"]}


def safetensors_header(path):
    content = path.read_bytes()
    return json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])


def save_floats(path, dtype, **tensors):
    header, data, code = {}, b"", {"F32": "f", "F64": "d"}[dtype]
    for name, numbers in tensors.items():
        packed = struct.pack(f"<{len(numbers)}{code}", *numbers)
        span = [len(data), len(data) + len(packed)]
        header[name] = {"dtype": dtype, "shape": [len(numbers)], "data_offsets": span}
        data += packed
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return path


# ---- Formats ----


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("name", catalog.names())
def test_every_tensor_arrives_or_is_named(ckpt, tmp_path, name, suffix):
    out = tmp_path / f"out{suffix}"
    result = ckpt("convert", catalog.FILES / name, out, "--json")
    if result.returncode != 0:
        assert suffix != ".pt"
        assert_refused(result, name, "hold")
        assert snapshot(tmp_path) == {}
        return
    told = [c["path"] for c in json.loads(result.stdout)["changes"] if c["after"] != "a copy"]
    found = found_in(ckpt, out)
    for tensor in catalog.listing(name)["tensors"]:
        steps = list(map(str, tensor.get("path", [])))
        if steps and found.get(".".join(steps), (None,) * 3)[2] != tensor["sha256"]:
            path = "/".join(steps)
            assert not path.isprintable() or any(f"{path}/".startswith(f"{t}/") for t in told)


def test_what_a_flat_format_drops_is_named(ckpt, tmp_path):
    told = changes(ckpt, ADAMW, tmp_path / "out.safetensors")
    for path in ("epoch", "scheduler", "optimizer/param_groups", "model/_metadata", "(file)"):
        assert (path, "dropped") in told


def test_a_training_state_survives_msgpack_with_its_types(ckpt, tmp_path):
    ckpt.succeed("convert", ADAMW, tmp_path / "state.msgpack")
    ckpt.succeed("convert", tmp_path / "state.msgpack", tmp_path / "back.pt")
    before, after = plain_values(ADAMW), plain_values(tmp_path / "back.pt")
    assert after["optimizer"]["param_groups"] == before["optimizer"]["param_groups"]
    assert list(after["optimizer"]["state"]) == list(before["optimizer"]["state"])
    assert after["scheduler"] == before["scheduler"]
    assert found_in(ckpt, tmp_path / "back.pt") == listed(ADAMW.name)


def test_tensors_that_the_format_lacks_are_refused_by_name(ckpt, tmp_path):
    source = catalog.FILES / "dtypes-1.8.pt"
    assert_refused(ckpt("convert", source, tmp_path / "out.safetensors"), "complex128")


def test_numpy_gets_a_wider_type_for_bfloat16(ckpt, tmp_path):
    source = catalog.ARRAYS / "chunked_bfloat16.msgpack"
    assert ("Dense_0/kernel", "float32") in changes(ckpt, source, tmp_path / "wide.npz")
    ckpt.succeed("convert", tmp_path / "wide.npz", tmp_path / "back.pt", "--dtype", "bf16")
    wanted = catalog.listing(source.name, catalog.ARRAYS)["tensors"]
    assert found_in(ckpt, tmp_path / "back.pt") == by_name(wanted)


def test_arrays_come_out_of_a_pickled_dict(ckpt, tmp_path):
    ckpt.succeed("convert", catalog.ARRAYS / "pickled_dict.npy", tmp_path / "out.safetensors")
    found = found_in(ckpt, tmp_path / "out.safetensors")
    assert sorted(found) == ["conv.0", "conv.1"]
    assert found["conv.0"] == found_in(ckpt, catalog.ARRAYS / "version1.npy")[""]


def test_metadata_that_transformers_needs(ckpt, tmp_path):
    source = save_floats(tmp_path / "bare.safetensors", "F32", weight=[1])
    ckpt.succeed("convert", source, tmp_path / "out.safetensors")
    assert safetensors_header(tmp_path / "out.safetensors")["__metadata__"] == {"format": "pt"}


# ---- Selecting ----


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("name", "only", "below", "prefix"),
    [
        (ADAMW.name, "weights", "model", ""),
        (FAULTY, "weights", "state_dict", ""),
        ("lightning-2.13.ckpt", "weights", "state_dict", ""),
        ("timm-2.13.pth.tar", "ema", "state_dict_ema", ""),
        ("mmengine_ema-2.13.pth", "ema", "state_dict", ""),
        ("mmengine_ema-2.13.pth", "weights", "ema_state_dict", "module."),
    ],
)
def test_only(ckpt, tmp_path, name, only, below, prefix, suffix):
    ckpt.succeed("convert", catalog.FILES / name, tmp_path / f"out{suffix}", "--only", only)
    wanted = {k[len(prefix) :]: v for k, v in listed(name, below).items() if k.startswith(prefix)}
    assert wanted and found_in(ckpt, tmp_path / f"out{suffix}") == wanted


@pytest.mark.parametrize(
    "name",
    ["ema_in_optimizer", "torch_ema_list", "ema_of_parameters_only", "callback_ema", "nemo_ema"],
)
def test_an_average_comes_out_with_all_the_names_of_the_weights(ckpt, tmp_path, name):
    source = catalog.find(name)
    for only in ("weights", "ema"):
        ckpt.succeed("convert", source, tmp_path / f"{only}.pt", "--only", only)
    weights, average = (found_in(ckpt, tmp_path / f"{only}.pt") for only in ("weights", "ema"))
    assert {k: v[:2] for k, v in average.items()} == {k: v[:2] for k, v in weights.items()}


def test_only_weights_of_flax_keeps_the_tree(ckpt, tmp_path):
    source = catalog.ARRAYS / "train_state.msgpack"
    ckpt.succeed("convert", source, tmp_path / "out.msgpack", "--only", "ema")
    wanted = catalog.listing(source.name, catalog.ARRAYS)["tensors"]
    out = tmp_path / "out.msgpack"
    assert found_in(ckpt, out, "params") == by_name(wanted, ["ema_params"])
    assert found_in(ckpt, out, "batch_stats") == by_name(wanted, ["batch_stats"])


def test_several_averages_stay_apart(ckpt, tmp_path):
    source = catalog.find("several_emas")
    ckpt.succeed("convert", source, tmp_path / "out.pt", "--only", "ema")
    paths = [r["path"] for r in inspect_json(ckpt, source)["roles"] if r["role"] == "ema"]
    assert len(paths) > 1
    assert list(plain_values(tmp_path / "out.pt")) == [path.replace("/", ".") for path in paths]


def test_selecting_leaves_dangerous_calls_behind(ckpt, tmp_path):
    source = catalog.FILES / "side_effect-2.13.pt"
    told = changes(ckpt, source, tmp_path / "out.pt", "--only", "weights")
    assert ("payload", "dropped") in told
    ckpt.succeed("check", tmp_path / "out.pt")
    assert b"makedirs" not in (tmp_path / "out.pt").read_bytes()


def test_a_selected_view_leaves_its_large_storage_behind(ckpt, tmp_path):
    source = catalog.find("slice_of_a_large_buffer")
    ckpt.succeed("convert", source, tmp_path / "out.pt", "--only", "weights")
    assert (tmp_path / "out.pt").stat().st_size < source.stat().st_size / 10


# ---- Ties ----


def tied_names(ckpt, path):
    names = collections.defaultdict(list)
    for tensor in inspect_json(ckpt, path)["tensors"]:
        names[tensor["storage"]].append(tensor["path"][-1])
    return [group for group in names.values() if len(group) > 1]


def test_ties_survive_a_cast(ckpt, tmp_path):
    ckpt.succeed("convert", TIED, tmp_path / "out.pt", "--dtype", "float16")
    assert tied_names(ckpt, tmp_path / "out.pt") == tied_names(ckpt, TIED) != []


def test_safetensors_copies_ties_or_records_them(ckpt, tmp_path):
    ((first, second),) = tied_names(ckpt, TIED)
    copied, dropped = tmp_path / "copied.safetensors", tmp_path / "dropped.safetensors"
    ckpt.succeed("convert", TIED, copied, "--only", "weights")
    ckpt.succeed("convert", TIED, dropped, "--only", "weights", "--drop-tied")
    assert found_in(ckpt, copied)[first] == found_in(ckpt, copied)[second]
    assert second not in found_in(ckpt, dropped)
    assert safetensors_header(dropped)["__metadata__"] == {"format": "pt", second: first}

    ckpt.succeed("convert", dropped, tmp_path / "back.pt")
    assert tied_names(ckpt, tmp_path / "back.pt") == [[first, second]]


# ---- Casts ----


def test_float16_rounds_as_python_does(ckpt, tmp_path):
    numbers = [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, -0.0, 65519, -math.inf]
    source = save_floats(tmp_path / "in.safetensors", "F32", weight=numbers)
    ckpt.succeed("convert", source, tmp_path / "out.npy", "--dtype", "half")
    assert (tmp_path / "out.npy").read_bytes().endswith(struct.pack("<7e", *numbers))


def test_bfloat16_widens_by_a_shift_as_in_pytorch_whatever_its_bits(ckpt, tmp_path):
    patterns = range(1 << 16)
    entry = {"dtype": "BF16", "shape": [len(patterns)], "data_offsets": [0, 2 * len(patterns)]}
    header = json.dumps({"w": entry}).encode()
    source, out = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    source.write_bytes(struct.pack(f"<Q{len(header)}s65536H", len(header), header, *patterns))
    ckpt.succeed("convert", source, out, "--dtype", "float32")
    assert out.read_bytes().endswith(struct.pack("<65536I", *(bits << 16 for bits in patterns)))


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("stored", "number", "dtype"),
    [
        ("F32", -65520, "float16"),
        ("F32", 3.4e38, "bfloat16"),
        ("F64", 1e39, "float32"),
        ("F64", 1e300, "float16"),
        ("F32", 465, "float8_e4m3fn"),
        ("F32", math.inf, "float8_e4m3fn"),
        ("F32", 61440, "float8_e5m2"),
    ],
)
def test_overflow_is_refused_by_name(ckpt, tmp_path, stored, number, dtype, dry_run):
    numbers = [math.nan] * 3000 + [number]
    source = save_floats(tmp_path / "in.safetensors", stored, small=[1], huge=numbers)
    result = ckpt("convert", source, tmp_path / "out.pt", "--dtype", dtype, *dry_run)
    assert_refused(result, "huge would overflow", dtype)
    assert list(snapshot(tmp_path)) == [source.name]


def test_a_cast_spares_training_state(ckpt, tmp_path):
    ckpt.succeed("convert", ADAMW, tmp_path / "out.pt", "--dtype", "bfloat16")
    found, original = found_in(ckpt, tmp_path / "out.pt"), listed(ADAMW.name)
    for name, content in original.items():
        if name.startswith("model.") and content[0] == "float32":
            assert found[name][0] == "bfloat16"
        else:
            assert found[name] == content


def test_damage_is_not_hidden_by_a_cast(ckpt, tmp_path):
    path = copy_fixture(ADAMW.name, tmp_path)
    flip_bit(path, "data/0")
    assert_refused(ckpt("convert", path, tmp_path / "out.npz", "--dtype", "half"), "checksum")


# ---- Shards ----


def shard(ckpt, source, out, size, *flags):
    return ckpt("convert", source, out, "--max-shard-size", size, *flags)


@pytest.fixture
def five_tensors(tmp_path_factory):
    sizes = {"a": 10, "b": 15, "c": 40, "d": 20, "e": 5}
    tensors = {name: [ord(name)] * size for name, size in sizes.items()}
    return save_floats(tmp_path_factory.mktemp("input") / "in.safetensors", "F32", **tensors)


@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
def test_shards_fill_in_order(ckpt, tmp_path, five_tensors, suffix):
    assert shard(ckpt, five_tensors, tmp_path / f"model{suffix}", "0.1KB").returncode == 0
    one, two, three = (f"model-0000{number}-of-00003{suffix}" for number in (1, 2, 3))
    index = f"model{suffix}.index.json"
    assert sorted(snapshot(tmp_path)) == [one, two, three, index]
    assert json.loads((tmp_path / index).read_text()) == {
        "metadata": {"total_size": 360},
        "weight_map": {"a": one, "b": one, "c": two, "d": three, "e": three},
    }
    found = {k: v for n in (one, two, three) for k, v in found_in(ckpt, tmp_path / n).items()}
    assert found == found_in(ckpt, five_tensors)


def test_replacing_shards_leaves_nothing_of_the_old_set(ckpt, tmp_path, five_tensors):
    out = tmp_path / "model.safetensors"
    (tmp_path / "model-notes.safetensors").touch()
    shard(ckpt, five_tensors, out, "100")
    before = snapshot(tmp_path)
    assert_refused(shard(ckpt, five_tensors, out, "1MB"), "--force")
    assert shard(ckpt, five_tensors, out, "1MB", "--force", "--dry-run").returncode == 0
    assert snapshot(tmp_path) == before

    shard(ckpt, five_tensors, out, "1MB", "--force")
    assert sorted(snapshot(tmp_path)) == ["model-notes.safetensors", out.name]
    shard(ckpt, five_tensors, out, "100", "--force")
    assert snapshot(tmp_path) == before


def test_a_failure_in_the_last_shard_keeps_the_old_set(ckpt, tmp_path, five_tensors):
    source = save_floats(five_tensors.with_name("big.safetensors"), "F32", a=[1], z=[1e9] * 999)
    out = tmp_path / "model.safetensors"
    shard(ckpt, five_tensors, out, "100")
    before = snapshot(tmp_path)
    assert_refused(shard(ckpt, source, out, "4", "--force", "--dtype", "half"), "overflow")

    limit = limit_file_size(1000)
    result = ckpt("convert", source, out, "--max-shard-size=4", "--force", preexec_fn=limit)
    assert_refused(result, "00002-of-00002", "size limit")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("suffix", [".safetensors", ".bin"])
@pytest.mark.parametrize("name", ["sharded_bin", "sharded_safetensors", "zero3", "dcp_grid"])
def test_a_folder_is_resharded(ckpt, tmp_path, name, suffix):
    source, whole = folders.FOLDERS / name, tmp_path / "whole.pt"
    (tmp_path / "shards").mkdir()
    ckpt.succeed("convert", source, whole, "--only", "weights")
    ckpt.succeed("convert", source, tmp_path / f"shards/model{suffix}.index.json", "--only=weights")
    shard(ckpt, whole, tmp_path / f"shards/model{suffix}", "64", "--force")
    ckpt.succeed("check", tmp_path / "shards")
    wanted = listed_in_folder(name)
    assert len(snapshot(tmp_path / "shards")) > 2
    assert found_in(ckpt, tmp_path / "shards") == wanted


def listed_in_folder(name):
    tensors = folders.listing(name)
    weights = [tensor for tensor in tensors if tensor["path"][0] not in ("optimizer", "moments")]
    return by_name(weights, ["model"]) or by_name(weights)


def test_a_folder_with_just_a_model_gives_its_state_dict(ckpt, tmp_path):
    source = folders.FOLDERS / "trainer_model_only"
    assert ("config.json", "dropped") in changes(ckpt, source, tmp_path / "out.pt")
    assert found_in(ckpt, tmp_path / "out.pt") == found_in(ckpt, source / "model.safetensors")


@pytest.mark.parametrize(
    "copy",
    [
        "pytorch_model.bin",
        "pytorch_model_fsdp.bin",
        "model.fp16.safetensors",
        "flax_model.msgpack",
        "consolidated.safetensors",
    ],
)
@pytest.mark.parametrize("name", ["trainer", "trainer_model_only"])
def test_another_copy_of_a_model_is_no_second_model(ckpt, tmp_path, name, copy):
    folder = folders.copy_folder(name, tmp_path)
    ckpt.succeed("convert", folder / "model.safetensors", folder / copy, "--dtype", "half")
    flags = ["--only", "weights"] if name == "trainer" else []
    assert (copy, "dropped") in changes(ckpt, folder, tmp_path / "out.pt", *flags)
    assert found_in(ckpt, tmp_path / "out.pt") == found_in(ckpt, folder / "model.safetensors")


def test_shards_of_an_older_save_are_no_part_of_the_model(ckpt, tmp_path):
    folder, shards = (
        folders.copy_folder("trainer", tmp_path),
        folders.FOLDERS / "sharded_safetensors",
    )
    (folder / "model.safetensors").unlink()
    for path in shards.glob("model*"):
        (folder / path.name).write_bytes(path.read_bytes())
    name = next(iter(found_in(ckpt, shards)))
    save_floats(folder / "model-00001-of-00099.safetensors", "F32", **{name: [1], "old.bias": [2]})
    ckpt.succeed("convert", folder, tmp_path / "out.pt", "--only", "weights")
    assert found_in(ckpt, tmp_path / "out.pt") == found_in(ckpt, shards)


def test_an_adapter_is_not_a_shard_of_its_base(ckpt, tmp_path):
    folder = folders.copy_folder("trainer_model_only", tmp_path)
    save_floats(folder / "adapter_model.safetensors", "F32", **{"lora_A.weight": [1]})
    ckpt.succeed("convert", folder, tmp_path / "out.pt", "--only", "weights")
    for file in ("model.safetensors", "adapter_model.safetensors"):
        assert found_in(ckpt, tmp_path / "out.pt", file) == found_in(ckpt, folder / file)


def test_pieces_that_each_rank_saved_are_not_called_incomplete(ckpt, tmp_path):
    """As HuggingFaceStorageWriter(save_distributed=True) names them. It writes no index."""
    for rank in (1, 2):
        piece = tmp_path / f"shard-0000{rank}-model-00001-of-00001.safetensors"
        save_floats(piece, "F32", weight=[rank])
    assert_refused(ckpt("convert", tmp_path, tmp_path / "out.pt"), "consolidate_safetensors_files")


# ---- Refusals and progress ----


@pytest.mark.parametrize(
    ("out", "flags", "word"),
    [
        ("out.gguf", [], "extension"),
        ("out", [], "extension"),
        ("out.pt", ["--only", "optimizer"], "weights or ema"),
        ("out.pt", ["--only", "ema"], "no EMA"),
        ("out.pt", ["--dtype", "int8"], "float type"),
        ("out.npz", ["--dtype", "bfloat16"], "cannot hold"),
        ("out.npy", [], "holds one"),
        ("out.npz", ["--max-shard-size", "1MB"], "no shards"),
        ("out.bin", ["--max-shard-size", "0"], "size"),
        ("out.bin", ["--max-shard-size", "5 parsecs"], "size"),
        ("out.bin", ["--drop-tied"], "safetensors"),
        ("absent/out.bin", ["--max-shard-size", "1KB"], "absent"),
    ],
)
def test_bad_requests_write_nothing(ckpt, tmp_path, out, flags, word):
    assert_refused(ckpt("convert", ADAMW, tmp_path / out, *flags), word)
    assert snapshot(tmp_path) == {}


def test_the_input_is_never_replaced(ckpt, tmp_path):
    source = copy_fixture(ADAMW.name, tmp_path).rename(tmp_path / "model-00001-of-00009.bin")
    (tmp_path / "link.pt").symlink_to(source)
    before = snapshot(tmp_path)
    for out in (source, tmp_path / "link.pt"):
        assert_refused(ckpt("convert", source, out, "--only", "weights", "--force"), "input")
    assert_refused(shard(ckpt, source, tmp_path / "model.bin", "100", "--force"), "input")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_long_job_shows_progress_on_a_terminal_only(ckpt, tmp_path, on_terminal):
    """The input is a large hole, which costs no disk and does not end during the test."""
    header = f"{{'descr': '<f4', 'fortran_order': False, 'shape': ({1 << 36},)}}\n".encode()
    with (tmp_path / "zeros.npy").open("wb") as file:
        file.write(b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header)
        file.truncate(file.tell() + (4 << 36))
    ours, theirs = pty.openpty() if on_terminal else os.pipe()
    command = [ckpt.path, "convert", "zeros.npy", "out.pt", "--dry-run"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=theirs) as process:
        os.close(theirs)
        ready, _, _ = select.select([ours], [], [], 60 if on_terminal else 1)
        shown = os.read(ours, 100) if ready else b""
        process.kill()
    if on_terminal:
        assert re.match(rb"\r +\d+%  [\d.]+ [MG]B of 275 GB", shown)
    else:
        assert shown == b""
    os.close(ours)


def test_weights_are_not_guessed_from_a_flattened_training_state(ckpt, tmp_path):
    flat, out = tmp_path / "flat.safetensors", tmp_path / "out.pt"
    ckpt.succeed("convert", catalog.find("complete_run"), flat)
    assert_refused(ckpt("convert", flat, out, "--only", "weights"), "optimizer.state.0.exp_avg")
    assert not out.exists()
