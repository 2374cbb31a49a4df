#!/usr/bin/env python3
"""Dependencies point one way: a folder includes only itself and folders on earlier rungs.

usage: layers.py SOURCE_ROOT STATIC_LIBRARY
"""

import re
import subprocess
import sys
from pathlib import Path

# Lowest first. Folders that share a rung may not use each other.
LADDERS = {
    "libckpt": "include | util | io | core | scan | formats | state | plan | rules | jobs",
    "trainer": "include | maths | backend | base | cpu team config | data optim graph | ops"
    " | model aten | import | machine | run | metrics | hooks | api command",
}
# What each part may include of the others.
PUBLIC = ["libckpt/include"]
IMPORTS = {
    "libckpt": [],
    "cmdline": PUBLIC,
    "tools": [*PUBLIC, "cmdline"],
    "trainer": PUBLIC,
    "trainer/command": [*PUBLIC, "cmdline"],
    "trainer/maths": [],
    "trainer/backend": [],
    "trainer/cpu": [],
    "gpu": ["trainer/maths", "trainer/backend"],
    "examples": [*PUBLIC, "trainer/include"],
}
SOURCES = {".c", ".h", ".cu", ".cuh", ".hpp"}
# By the build, and by the stand-in for a GPU.
SUPPLIED = {"backend_build.h", "host_instructions.hpp"}


def rung(part, folder):
    rungs = [folders.split() for folders in LADDERS[part].split("|")]
    for height, folders in enumerate(rungs):
        if folder in folders:
            return height
    sys.exit(f"{part}/{folder} has no layer; give it one in {__file__}")


def may_use(user, used):
    """Both are paths from the root, split into their parts."""
    if user[0] != used[0]:
        allowed = IMPORTS.get("/".join(user[:2]), IMPORTS[user[0]])
        return any("/".join(used).startswith(f"{folder}/") for folder in allowed)
    if user[0] not in LADDERS or user[1] == used[1]:
        return True
    return rung(used[0], used[1]) < rung(user[0], user[1])


def includes(root):
    """Each file of the project with each of the project's files that it includes."""
    homes = ["libckpt/include", "trainer/include", "cmdline", "trainer", "libckpt", "gpu", "tools"]
    for part in (part for part in IMPORTS if "/" not in part):
        for file in sorted(path for path in (root / part).rglob("*") if path.suffix in SOURCES):
            for quote, name in re.findall(
                r'^\s*#\s*include ([<"])(.+?)[>"]', file.read_text(), re.M
            ):
                places = [file.parent, root / part] if quote == '"' else []
                places += [root / home for home in (homes if quote == '"' else homes[:2])]
                found = next((place / name for place in places if (place / name).is_file()), None)
                if found:
                    yield file.relative_to(root).parts, found.resolve().relative_to(root).parts
                elif quote == '"' and name not in SUPPLIED:
                    sys.exit(f"{file} includes {name}, which is nowhere in the project")


def calls(library):
    """The same for libckpt's symbols, since its public headers declare those of every layer."""
    listing = subprocess.check_output(
        ["nm", "--print-file-name", "--extern-only", library], text=True
    )
    # Meson names the object of util/text.c util_text.c.o.
    symbols = re.findall(r"[:/]([a-z]+)_([\w.]+)\.o:.* (\w) (ckpt_\w+)$", listing, re.M)
    homes = {name: folder for folder, _, kind, name in symbols if kind != "U"}
    for folder, file, kind, name in symbols:
        if kind == "U":
            yield ("libckpt", folder, file), ("libckpt", homes[name], name)


def main(root, library):
    faults = []
    for uses in list(includes(Path(root).resolve())), list(calls(library)):
        if not uses:
            sys.exit("found nothing to check")
        faults += [
            f"{'/'.join(user)} may not use {'/'.join(used)}"
            for user, used in uses
            if not may_use(user, used)
        ]
    sys.exit("\n".join(faults) or 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
