"""`ckpt check` finds the calls that loading would make, wherever they hide, and masks secrets."""

import pickle
import zipfile

import pytest

from checking import check, finding, rules
from fixtures import catalog

TOKEN = "hf_" + "Qx7" * 12


@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("calls_os", "getcwd"),
        ("calls_eval", "eval"),
        ("calls_through_getattr", "__import__"),
        ("fetches_globals", "__globals__"),
        ("calls_in_key", "getcwd"),
        ("calls_in_nested_pickle", "getcwd"),
        ("calls_in_nested_storage", "getcwd"),
        ("calls_before_a_nested_storage", "_load_from_bytes"),
        ("calls_in_computed_bytes", "_load_from_bytes"),
        ("calls_a_method_of_a_path", "cwd"),
        ("calls_in_further_member", "getcwd"),
        ("calls_in_legacy_header", "getcwd"),
        ("calls_before_a_broken_opcode", "getcwd"),
    ],
)
def test_a_dangerous_call_is_named(ckpt, name, named):
    result = ckpt("check", catalog.find(name))
    assert named in result.stdout
    assert check(ckpt, catalog.find(name))["verdict"] == "unsafe"


def test_a_cut_file_is_still_searched(ckpt, tmp_path):
    content = catalog.find("calls_os").read_bytes()
    for size in (content.index(b"getcwd") + 16, len(content) - 30):
        (tmp_path / "cut.pt").write_bytes(content[:size])
        assert check(ckpt, tmp_path / "cut.pt")["verdict"] == "unsafe", size


def test_members_that_differ_only_in_case_are_refused(ckpt, tmp_path):
    """PyTorch looks members up without regard to case, so it may load either."""
    with zipfile.ZipFile(tmp_path / "twins.pt", "w") as archive:
        archive.writestr("a/DATA.PKL", b"cos\ngetcwd\n)R.")
        archive.writestr("a/data.pkl", pickle.dumps({"epoch": 1}, 2))
        archive.writestr("a/version", "3\n")
    assert rules(check(ckpt, tmp_path / "twins.pt"), "error")


def test_nothing_is_run(ckpt, tmp_path):
    assert check(ckpt, catalog.find("side_effect"), cwd=tmp_path)["verdict"] == "unsafe"
    assert not list(tmp_path.iterdir())


def test_allowing_one_global_allows_no_other(ckpt):
    flags = "--allow-global", "builtins.print"
    assert not rules(check(ckpt, catalog.find("calls_print"), *flags))
    assert "dangerous-call" in rules(check(ckpt, catalog.find("calls_eval"), *flags))


def pickled(folder, values):
    (folder / "config.pkl").write_bytes(pickle.dumps(values, 2))
    return folder / "config.pkl"


@pytest.mark.parametrize(
    ("values", "rule", "hidden"),
    [
        ({"command": f"train --token {TOKEN} --fast"}, "secret", TOKEN[6:-4]),
        ({TOKEN: 1}, "secret", TOKEN[6:-4]),
        ({"db_password": "correct-horse"}, "secret", "correct-horse"),
        ({"url": "https://bob:hunter22@example.invalid/runs"}, "secret", "hunter22"),
        ({"data": "/home/alice/images"}, "home-path", "alice"),
        ({"data": "C:\\Users\\alice\\images"}, "home-path", "alice"),
        ({"/Users/alice/best.ckpt": TOKEN}, "secret", "alice"),
    ],
)
def test_private_text_is_reported_but_never_shown(ckpt, tmp_path, values, rule, hidden):
    path = pickled(tmp_path, values)
    assert finding(check(ckpt, path), rule)
    for flags in ([], ["--json"]):
        result = ckpt("check", path, *flags)
        assert hidden not in result.stdout + result.stderr


def test_words_of_a_vocabulary_and_hashes_are_no_secrets(ckpt, tmp_path):
    values = {
        "eos_token": "[end_of_text]",
        "hub_token": "<HUB_TOKEN>",
        "commit": "3f786850e387550fdab836ed7e6dc881de23001b",
        "task": "task-" + "a" * 40,
        "folder": "/data/home_videos",
    }
    report = check(ckpt, pickled(tmp_path, values))
    assert not rules(report, "error", "warning", "note") & {"secret", "home-path"}
