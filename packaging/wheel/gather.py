#!/usr/bin/env python3
"""Gathers a wheel's files: the programs, with copies of the libraries that a machine may lack.

The copies go in libexec/ckpt, where the programs look first. The plug-ins go there too, but keep to
the machine's own MPI and CUDA libraries, which must match its launcher and its driver.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
from pathlib import Path

import notices

GLIBC = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread))\.so")
# Every distribution has these, but a conda environment's may be newer than the machine's.
COMMON = re.compile(r"lib(gcc_s|stdc\+\+|z)\.so")
SYSTEM_FOLDERS = ("/lib", "/usr/lib")


def unusual_libraries(program: Path) -> dict[str, str]:
    """The paths of those that the program loads, directly or not, by the names that it seeks."""
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    for name in re.findall(r"(\S+) => not found", listing):
        sys.exit(f"{program} needs {name}; add its folder to LD_LIBRARY_PATH, and build again")
    return {
        name: path
        for name, path in re.findall(r"^\s*([^\s/]+) => (.+) \(0x", listing, re.MULTILINE)
        if not GLIBC.match(name) and not (COMMON.match(name) and path.startswith(SYSTEM_FOLDERS))
    }


def copy(source: str | Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    return target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--patchelf", required=True)
    parser.add_argument("--programs", type=Path, nargs="+", required=True)
    parser.add_argument("--plugins", type=Path, nargs="*", required=True)
    parser.add_argument("--document", nargs=2, action="append", metavar=("FILE", "FOLDER"))
    given = parser.parse_args()

    def look_in(folder: str, binary: Path) -> None:
        # Unlike RUNPATH, RPATH comes before LD_LIBRARY_PATH, where a module system or conda may
        # have another build of the same library.
        command = [given.patchelf, "--force-rpath", "--set-rpath", folder, binary]
        subprocess.run(command, check=True)

    for stale in "libexec", "share":
        shutil.rmtree(given.out / stale, ignore_errors=True)
    libraries: dict[str, str] = {}
    for program in given.programs:
        libraries.update(unusual_libraries(program))
        made = copy(program, given.out / program.name)
        made.chmod(0o755)
        # The second is their place in the wheel itself, where auditwheel looks.
        look_in("$ORIGIN/../libexec/ckpt:$ORIGIN/../data/libexec/ckpt", made)
    for name, path in libraries.items():
        look_in("$ORIGIN", copy(path, given.out / "libexec/ckpt" / name))
    for plugin in given.plugins:
        copy(plugin, given.out / "libexec/ckpt" / plugin.name)
    notices.write(given.out / "share/licenses/ckpt-toolkit", libraries)
    for file, folder in given.document:
        copy(file, given.out / "share" / folder / Path(file).name)


if __name__ == "__main__":
    main()
