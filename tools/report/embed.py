#!/usr/bin/env python3
"""Joins the page's files into two C strings: what comes before its data, and what comes after.

usage: embed.py OUT.c PAGE.html STYLE.css SCRIPT.js...
"""

import base64
import hashlib
import sys
from pathlib import Path


def c_array(name: str, text: str) -> str:
    return f"const char {name}[] = {{{''.join(f'{byte},' for byte in text.encode('ascii'))}0}};\n"


def main(out: Path, page: Path, style: Path, *scripts: Path) -> None:
    script = '"use strict";\n' + "".join(path.read_text("ascii") for path in scripts)
    # The page's policy lets this script run, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    head, tail = page.read_text("ascii").split("@DATA@\n")
    head = head.replace("@SCRIPT_HASH@", digest).replace("@STYLE@", style.read_text("ascii"))
    out.write_text(
        c_array("page_head", head) + c_array("page_tail", tail.replace("@SCRIPT@", script))
    )


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
