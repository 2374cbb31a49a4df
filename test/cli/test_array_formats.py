"""Every command works on NumPy's and Flax's files, whole, cut or dangerous."""

import json
import shutil
import struct
import zipfile

import pytest

from fixtures import catalog
from support import assert_refused, comparable, flip_bit, inspect_json

ARRAYS = catalog.ARRAYS
LISTED = sorted(p.name[: -len(catalog.LISTING_SUFFIX)] for p in ARRAYS.glob("*.json"))
FIELDS = ("dtype", "shape", "sha256")
TRAIN_STATE = ARRAYS / "train_state.msgpack"


def rules_found(ckpt, path):
    result = ckpt("check", path, "--json")
    assert result.returncode == 1
    return {finding["rule"] for finding in json.loads(result.stdout)["files"][0]["findings"]}


def cut_copy(source, folder, size):
    path = folder / f"cut{source.suffix}"
    path.write_bytes(source.read_bytes()[:size])
    return path


@pytest.mark.parametrize("name", LISTED)
def test_reading_and_rewriting_give_what_the_real_loader_found(ckpt, tmp_path, name):
    wanted = catalog.listing(name, ARRAYS)
    ckpt.succeed("check", ARRAYS / name)
    ckpt.succeed("convert", ARRAYS / name, tmp_path / name)
    for path in (ARRAYS / name, tmp_path / name):
        report = inspect_json(ckpt, path, "--hash")
        assert report["format"] == wanted["format"]
        assert comparable(report["tensors"], FIELDS) == comparable(wanted["tensors"], FIELDS)


@pytest.mark.parametrize("name", ["version1.npy", "train_state.msgpack", "values.msgpack"])
def test_a_rewrite_has_the_bytes_that_the_library_wrote(ckpt, tmp_path, name):
    ckpt.succeed("redevice", ARRAYS / name, "--to", "cpu", "-o", tmp_path / name)
    assert (tmp_path / name).read_bytes() == (ARRAYS / name).read_bytes()


def test_roles_of_a_train_state(ckpt):
    report = inspect_json(ckpt, TRAIN_STATE)
    assert (report["layout"], report["step"]) == ("flax", 3)
    assert [(role["role"], role["path"]) for role in report["roles"]] == [
        ("weights", "params"),
        ("ema", "ema_params"),
        ("optimizer", "opt_state"),
    ]


def test_a_bare_tree_is_one_model(ckpt):
    (role,) = inspect_json(ckpt, ARRAYS / "chunked_bfloat16.msgpack")["roles"]
    assert (role["role"], role["path"]) == ("weights", "")


@pytest.mark.parametrize("name", ["calls_os.npy", "calls_os.npz"])
def test_the_pickle_of_an_object_array_is_judged_and_not_run(ckpt, name):
    result = ckpt("check", ARRAYS / name)
    assert result.returncode == 1
    assert "posix.system" in result.stdout
    assert "\nthis file ran" not in "\n" + result.stdout


def test_an_array_that_is_not_aligned_in_its_record(ckpt, tmp_path):
    header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (2L,), }\n"
    array = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header
    assert len(array) % 8 != 0
    with zipfile.ZipFile(tmp_path / "old.npz", "w") as archive:
        archive.writestr("x.npy", array + struct.pack("<2d", 1.5, -2))
    ckpt.succeed("convert", tmp_path / "old.npz", tmp_path / "x.npy")
    assert (tmp_path / "x.npy").read_bytes().endswith(b"\n" + struct.pack("<2d", 1.5, -2))


@pytest.mark.parametrize("name", ["version1.npy", "deflated.npz", "train_state.msgpack"])
def test_a_cut_file_is_found_and_not_converted(ckpt, tmp_path, name):
    size = (ARRAYS / name).stat().st_size
    for kept in (60, size // 2, size - 1):
        path = cut_copy(ARRAYS / name, tmp_path, kept)
        assert "truncated" in rules_found(ckpt, path)
        assert_refused(ckpt("convert", path, tmp_path / "out.pt"), path, "cut short")
    assert not (tmp_path / "out.pt").exists()


@pytest.mark.parametrize("name", ["stored.npz", "deflated.npz", "train_state.msgpack"])
def test_salvage_keeps_whole_arrays_and_every_format_keeps_the_record(ckpt, tmp_path, name):
    path = cut_copy(ARRAYS / name, tmp_path, (ARRAYS / name).stat().st_size // 3)
    saved = tmp_path / name
    assert ckpt("repair", path, "-o", saved).returncode == 1

    kept = set(comparable(inspect_json(ckpt, saved, "--hash")["tensors"], FIELDS))
    assert set() < kept < set(comparable(catalog.listing(name, ARRAYS)["tensors"], FIELDS))
    assert "salvaged" in rules_found(ckpt, saved)
    for suffix in (".pt", ".safetensors", ".npz", ".msgpack"):
        ckpt.succeed("convert", saved, tmp_path / f"out{suffix}")
        assert "salvaged" in rules_found(ckpt, tmp_path / f"out{suffix}")


def test_npy_refuses_a_salvaged_array(ckpt, tmp_path):
    with zipfile.ZipFile(ARRAYS / "stored.npz") as archive:
        second = archive.infolist()[1].header_offset
    path = cut_copy(ARRAYS / "stored.npz", tmp_path, second)
    assert ckpt("repair", path, "-o", tmp_path / "one.npz").returncode == 1
    assert_refused(ckpt("convert", tmp_path / "one.npz", tmp_path / "one.npy"), "salvaged")


def test_an_archive_that_lost_only_its_directory_is_mended_whole(ckpt, tmp_path):
    path = cut_copy(ARRAYS / "stored.npz", tmp_path, -200)
    ckpt.succeed("repair", path)
    found = inspect_json(ckpt, path, "--hash")["tensors"]
    wanted = catalog.listing("stored.npz", ARRAYS)["tensors"]
    assert comparable(found, FIELDS) == comparable(wanted, FIELDS)


def test_a_flipped_bit_in_an_archive_is_found_and_gets_no_fresh_checksum(ckpt, tmp_path):
    path = tmp_path / "flipped.npz"
    shutil.copyfile(ARRAYS / "stored.npz", path)
    flip_bit(path, "complex128.npy")
    assert rules_found(ckpt, path) == {"checksum"}
    assert_refused(ckpt("convert", path, tmp_path / "out.msgpack"), "complex128", "checksum")


def test_latest_passes_over_a_cut_flax_save(ckpt, tmp_path):
    (tmp_path / "checkpoint_3").write_bytes(TRAIN_STATE.read_bytes())
    (tmp_path / "checkpoint_4").write_bytes(TRAIN_STATE.read_bytes()[:-9])
    assert ckpt.succeed("latest", tmp_path) == f"{tmp_path / 'checkpoint_3'}\n"


def test_msgpack_that_nests_without_end(ckpt, tmp_path):
    (tmp_path / "deep").write_bytes(b"\x81\xa1a" * 100_000)
    assert_refused(ckpt("inspect", tmp_path / "deep"), "nest")


@pytest.mark.parametrize("name", ["not_numbers.npz", "scalar.npy", "values.msgpack"])
def test_damage_anywhere_gets_an_answer_and_no_crash(ckpt, tmp_path, name):
    content = (ARRAYS / name).read_bytes()
    for at in range(0, len(content), len(content) // 40):
        damaged = content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :]
        (tmp_path / name).write_bytes(damaged)
        assert ckpt("check", tmp_path / name).returncode in (0, 1)
