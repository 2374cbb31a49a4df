"""The manual's commands run and print what it shows; those that cannot run here at least exist."""

import json
import re

import pytest
import yaml

import manual
import samples
import transcript
import usage

LANGUAGES = (*transcript.SHELLS, "python", "c", "json", "yaml", "text")


def runs_here(block):
    runnable = block.language in (*transcript.SHELLS, "python")
    return runnable and not {"needs", "file"} & set(block.marks)


@pytest.mark.parametrize(
    "section",
    [part for part in manual.all_sections() if any(map(runs_here, part.blocks))],
    ids=manual.section_id,
)
def test_the_commands_do_what_is_shown(ckpt, tmp_path_factory, section):
    variables = transcript.environment(ckpt, tmp_path_factory.mktemp("tools"))
    problems = transcript.follow(section, samples.make(tmp_path_factory.mktemp("docs")), variables)
    if problems:
        pytest.fail(f"{problems}\n\nCKPT_UPDATE_DOCS=1 rewrites shown output.", pytrace=False)


def test_no_block_escapes_the_tests():
    for section in manual.all_sections():
        shells = [block.text for block in section.blocks if block.language in transcript.SHELLS]
        for block in section.blocks:
            place, name = manual.place(block), block.marks.get("file", "")
            assert block.language in LANGUAGES, f"{place}: give it one of {LANGUAGES}"
            assert set(block.marks) <= {"file", "needs"}, place
            assert block.marks.get("needs") in (None, *transcript.NEEDS), place
            assert name or block.language not in ("c", "json"), f"{place}: give it a file=NAME"
            found_unasked = name.startswith(".")
            assert not name or found_unasked or name in "".join(shells), f"{place}: nothing uses it"
            assert block.language != "text" or not re.search(r"(?m)(^\$|\bckpt) ", block.text), (
                place
            )
            if block.language == "json":
                json.loads(block.text)


def test_every_command_and_flag_exists(ckpt):
    """Also in the blocks that are not run, and in the text between blocks."""
    lines = [
        (manual.place(block), command.text)
        for block in manual.all_blocks(*transcript.SHELLS)
        for command in transcript.commands(block)
    ]
    lines += [
        (manual.name(page), span.content)
        for page in (*manual.PAGES, manual.ROOT / "CHANGELOG.md")
        for span in manual.spans(manual.tokens(page), "code_inline")
    ]
    problems = [f"{place}: {why}" for place, line in lines for why in usage.mistakes(ckpt, line)]
    assert not problems, "\n".join(problems)


def test_blocks_that_are_not_run_are_whole_commands():
    for block in manual.all_blocks(*transcript.SHELLS):
        for command in transcript.commands(block) if "needs" in block.marks else ():
            assert not transcript.is_unfinished(command.text), manual.place(block)


def test_the_pre_commit_examples_name_our_hooks():
    offered = yaml.safe_load((manual.ROOT / ".pre-commit-hooks.yaml").read_text())
    configs = [yaml.safe_load(block.text) for block in manual.all_blocks("yaml")]
    named = {hook["id"] for c in configs for repo in c.get("repos", ()) for hook in repo["hooks"]}
    described = {name for row in manual.rows("install.md", "`id`") for name in manual.code(row[0])}
    assert set() < named <= described == {hook["id"] for hook in offered}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("$ echo one two; echo three\none ...\n...\n", None),
        ("$ echo one \\\n  two; false  # exits 1\none two\n", None),
        ("$ echo one\ntwo\n", "-two\n+one"),
        ("$ echo one; echo two\none...\n", "+two"),
        ("$ echo one >&2\n", "+one"),
        ("$ false | cat\n", "exits 1, not 0"),
        ("$ true  # exits 1\n", "exits 0, not 1"),
    ],
)
def test_a_transcript_that_is_wrong_is_caught(tmp_path, monkeypatch, text, complaint):
    monkeypatch.delenv("CKPT_UPDATE_DOCS", raising=False)
    block = manual.Block(manual.ROOT / "page.md", 1, "console", {}, text)
    problems = transcript.follow(manual.Section(block.page, "", "", [block], []), tmp_path, None)
    assert complaint in problems if complaint else not problems


@pytest.mark.parametrize(
    "line",
    [
        "ckpt chekc last.pt",
        "mpirun -n 2 ckpt train net.json --resum",
        'echo "$(ckpt latest run --to cpu)"',
        "./run tests",
        "meson setup build -Dgpu=enabled",
    ],
)
def test_a_command_that_is_wrong_is_caught(ckpt, line):
    assert usage.mistakes(ckpt, line)
