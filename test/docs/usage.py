"""The commands and flags that the programs offer, as their own help lists them."""

import functools
import re
import subprocess

from manual import ROOT

FLAG = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
MESONS_OWN = {"buildtype", "prefix", "libdir", "werror", "default_library", "c_args", "b_sanitize"}


def listed(help_text):
    return re.findall(r"^  ([a-z][a-z-]*) ", help_text, re.M)


@functools.lru_cache(maxsize=None)
def commands(ckpt):
    """Each command's options."""
    return {name: options(ckpt.succeed(name, "--help")) for name in listed(ckpt.succeed("--help"))}


def options(help_text):
    """The spellings of each option."""
    lines = re.findall(r"^  ((?:-\w, )?--[a-z-]+).*?(?:\(also (--[a-z-]+)\))?$", help_text, re.M)
    return [frozenset(FLAG.findall(" ".join(line))) for line in lines if "--help" not in line[0]]


def spellings(ckpt, name):
    return {"--help"}.union(*commands(ckpt)[name])


@functools.lru_cache(maxsize=None)
def run_commands():
    return listed(subprocess.check_output([ROOT / "run", "help"], text=True))


def build_options():
    return re.findall(r"option\(\s*'([\w-]+)'", (ROOT / "meson_options.txt").read_text())


def mistakes(ckpt, line):
    """What a line of shell asks of ckpt, ./run or Meson that they do not have."""
    found = []
    line = re.sub(r"'[^']*'| #.*|\\\n", " ", line)
    for name, rest in re.findall(r"(?:^|[\s(/])ckpt ([a-z]+)\b([^|;&)\n]*)", line):
        if name not in commands(ckpt):
            found.append(f"ckpt has no command {name}")
            continue
        unknown = set(FLAG.findall(rest)) - spellings(ckpt, name)
        found += [f"ckpt {name} has no {flag}" for flag in sorted(unknown)]
    for name in re.findall(r"\./run ([a-z][a-z-]*)", line):
        found += [] if name in run_commands() else [f"./run has no command {name}"]
    for name in re.findall(r"(?<![\w-])-D([a-z_-]+)=", line):
        found += [] if name in (*build_options(), *MESONS_OWN) else [f"the build has no -D{name}"]
    return found
