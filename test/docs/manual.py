"""The README and the pages of docs/, parsed into sections, code blocks, tables and links."""

import functools
import re
from collections import Counter, namedtuple
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# `marks` are the KEY=VALUE words after the language. `line` is that of the fence, counting from 1.
Block = namedtuple("Block", "page line language marks text")
# A table is a list of rows, its header first, and a cell is its Markdown.
Section = namedtuple("Section", "page title text blocks tables")


@functools.lru_cache(maxsize=None)
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text(encoding="utf-8"))


def name(page):
    return str(page.relative_to(ROOT))


def place(block):
    return f"{name(block.page)}:{block.line}"


def read_block(page, token):
    language, *marks = token.info.split() or [""]
    marks = dict(mark.partition("=")[::2] for mark in marks)
    return Block(page, token.map[0] + 1, language, marks, token.content)


def read_section(page, title, inside, text):
    blocks, tables = [], []
    for token, following in zip(inside, [*inside[1:], None]):
        if token.type in ("fence", "code_block"):
            blocks.append(read_block(page, token))
        elif token.type == "table_open":
            tables.append([])
        elif token.type == "tr_open":
            tables[-1].append([])
        elif token.type in ("th_open", "td_open"):
            tables[-1][-1].append(following.content)
    return Section(page, title, text, blocks, tables)


@functools.lru_cache(maxsize=None)
def sections(page):
    """The parts between the `#` and `##` headings."""
    found, lines = tokens(page), page.read_text(encoding="utf-8").splitlines(keepends=True)
    starts = [i for i, t in enumerate(found) if t.type == "heading_open" and t.tag in ("h1", "h2")]
    assert starts[:1] == [0], f"{name(page)} does not start with a title"
    ends = [found[i].map[0] for i in starts[1:]] + [len(lines)]
    return [
        read_section(page, found[i + 1].content, found[i:j], "".join(lines[found[i].map[0] : end]))
        for i, j, end in zip(starts, [*starts[1:], len(found)], ends)
    ]


def all_sections():
    return [part for page in PAGES for part in sections(page)]


def all_blocks(*languages):
    blocks = [block for part in all_sections() for block in part.blocks]
    return [block for block in blocks if not languages or block.language in languages]


def section(page, title):
    found = [part for part in sections(ROOT / "docs" / page) if part.title == title]
    assert len(found) == 1, f"docs/{page} needs one section `## {title}`"
    return found[0]


def section_id(part):
    return f"{name(part.page)}#{slug(part.title)}"


def rows(page, *header):
    """The rows of all a page's tables whose header starts with these cells."""
    tables = [table for part in sections(ROOT / "docs" / page) for table in part.tables]
    found = [
        row for table in tables if tuple(table[0][: len(header)]) == header for row in table[1:]
    ]
    assert found, f"docs/{page} has no table headed {header}"
    return found


def spans(tokens_of_text, kind):
    return [t for token in tokens_of_text for t in token.children or [] if t.type == kind]


def code(text):
    """What some Markdown has in backticks."""
    return [span.content for span in spans(MarkdownIt().parseInline(text), "code_inline")]


def slug(title):
    """A heading's anchor, as GitHub makes it."""
    return re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")


def anchors(page):
    found = tokens(page)
    slugs = Counter(slug(b.content) for a, b in zip(found, found[1:]) if a.type == "heading_open")
    return {f"{text}-{n}" if n else text for text, count in slugs.items() for n in range(count)}


def links(page):
    found = tokens(page)
    targets = [span.attrs["href"] for span in spans(found, "link_open")]
    return targets + [span.attrs["src"] for span in spans(found, "image")]
