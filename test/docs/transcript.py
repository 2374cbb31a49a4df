"""Runs a section of the manual as a reader would, and holds its output against the page's.

docs/contributing.md says how blocks are written. With CKPT_UPDATE_DOCS=1, output that differs is
written to the page.
"""

import difflib
import itertools
import json
import os
import re
import shlex
import subprocess
from collections import namedtuple

import manual

SHELLS = ("console", "sh")
# What a block may need that the scratch folder lacks. `./run interop` has the first two.
NEEDS = ("torch", "pretrained", "checkout", "root", "network", "gpu", "cluster", "minutes")
SEPARATOR = "\x1e"

# `shown` is the list of lines under it, or None where the block shows no output.
Command = namedtuple("Command", "text status shown")


def is_unfinished(text):
    """Whether a shell would ask for another line."""
    parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, text=True)
    return text.endswith("\\") or bool(parsed.stderr)


def commands(block):
    if block.language == "python":
        return [Command(f"python -c {shlex.quote(block.text)}", 0, None)]
    console, found = block.language == "console", []
    for line in block.text.splitlines():
        if console and line.startswith("$ "):
            found.append([line[2:], []])
        elif found and (found[-1][0].endswith("\\") if console else is_unfinished(found[-1][0])):
            found[-1][0] += "\n" + line
        elif console:
            assert found, f"{manual.place(block)}: a console block starts with `$ `"
            found[-1][1].append(line)
        elif line.strip() and not line.startswith("#"):
            found.append([line, None])
    return [Command(text, promised_status(text), shown) for text, shown in found]


def promised_status(text):
    promise = re.search(r"#.*\bexits (\d+)$", text)
    return int(promise[1]) if promise else 0


def line_pattern(line):
    return ".*".join(map(re.escape, line.rstrip().split("...")))


def matches(shown, printed):
    """`...` stands for any text in a line, and on a line of its own for any lines."""
    parts = ["(?:.*\n)*?" if s.strip() == "..." else line_pattern(s) + "\n" for s in shown]
    return re.fullmatch("".join(parts), "".join(line + "\n" for line in printed)) is not None


def with_elisions(shown, printed):
    """The printed lines, each as the page has it if that still fits."""
    elided = [line for line in shown if "..." in line and line.strip() != "..."]
    return [next((e for e in elided if matches([e], [line])), line) for line in printed]


def write_compiler(path, build):
    """A strict `cc`, with the compiler and the sanitizers that built the libraries."""
    entries = json.loads((build / "compile_commands.json").read_text())
    used = shlex.split(next(e["command"] for e in entries if "libckpt/" in e["file"]))
    words = [*itertools.takewhile(lambda word: not word.startswith("-"), used)]
    words += ["-Wall", "-Wextra", "-Werror", *(w for w in used if w.startswith("-fsanitize="))]
    search = shlex.quote(os.environ["PATH"])
    path.write_text(f'#!/bin/sh\nexport PATH={search}\nexec {shlex.join(words)} "$@"\n')
    path.chmod(0o755)


def environment(ckpt, tools):
    """Finds the built command and libraries first. `tools` is an empty folder."""
    build = ckpt.path.parents[1]
    write_compiler(tools / "cc", build)
    return {
        **{key: value for key, value in os.environ.items() if not key.startswith("GIT_")},
        "PATH": f"{ckpt.path.parent}:{tools}:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(build / "meson-uninstalled"),
        "LD_LIBRARY_PATH": f"{build}/libckpt:{build}/trainer",
        "LC_ALL": "C.UTF-8",
        "GIT_CONFIG_GLOBAL": os.devnull,
        **{
            f"GIT_{who}_{what}": "test"
            for who in ("AUTHOR", "COMMITTER")
            for what in ("NAME", "EMAIL")
        },
        "OMP_WAIT_POLICY": "passive",
    }


def run(script, folder, variables):
    """The printed lines and the exit status of each command, all in one shell."""
    text = "".join(f"{c.text}\nprintf '{SEPARATOR}%d{SEPARATOR}' $?\n" for c in script)
    result = subprocess.run(
        ["bash", "-o", "pipefail", "-c", text],
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=1800,
    )
    parts = result.stdout.split(SEPARATOR)
    assert len(parts) == 2 * len(script) + 1, f"the shell ended early:\n{result.stdout}"
    outputs = [[line.rstrip() for line in part.splitlines()] for part in parts[::2]]
    return list(zip(outputs, map(int, parts[1::2])))


def update(block, script, outputs):
    """Output of which the page leaves out whole lines stays, as nothing says what to leave out."""
    lines = []
    for command, printed in zip(script, outputs):
        keep = matches(command.shown, printed) or "..." in map(str.strip, command.shown)
        lines += ["$ " + command.text]
        lines += command.shown if keep else with_elisions(command.shown, printed)
    page = block.page.read_text(encoding="utf-8")
    new = "".join(line + "\n" for line in lines)
    block.page.write_text(page.replace(f"\n{block.text}```", f"\n{new}```"), encoding="utf-8")


def complaint(block, command, printed, status):
    heading = f"{manual.place(block)}: $ {command.text}"
    if status != command.status:
        return "\n".join([heading, f"exits {status}, not {command.status}", *printed[-40:]])
    if command.shown is None or matches(command.shown, printed):
        return None
    printed = with_elisions(command.shown, printed)
    difference = difflib.unified_diff(command.shown, printed, "shown", "printed", lineterm="")
    return "\n".join([heading, *difference])


def follow(section, folder, variables, having=()):
    """Writes the section's files and runs its commands in order. Returns what went wrong."""
    problems = []
    for block in section.blocks:
        if block.marks.get("needs") not in (None, *having):
            continue
        if "file" in block.marks:
            (folder / block.marks["file"]).write_text(block.text, encoding="utf-8")
        elif block.language in (*SHELLS, "python"):
            script = commands(block)
            results = run(script, folder, variables)
            problems += [complaint(block, c, *result) for c, result in zip(script, results)]
            as_promised = [status for _, status in results] == [c.status for c in script]
            if block.language == "console" and as_promised and os.environ.get("CKPT_UPDATE_DOCS"):
                update(block, script, [printed for printed, _ in results])
    return "\n\n".join(filter(None, problems))
