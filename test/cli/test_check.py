"""`ckpt check`: its verdicts, its report, its options and the project file."""

import json
import random
import re
import shutil
import subprocess

import pytest

from checking import check, check_all, finding, rules
from fixtures import catalog, damage
from support import assert_refused, snapshot


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("complete_run", "resumes-exactly"),
        ("scheduler_not_saved", "resumes-approximately"),
        ("lightning_mid_epoch", "resumes-approximately"),
        ("optimizer_emptied", "resumes-approximately"),
        ("optimizer_not_saved", "weights-only"),
        ("layers_safetensors", "weights-only"),
        ("bare_tensor", "no-weights"),
        ("nan_weight", "will-not-resume"),
        ("failed_save", "will-not-load"),
        ("calls_os", "unsafe"),
    ],
)
def test_verdict(ckpt, name, verdict):
    report = check(ckpt, catalog.find(name))
    assert report["verdict"] == verdict
    assert bool(report["reasons"]) == (verdict == "resumes-approximately")


@pytest.mark.parametrize("name", ["layers_zip", "layers_old_zip"])
def test_each_of_200_flipped_bits_is_traced_to_its_tensor(ckpt, tmp_path, name):
    chance, extents, flips = random.Random(0), damage.extents(name), {}
    for number in range(200):
        index = chance.randrange(len(extents))
        tensor, extent = extents[index]
        bit = chance.randrange(8 * len(extent))
        flips[damage.write_flipped(name, index, bit, tmp_path / f"{number}.pt")] = tensor["path"]

    reports = check_all(ckpt, flips)

    assert [finding(report, "checksum")["path"] for report in reports] == list(flips.values())


def test_like_findings_are_folded(ckpt):
    assert finding(check(ckpt, catalog.find("inf_moments")), "non-finite")["count"] == 3


def test_a_pointer_gives_the_size_to_expect(ckpt, tmp_path):
    (tmp_path / "model.bin").write_text(damage.LFS_POINTER)
    message = finding(check(ckpt, tmp_path / "model.bin"), "lfs-pointer")["message"]
    assert re.search(r"12,?345|12\.3 kB", message) and damage.LFS_HASH[:12] in message


def test_text_names_the_rule_the_place_and_the_verdict(ckpt):
    result = ckpt("check", catalog.find("nan_weight"))
    assert (result.returncode, result.stderr) == (1, "")
    for words in ("non-finite", "model/2.weight", "NaN", "will not resume"):
        assert words in result.stdout


def test_text_is_safe_for_a_terminal(ckpt):
    text = ckpt("check", catalog.FILES, catalog.FAULTY).stdout
    assert "odd_keys" in text and all(line.isprintable() for line in text.split("\n"))


def test_it_says_when_the_loader_is_at_fault(ckpt):
    report = check(ckpt, catalog.find("mmengine_two_adams"), "--for", "mmengine,torch-1.12.0")
    assert "loader" in finding(report, "step-device")["message"]


@pytest.mark.parametrize(
    ("name", "rule", "flags"),
    [
        ("two_gpus", "device-tag", []),
        ("compiled_prefix", "wrapper-prefix", []),
        ("timm", "weights-only", []),
        ("mmengine_two_adams", "step-device", ["--for", "mmengine,torch-1.12.0"]),
        ("lightning", "framework", ["--for", "mmengine"]),
        ("python2", "device-tag", ["--for", "cpu"]),
    ],
)
def test_the_suggested_command_mends_the_finding(ckpt, tmp_path, name, rule, flags):
    """The file's name needs quoting."""
    path = shutil.copyfile(catalog.find(name), tmp_path / "it's $HOME.pt")
    command = finding(check(ckpt, path, *flags), rule)["fix"]
    script = f'ckpt() {{ "$0" "$@" --json; }}; {command}'

    outcome = json.loads(subprocess.check_output(["bash", "-c", script, ckpt.path], cwd=tmp_path))

    assert rule not in rules(check(ckpt, tmp_path / outcome["output"], *flags))


