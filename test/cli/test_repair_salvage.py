"""`ckpt repair` brings back every whole tensor of a cut or damaged file, and hides no loss."""

import json
import shutil

import pytest

from checking import check, check_all, rules
from fixtures import catalog, damage
from support import assert_refused, comparable, inspect_json, snapshot

NAME = "layers_zip"
ALL_TENSORS = [tensor for tensor, _ in damage.extents(NAME)]


def assert_holds(ckpt, path, tensors):
    assert comparable(inspect_json(ckpt, path, "--hash")["tensors"]) == comparable(tensors)


def assert_salvages(ckpt, path, whole, lost):
    out = path.with_name("salvaged-" + path.name)
    result = ckpt("repair", path, "-o", out, "--json")
    assert result.returncode == bool(lost), path.name + result.stdout + result.stderr
    assert_holds(ckpt, out, whole)
    named = {change["path"] for change in json.loads(result.stdout)["changes"] if change["lossy"]}
    assert named >= {"/".join(map(str, tensor["path"])) for tensor in lost}
    return out


@pytest.mark.parametrize("name", damage.CUTTABLE)
def test_every_whole_tensor_comes_back_and_the_rest_are_named(ckpt, tmp_path, name):
    incomplete = tmp_path / "incomplete"
    incomplete.mkdir()
    for size in damage.cut_sizes(name):
        whole, lost = damage.split_at(name, size)
        out = assert_salvages(ckpt, damage.write_cut(name, size, tmp_path), whole, lost)
        if lost:
            out.rename(incomplete / out.name)

    for report in check_all(ckpt, sorted(incomplete.iterdir())):
        assert "salvaged" in rules(report, "error"), report
    latest = ckpt("latest", incomplete)
    assert (latest.returncode, latest.stdout) == (1, "")


def damaged_copy(folder, index, name="damaged.pt"):
    return damage.write_flipped(NAME, index, 0, folder / name)


def half_cut(folder):
    return damage.write_cut(NAME, damage.extents(NAME)[8][1].start + 5, folder)


def test_a_tail_of_zeros_is_not_taken_for_data(ckpt, tmp_path):
    """A crash can leave a file at its full length with the last blocks unwritten."""
    path = half_cut(tmp_path)
    whole, lost = damage.split_at(NAME, path.stat().st_size)
    path.write_bytes(path.read_bytes().ljust(catalog.find(NAME).stat().st_size, b"\0"))
    assert_salvages(ckpt, path, whole, lost)


def test_a_damaged_tensor_is_left_out_rather_than_given_a_new_checksum(ckpt, tmp_path):
    whole = ALL_TENSORS[:2] + ALL_TENSORS[3:]
    assert_salvages(ckpt, damaged_copy(tmp_path, 2), whole, [ALL_TENSORS[2]])


def test_losing_tensors_needs_an_output(ckpt, tmp_path):
    path = half_cut(tmp_path)
    before = snapshot(tmp_path)
    assert_refused(ckpt("repair", path), "-o")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("name", damage.CUTTABLE)
@pytest.mark.parametrize("inside", ["structure", "first tensor"])
def test_an_early_cut_leaves_nothing_to_write(ckpt, tmp_path, name, inside):
    first_end = min(extent.stop for _, extent in damage.extents(name))
    path = damage.write_cut(name, 200 if inside == "structure" else first_end - 1, tmp_path)
    assert_refused(ckpt("repair", path, "-o", tmp_path / "out"), path.name)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", damage.CUTTABLE)
def test_a_salvaged_file_is_not_mended_by_repairing_or_rewriting_it(ckpt, tmp_path, name):
    size = damage.cut_sizes(name)[10]
    out = assert_salvages(
        ckpt, damage.write_cut(name, size, tmp_path), *damage.split_at(name, size)
    )
    before = snapshot(tmp_path)

    assert ckpt("repair", out).returncode == 1
    assert snapshot(tmp_path) == before
    copy = out.with_name("copy" + out.suffix)
    ckpt.succeed("redevice", out, "--to", "cpu", "-o", copy)
    assert rules(check(ckpt, copy), "error") == {"salvaged"}


@pytest.mark.parametrize("harm", [half_cut, lambda folder: damaged_copy(folder, 9)])
def test_another_copy_supplies_what_is_lost(ckpt, tmp_path, harm):
    """The other copy is damaged too, in another place."""
    donor, out = damaged_copy(tmp_path, 0, "donor.pt"), tmp_path / "out.pt"
    ckpt.succeed("repair", harm(tmp_path), "--from", donor, "-o", out)
    assert_holds(ckpt, out, ALL_TENSORS)
    assert not rules(check(ckpt, out), "error")


def test_damage_in_both_copies_is_not_restored(ckpt, tmp_path):
    path, out = damaged_copy(tmp_path, 0), tmp_path / "out.pt"
    donor = shutil.copyfile(path, tmp_path / "donor.pt")
    assert ckpt("repair", path, "--from", donor, "-o", out).returncode == 1
    assert_holds(ckpt, out, ALL_TENSORS[1:])


@pytest.mark.parametrize("harm", [half_cut, lambda folder: damaged_copy(folder, 9)])
def test_a_different_save_of_the_same_model_is_no_donor(ckpt, tmp_path, harm):
    out = tmp_path / "out.pt"
    result = ckpt("repair", harm(tmp_path), "--from", catalog.find("layers_old_zip"), "-o", out)
    assert result.returncode != 0
    assert not out.exists() or rules(check(ckpt, out), "error")


def test_a_donor_that_nothing_identifies_is_never_written_in_place(ckpt, tmp_path):
    """Two saves of a fine-tune agree in every frozen tensor, and safetensors has no checksum."""
    whole = catalog.find("layers_safetensors").read_bytes()
    (tmp_path / "cut.safetensors").write_bytes(whole[:-1])
    (tmp_path / "other.safetensors").write_bytes(whole[:-4] + bytes(4))
    before = snapshot(tmp_path)
    result = ckpt("repair", "cut.safetensors", "--from", "other.safetensors", cwd=tmp_path)
    assert_refused(result, "-o")
    assert snapshot(tmp_path) == before
