"""The man page as mandoc shows it, and the completions in real shells, held against --help."""

import re
import shlex
import subprocess

import pytest

from shells import Shell
from support import assert_refused


@pytest.fixture(scope="module")
def helps(ckpt):
    commands = re.findall(r"^  ([a-z]+) ", ckpt.succeed("--help"), re.MULTILINE)
    assert {"inspect", "train", "eval"} <= set(commands)
    return {name: ckpt.succeed("help", name) for name in commands}


def options_in(text):
    return re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.MULTILINE)


def mandoc(page, *flags):
    return subprocess.run(["mandoc", *flags], input=page, capture_output=True, text=True).stdout


def test_the_man_page_is_well_formed(ckpt):
    complaints = mandoc(ckpt.succeed("--generate", "man"), "-Tlint", "-Wwarning").splitlines()
    # It has no date, so that every build of a release gives the same bytes.
    assert [line for line in complaints if "missing date" not in line] == []


def test_the_man_page_says_all_that_each_help_does(ckpt, helps):
    shown = re.sub(".\b", "", mandoc(ckpt.succeed("--generate", "man"), "-Tascii", "-Owidth=999"))
    parts = re.split(r"^   ckpt ([a-z]+) ", shown, flags=re.MULTILINE)
    sections = dict(zip(parts[1::2], parts[2::2]))
    assert sections.keys() == helps.keys()
    for name, text in helps.items():
        section = " ".join(sections[name].split())
        for line in text.splitlines()[1:]:
            line = re.sub(r"^(  (?:-\w, )?--\S+)(.*) \(also (--\S+)\)$", r"\1, \3\2", line)
            assert " ".join(line.split()) in section


@pytest.fixture(scope="module", params=["bash", "zsh"])
def shell(request, ckpt, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "saves").mkdir()
    (folder / "sample one.pt").touch()
    load = f"source <({shlex.quote(str(ckpt.path))} --generate {request.param})"
    with Shell(request.param, folder, after=load) as started:
        yield started


def test_every_command_and_option_is_completed(shell, helps):
    for name, text in helps.items():
        assert shell.complete(f"ckpt {name[:-1]}") == f"ckpt {name} "
        options = [*options_in(text), "--help"]
        assert "--json" in options
        for option in options:
            if not any(other != option and other.startswith(option) for other in options):
                line = f"ckpt {name} {option}"
                assert shell.complete(line) in (f"{line} ", f"{line}=")


@pytest.mark.parametrize(
    ("typed", "added"),
    [
        ("--vers", "ion "),
        ("--generate z", "sh "),
        ("help conv", "ert "),
        ("inspect sam", r"ple\ one.pt "),
        ("inspect --json sam", r"ple\ one.pt "),
        ("inspect --value sam", ""),
        ("inspect --stric", ""),
        ("latest sa", "ves/"),
        ("rules step-dev", "ice "),
        ("check --ignore step-dev", "ice "),
        ("check --ignore=step-dev", "ice "),
        ("check --ignore device-tag --ignore step-dev", "ice "),
        ("check --for torch-2.6,cp", "u "),
        ("check --for to", "rch-"),
        ("migrate --for li", "ghtning "),
        ("convert a b --only e", "ma "),
        ("convert a b --dtype bf", "loat16 "),
        ("edit a --drop-role opt", "imizer "),
        ("edit a -o sam", r"ple\ one.pt "),
        ("train a --out sa", "ves/"),
        ("train a --resume sam", r"ple\ one.pt "),
        ("train a --resume --js", "on "),
        ("train a --precision b", "f16 "),
        ("eval --weights r", "aw "),
    ],
)
def test_values_are_completed_by_their_kind(shell, typed, added):
    assert shell.complete(f"ckpt {typed}") == f"ckpt {typed}{added}"


@pytest.mark.parametrize("words", [[], ["fish"], ["man", "bash"]])
def test_other_kinds_are_refused(ckpt, words):
    assert_refused(ckpt("--generate", *words), "man", "bash", "zsh")