def test_a_warning_fails_only_when_strict_and_a_note_never(ckpt):
    warned, noted = catalog.find("scaler_collapsed"), catalog.find("scaler_disabled")
    assert ckpt("check", warned).returncode == 0
    assert ckpt("check", warned, "--strict").returncode == 1
    assert ckpt("check", noted, "--strict").returncode == 0


def test_a_folder_is_searched_and_left_as_it_was(ckpt, tmp_path):
    (tmp_path / "old").mkdir()
    for name in ("b.pt", "old/a.ckpt", "no_extension", "b.pt.bak", ".hidden.pt"):
        shutil.copyfile(catalog.find("complete_run"), tmp_path / name)
    (tmp_path / "log.txt").write_text("loss 0.1\n")
    before = snapshot(tmp_path)

    found = [report["path"] for report in check_all(ckpt, ["."], cwd=tmp_path)]

    assert found == ["./b.pt", "./no_extension", "./old/a.ckpt"]
    assert snapshot(tmp_path) == before


def test_an_empty_folder_does_not_pass(ckpt, tmp_path):
    assert ckpt("check", tmp_path).returncode != 0


def test_an_unreadable_path_is_exit_2_and_the_others_are_still_checked(ckpt, tmp_path):
    result = ckpt("check", tmp_path / "absent.pt", catalog.find("nan_weight"), "--json")
    assert result.returncode == 2 and "absent.pt" in result.stderr
    assert [rules(report) for report in json.loads(result.stdout)["files"]] == [{"non-finite"}]


@pytest.mark.parametrize(
    "flags",
    [
        ["--for", "torch-0.4"],
        ["--for", "tensorflow"],
        ["--for", "torch-2.1,torch-2.6"],
        ["--for", "cpu,"],
        ["--ignore", "no-such-rule"],
    ],
)
def test_a_bad_option_is_refused(ckpt, flags):
    assert_refused(ckpt("check", catalog.find("complete_run"), *flags))


def test_ignoring_a_rule_leaves_the_others(ckpt):
    path = catalog.find("list_on_two_devices")
    assert rules(check(ckpt, path, "--ignore", "device-tag")) == {"mixed-devices"}
    assert not rules(check(ckpt, path, "--ignore", "device-tag", "--ignore", "mixed-devices"))


def test_an_ignored_error_does_not_make_a_cut_file_resumable(ckpt, tmp_path):
    path = damage.write_cut("layers_zip", 200, tmp_path)
    assert check(ckpt, path, "--ignore", "truncated")["verdict"] == "will-not-load"


def test_the_project_file_is_found_above_the_working_folder(ckpt, tmp_path):
    settings = {"ignore": ["device-tag"], "allow_globals": ["argparse.Namespace"]}
    (tmp_path / ".ckpt.json").write_text(json.dumps(settings))
    (tmp_path / "a/b").mkdir(parents=True)
    paths = [catalog.find(name) for name in ("two_gpus", "timm", "list_on_two_devices")]

    reports = check_all(ckpt, paths, "--strict", cwd=tmp_path / "a/b")

    assert [rules(report) for report in reports] == [set(), set(), {"mixed-devices"}]
    assert not rules(check(ckpt, paths[2], "--ignore", "mixed-devices", cwd=tmp_path))


def test_a_project_file_that_came_with_the_checkpoint_is_not_trusted(ckpt, tmp_path):
    (tmp_path / "download").mkdir()
    (tmp_path / "download/.ckpt.json").write_text('{"ignore": ["dangerous-call"]}')
    shutil.copy(catalog.find("calls_os"), tmp_path / "download")
    assert check(ckpt, "download", cwd=tmp_path)["verdict"] == "unsafe"


@pytest.mark.parametrize(
    "text", ["", "[]", '{"ignore": "empty"}', '{"ignored": []}', '{"ignore": ["no-such-rule"]}']
)
def test_a_bad_project_file_is_refused(ckpt, tmp_path, text):
    (tmp_path / ".ckpt.json").write_text(text)
    assert_refused(ckpt("check", catalog.find("complete_run"), cwd=tmp_path), ".ckpt.json")
