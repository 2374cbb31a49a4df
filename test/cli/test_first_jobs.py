"""What a new user's first jobs print is true, short, and names a next step that works."""

import re
import shlex
import shutil
import subprocess
from argparse import Namespace

import pytest

from checking import check, finding, rules
from fixtures import catalog
from folders import copy_folder
from handmade import Tensor, load, save, training_state
from support import assert_refused

WEIGHTS = {"fc.weight": Tensor([1.0, 2.0])}


def test_a_list_of_losses_is_not_taken_for_a_pickle(ckpt, tmp_path):
    # In a pickle, "c" opens the name of a function, which takes two lines.
    late = {name: Tensor([3.0] * 500) for name in ("a.weight", "b.weight", "c.weight")}
    path = save(tmp_path / "cut.pt", {"model": WEIGHTS, "current_model_state": late})
    path.write_bytes(path.read_bytes()[:-5500])
    ckpt("repair", path, "-o", tmp_path / "saved.pt")
    assert rules(check(ckpt, tmp_path / "saved.pt")) == {"salvaged"}


@pytest.mark.parametrize(
    ("rule", "piece", "masked"),
    [
        ("secret", f"hf_{'a' * 34} ", "hf_*** "),
        ("secret", "ftp://me:word@host ", "ftp://me:***@host "),
        ("secret", f"ftp://ghp_{'a' * 36}:word@host ", "ftp://ghp_***:***@host "),
        ("home-path", "/home/ada/runs ", "/home/***/runs "),
    ],
)
def test_a_text_full_of_secrets_is_masked_in_one_pass(ckpt, tmp_path, rule, piece, masked):
    count = 200_000  # searching the rest anew after each would outlast the command's time limit
    path = save(tmp_path / "log.pt", {"model": WEIGHTS, "log": piece * count})
    ckpt.succeed("repair", path, "--fix", rule, "-o", tmp_path / "public.pt")
    assert load(tmp_path / "public.pt")["log"] == masked * count


def test_a_trainers_save_from_a_gpu_resumes_on_a_cpu(ckpt, tmp_path):
    """transformers passes map_location for optimizer.pt, and not for scheduler.pt."""
    folder = copy_folder("trainer", tmp_path, "checkpoint-4")
    ckpt.succeed("redevice", folder / "optimizer.pt", "--to", "cuda:3")
    assert "device-tag" not in rules(check(ckpt, folder, "--for", "cpu"))
    assert ckpt.succeed("latest", tmp_path, "--for", "cpu") == f"{folder}\n"

    rate = Tensor([0.5], shape=(), device="cuda:3")
    save(folder / "scheduler.pt", {"last_epoch": 4, "base_lrs": [rate]})
    found = finding(check(ckpt, folder, "--for", "cpu"), "device-tag")
    assert found["severity"] == "error"
    ckpt.succeed(*shlex.split(found["fix"])[1:])  # which must leave a folder to resume from
    assert "device-tag" not in rules(check(ckpt, folder, "--for", "cpu"))


def test_a_cut_file_is_offered_only_the_command_that_takes_it(ckpt, tmp_path):
    path = save(tmp_path / "cut.pt", {"model": {"fc.weight": Tensor([1.0], device="cuda:1")}})
    path.write_bytes(path.read_bytes()[:-30])
    assert_refused(ckpt("inspect", path), "`ckpt check` says what can be salvaged")
    text = ckpt("check", path).stdout
    assert "device-tag" in text and re.findall("fix: (.*)", text) == [f"ckpt repair {path}"]
    fixes = {each["rule"]: each["fix"] for each in check(ckpt, path)["findings"]}
    assert fixes["truncated"] == f"ckpt repair {path}" and fixes["device-tag"] is None


