"""What reaches the user's terminal: help, colour, and text that comes from a file."""

import contextlib
import json
import os
import pickle
import pty
import subprocess

import pytest

from fixtures import catalog
from support import FAULTY, assert_refused

ESCAPE = "\x1b"
ODD_KEYS = catalog.FILES / "odd_keys-2.6.pt"
COLOUR_TERMINAL = {
    **{name: value for name, value in os.environ.items() if name != "NO_COLOR"},
    "TERM": "xterm-256color",
}


def on_terminal(ckpt, *args, **variables):
    controller, terminal = pty.openpty()
    environment = {**COLOUR_TERMINAL, **variables}
    with subprocess.Popen([ckpt.path, *args], stdout=terminal, env=environment) as process:
        os.close(terminal)
        output = b""
        with contextlib.suppress(OSError):  # how Linux reports the end of a terminal's output
            while piece := os.read(controller, 4096):
                output += piece
    os.close(controller)
    assert process.returncode == 0
    return output.decode()


def assert_safe_to_print(text):
    """Invalid UTF-8 arrives as surrogates, which are not printable either."""
    assert text.replace("\n", "").isprintable(), ascii(text)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ([], ["inspect", "migrate", "redevice", "train"]),
        (["inspect"], ["--tree", "--all", "--filter", "--value", "--stats", "--hash", "--json"]),
        (["migrate"], ["--steps-to-cpu", "-o", "--force", "--dry-run", "--json"]),
        (["redevice"], ["--to", "--map", "-o", "--force", "--dry-run", "--json"]),
    ],
)
def test_help_names_everything(ckpt, command, words):
    text = ckpt.succeed(*command, "--help")
    assert [word for word in words if word not in text] == []


def test_colour_only_on_a_terminal_that_wants_it(ckpt):
    command = ("inspect", catalog.FILES / FAULTY)
    assert ESCAPE in on_terminal(ckpt, *command)
    assert ESCAPE in on_terminal(ckpt, *command, NO_COLOR="")
    assert ESCAPE not in on_terminal(ckpt, *command, NO_COLOR="1")
    assert ESCAPE not in on_terminal(ckpt, *command, "--json")
    assert ESCAPE not in ckpt.succeed(*command, env=COLOUR_TERMINAL)


@pytest.mark.parametrize(
    "command",
    [["inspect", "--tree"], ["inspect", "--stats"], ["inspect", "--hash"]],
)
def test_control_characters_in_keys_are_escaped(ckpt, command):
    text = ckpt.succeed(*command, ODD_KEYS)
    assert "red" in text and "größe" in text
    assert_safe_to_print(text)


def test_control_characters_in_a_change_list_are_escaped(ckpt):
    assert_safe_to_print(ckpt.succeed("redevice", ODD_KEYS, "--to", "cpu", "--dry-run"))


def test_control_characters_in_a_file_name_are_escaped(ckpt, tmp_path):
    result = ckpt("inspect", f"{ESCAPE}[2Jtwo\nlines.pt", cwd=tmp_path)
    assert_refused(result, "lines.pt")
    assert_safe_to_print(result.stderr)


def test_invalid_utf8_in_a_key_is_escaped(ckpt, tmp_path):
    """Python 2 wrote strings as they were, in any encoding."""
    content = (catalog.FILES / "python2-1.8.pt").read_bytes()
    key = pickle.SHORT_BINSTRING + b"\x06" + b"0.bias"
    assert key in content
    path = tmp_path / "latin1.pt"
    path.write_bytes(content.replace(key, key[:2] + b"caf\xe9\xff!"))

    text = ckpt.succeed("inspect", path, "--tree")
    assert "caf" in text
    assert_safe_to_print(text)
    report = ckpt.succeed("inspect", path, "--json", errors="strict")
    assert len(json.loads(report)["tensors"]) == len(catalog.listing("python2-1.8.pt")["tensors"])


def test_output_that_cannot_be_written_is_an_error(ckpt):
    with open("/dev/full", "w") as full:
        result = ckpt("inspect", catalog.FILES / FAULTY, stdout=full)
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
