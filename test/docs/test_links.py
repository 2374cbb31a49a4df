"""Links, anchors, paths and C names in the manual lead somewhere, and every page can be reached."""

import re
from urllib.parse import unquote

import pytest

import manual

ROOT = manual.ROOT
PAGES = [*manual.PAGES, ROOT / "CHANGELOG.md", ROOT / "gpu/README.md", ROOT / "test/gpu/README.md"]
SOURCE_PATH = re.compile(r"(libckpt|tools|cmdline|trainer|gpu|test|examples|bench|docs)/[\w./*-]*")


def local_links(page):
    """Pairs of a path and an anchor."""
    parts = [unquote(link).partition("#") for link in manual.links(page) if "://" not in link]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def in_backticks(page):
    return [span.content for span in manual.spans(manual.tokens(page), "code_inline")]


@pytest.mark.parametrize("page", PAGES, ids=manual.name)
def test_links_and_paths_resolve(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in local_links(page)
        if not path.exists() or (anchor and anchor not in manual.anchors(path))
    ]
    paths = [text.rstrip("/") for text in in_backticks(page) if SOURCE_PATH.fullmatch(text)]
    assert broken + [path for path in paths if not any(ROOT.glob(path))] == []


@pytest.mark.parametrize("index", ["README.md", "docs/README.md"])
def test_every_page_is_listed(index):
    linked = {path for path, _ in local_links(ROOT / index)}
    assert set(manual.PAGES) - linked - {ROOT / "README.md", ROOT / index} == set()


def test_c_names_are_public():
    headers = "".join(path.read_text() for path in ROOT.glob("*/include/ckpt/*.h"))
    names = {text for page in manual.PAGES for text in in_backticks(page)}
    names = {text for text in names if re.fullmatch(r"ckpt_\w+", text)}
    assert names and names - set(re.findall(r"\w+", headers)) == set()
