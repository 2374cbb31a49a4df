"""Copies the licence notices of the libraries that a wheel carries, from their own packages."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

OPENING = """\
libexec/ckpt holds copies of these libraries, changed only in where they seek one another.
Each has a folder here with its notices. The package named is where the original came from.

"""


class Origin(NamedTuple):
    package: str
    notices: dict[str, Path]  # by the names that their copies get


def ask(*command: str) -> str:
    """The answer of a package manager, which is empty if it is absent or knows nothing."""
    if not shutil.which(command[0]):
        return ""
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stdout if result.returncode == 0 else ""


def from_dpkg(library: Path) -> Origin | None:
    # dpkg may know a file in /usr/lib by its older name, in /lib.
    names = str(library), re.sub("^/usr", "", str(library))
    answers = "".join(ask("dpkg-query", "--search", name) for name in names)
    owner = re.search(r"^([^\s:]+)(:\S+)?: /", answers, re.MULTILINE)
    if not owner:
        return None
    notice = Path("/usr/share/doc", owner[1], "copyright")
    if not notice.is_file():
        return None
    # Debian's notices point to the usual licences instead of quoting them.
    cited = re.findall(r"/usr/share/common-licenses/[\w.+-]*\w", notice.read_text("latin-1"))
    files = [notice, *filter(Path.is_file, map(Path, cited))]
    form = "--showformat=${Package} ${Version}, for dpkg"
    package = ask("dpkg-query", "--show", form, owner[1] + (owner[2] or ""))
    return Origin(package, {file.name: file for file in files})


def from_rpm(library: Path) -> Origin | None:
    listing = ask("rpm", "--query", "--licensefiles", "--file", str(library))
    files = [file for file in map(Path, listing.splitlines()) if file.is_file()]
    if not files:
        return None
    package = ask("rpm", "--query", "--file", str(library)).strip()
    return Origin(f"{package}, for rpm", {file.name: file for file in files})


def from_conda(library: Path) -> Origin | None:
    for prefix in library.parents:
        for file in prefix.glob("conda-meta/*.json"):
            record = json.loads(file.read_bytes())
            if str(library.relative_to(prefix)) not in record.get("files", []):
                continue
            # Most notices stay in conda's cache of packages, but GCC's are installed.
            folder = Path(record.get("extracted_package_dir", ""), "info/licenses")
            found = {str(f.relative_to(folder)): f for f in folder.rglob("*") if f.is_file()}
            installed = (prefix / f for f in record["files"] if f.startswith("share/licenses/"))
            found.update((f.name, f) for f in installed)
            return Origin(f"{file.stem}, for conda", found) if found else None
    return None


def write(folder: Path, libraries: dict[str, str]) -> None:
    """A notice that is not found stops no build, since most wheels never leave their machine."""
    folder.mkdir(parents=True)
    lines = []
    for name, path in sorted(libraries.items()):
        library = Path(path).resolve()
        origin = from_conda(library) or from_dpkg(library) or from_rpm(library)
        if not origin:
            lines.append(f"{name}: NO NOTICE WAS FOUND; add one before passing this wheel on\n")
            sys.stderr.write(lines[-1])
            continue
        lines.append(f"{name}: {origin.package}\n")
        for copy, notice in origin.notices.items():
            (folder / name / copy).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(notice, folder / name / copy)
    (folder / "README").write_text(OPENING + "".join(lines))