def test_a_finding_about_the_whole_folder_has_advice(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    (folder / "config.json").write_text((folder / "config.json").read_text(), "utf-8-sig")
    assert "Save that file again as UTF-8" in ckpt("check", folder).stdout


def test_the_fixes_of_one_migration_are_one_command(ckpt, tmp_path):
    weights = {"fc.weight": Tensor([1.0, 2.0], device="cuda:1")}
    path = save(tmp_path / "last.pt", training_state(weights, args=Namespace(lr=1)))
    report = check(ckpt, path, "--for", "torch-2.6,cpu")
    assert finding(report, "device-tag")["fix"] == finding(report, "weights-only")["fix"]


def layered(device="cpu"):
    names = [f"{layer}.{part}" for layer in ("stem", "body", "neck", "head") for part in "wb"]
    return {name: Tensor([1.0, 2.0], device=device) for name in names}


def test_one_change_to_many_tensors_is_a_line_for_each_part(ckpt, tmp_path):
    content = {
        "model": layered("cuda:1"),
        "ema": layered("cuda:1"),
        "best": layered("mps")["stem.w"],
    }
    words = "redevice", save(tmp_path / "last.pt", content), "--to", "cpu", "--dry-run"
    assert [line.split() for line in ckpt.succeed(*words).splitlines()[:-1]] == [
        ["model/*", "cuda:1", "->", "cpu", "x8"],
        ["ema/*", "cuda:1", "->", "cpu", "x8"],
        ["best", "mps", "->", "cpu"],
    ]
    assert ckpt.succeed(*words, "--all").count("-> cpu") == 17


def test_what_is_removed_is_named_however_much_it_is(ckpt, tmp_path):
    path = save(tmp_path / "last.pt", {"model": layered(), "epoch": 1})
    text = ckpt.succeed("edit", path, "--drop", "model/*", "-o", tmp_path / "out.pt")
    assert all(name in text for name in layered())


def test_what_only_leaves_behind_is_one_line(ckpt, tmp_path):
    words = "convert", save(tmp_path / "last.pt", training_state(WEIGHTS)), tmp_path / "out.pt"
    lines = ckpt.succeed(*words, "--only", "weights").splitlines()
    assert lines[0] == "dropped: optimizer, scheduler, epoch" and len(lines) == 3


def test_a_runs_shared_findings_are_given_once(ckpt, tmp_path):
    for name, device in zip("abcd", ("cuda:1", "cuda:1", "cuda:2", "cuda:2"), strict=True):
        save(tmp_path / f"{name}.pt", layered(device))
    result = ckpt("check", tmp_path, "--strict")
    assert re.findall(r"tagged cuda:\d|same findings", result.stdout) == [
        "tagged cuda:1",
        "same findings",
        "tagged cuda:2",
        "same findings",
    ]
    assert result.returncode == 1 and "4 failed; --strict fails on warnings" in result.stdout


def test_one_prefix_on_many_names_is_one_line(ckpt, tmp_path):
    path = save(tmp_path / "last.pt", {"nets": [layered()], "epoch": 1})
    for rename, line in (("=module", "* -> module.*"), ("module=net", "module.* -> net.*")):
        assert ckpt.succeed("edit", path, "--rename", rename).splitlines()[:-1] == [
            f"nets/0  {line}  x8"
        ]
    assert "net.head.w -> net.top.w" in ckpt.succeed("edit", path, "--rename", "net.head=net.top")


@pytest.mark.parametrize(
    ("settings", "left"),
    [
        ({"betas": (0.9, 0.999), "eps": 1e-8, "amsgrad": False}, {}),
        ({"alpha": 0.99, "centered": False, "foreach": None}, {}),
        ({"betas": (0.9, 0.999), "eps": 1e-8, "foreach": None}, {"exp_avg": Tensor([1.0, 2.0])}),
    ],
    ids=["Adam", "RMSprop", "RAdam"],
)
def test_a_step_whose_moments_were_lost_does_not_resume(ckpt, tmp_path, settings, left):
    """PyTorch fills only an empty entry, and raises KeyError at the first step with any other."""
    group = {"lr": 0.1, "weight_decay": 0, "params": [0], **settings}
    optimizer = {"state": {0: {"step": 3, **left}}, "param_groups": [group]}
    report = check(ckpt, save(tmp_path / "last.pt", {"model": WEIGHTS, "optimizer": optimizer}))
    assert report["verdict"] == "will-not-resume" and rules(report, "error") == {"optimizer-state"}


def test_repair_says_when_nothing_can_be_salvaged(ckpt, tmp_path):
    path = save(tmp_path / "cut.pt", training_state(WEIGHTS))
    path.write_bytes(path.read_bytes()[:100])
    assert_refused(ckpt("repair", path), "too little of it is left to salvage")


@pytest.mark.parametrize("view", [["inspect"], ["inspect", "--stats"], ["diff", "last.pt"]])
@pytest.mark.parametrize(
    ("typed", "meant"),
    [("wieght", "weight"), ("fc.wieght", "fc.weight"), ("*.wieght", "weight"), ("modle/", "model")],
)
def test_a_mistyped_filter_gets_one_that_matches(ckpt, tmp_path, view, typed, meant):
    save(tmp_path / "last.pt", {"model": WEIGHTS})
    refused = ckpt(*view, "last.pt", "--filter", typed, cwd=tmp_path)
    assert_refused(refused, f"did you mean '{meant}'?")
    assert ckpt(*view, "last.pt", "--filter", meant, cwd=tmp_path).returncode == 0


def test_a_filter_that_is_spelt_right_gets_no_other(ckpt, tmp_path):
    path = save(tmp_path / "last.pt", {"model": WEIGHTS, "epoch": 1, "epochs": 2})
    refused = ckpt("inspect", path, "--stats", "--filter", "epoch")
    assert_refused(refused, "no tensor matches")
    assert "did you mean" not in refused.stderr


def test_checksums_in_only_some_of_a_folders_files_are_called_so(ckpt, tmp_path):
    """The optimizer is a ZIP, which has them, and the weights are safetensors, which has not."""
    folder = copy_folder("trainer", tmp_path)
    assert "checksums for only some of its data" in ckpt.succeed("inspect", folder)
    assert "checksums for only some of its data" in ckpt.succeed("check", folder)
    assert '"checksums": false' in ckpt.succeed("inspect", folder, "--json")
    assert "with checksums" in ckpt.succeed("inspect", folder / "optimizer.pt")


def follow_fixes(ckpt, folder, *flags):
    """Runs the first fix in a shell until none is left, and gives the rules that it mended."""
    mended = []
    while fixes := [f for f in check(ckpt, folder, *flags)["findings"] if f["fix"]]:
        rule, fix = fixes[0]["rule"], fixes[0]["fix"]
        assert rule not in mended and "OUT" not in fix, fix
        script = f'ckpt() {{ {shlex.quote(str(ckpt.path))} "$@"; }}; {fix}'
        subprocess.run(["bash", "-ec", script], check=True, capture_output=True)
        mended.append(rule)
    return mended


@pytest.mark.parametrize(
    ("flags", "mended"),
    [
        ([], ["numpy-version"]),
        (["--for", "torch-1.8,cpu"], ["numpy-version", "capturable"]),
        (["--for", "torch-2.1,cpu"], ["capturable", "numpy-version"]),
    ],
)
@pytest.mark.parametrize("ranks", [1, 12])
def test_fixes_leave_a_trainers_folder_to_resume_from(ckpt, tmp_path, flags, mended, ranks):
    folder = copy_folder("trainer", tmp_path, "it's checkpoint_3")
    if ranks > 1:
        for rank in range(ranks):
            shutil.copy(folder / "rng_state.pth", folder / f"rng_state_{rank}.pth")
        (folder / "rng_state.pth").unlink()
    names = {path.name for path in folder.iterdir()}
    assert sorted(follow_fixes(ckpt, folder, *flags)) == sorted(mended)
    assert {path.name for path in folder.iterdir() if path.suffix != ".bak"} == names
    assert check(ckpt, folder, *flags)["verdict"] == "resumes-exactly"


def test_a_fix_keeps_the_objects_that_the_trainer_allows(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    shutil.copy(catalog.find("windows_path"), folder / "training_args.bin")
    assert follow_fixes(ckpt, folder, "--for", "torch-2.13") == ["path-class"]
    assert b"pathlib" in (folder / "training_args.bin").read_bytes()


def test_a_lossy_fix_names_the_file_in_the_folder(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    save(folder / "training_args.bin", {"hub_token": f"hf_{'a' * 34}"})
    fix = finding(check(ckpt, folder), "secret")["fix"]
    assert fix == f"ckpt repair --fix secret {folder}/training_args.bin -o OUT"


def test_a_fix_that_makes_one_file_of_a_folder_says_so(ckpt, tmp_path):
    folder = copy_folder("zero3", tmp_path)
    assert "OUT will be one file" in ckpt("check", folder, "--for", "torch-1.8").stdout
