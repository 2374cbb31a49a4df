"""The manual's tables of commands, options, rules, formats and source folders are the program's."""

import json
import re
import runpy

import manual
import samples
import usage

ROOT = manual.ROOT
# Where a command is described, if not in its section of commands.md.
ELSEWHERE = {"train": "trainer.md", "eval": "trainer.md"}


def first_column(page, *header, column=0):
    return [name for row in manual.rows(page, *header) for name in manual.code(row[column])]


def flags_in(text):
    spans = [span for span in manual.code(text) if span.startswith("-")]
    return {flag for span in spans for flag in usage.FLAG.findall(span)}


def description(name):
    page = ROOT / "docs" / f"{name}.md"
    if page.exists():
        return manual.sections(page)
    return [manual.section(ELSEWHERE.get(name, "commands.md"), name)]


def test_the_list_of_commands(ckpt):
    assert sorted(first_column("commands.md", "Command", "Job")) == sorted(usage.commands(ckpt))


def test_each_command_has_its_options_and_no_others(ckpt):
    (writing,) = manual.section("commands.md", "Writing files").tables
    shared = {flag for row in writing for flag in flags_in(row[0])}
    for name, offered in usage.commands(ckpt).items():
        parts, spellings = description(name), usage.spellings(ckpt, name)
        mentioned = set(usage.FLAG.findall("".join(part.text for part in parts)))
        tables = [table for part in parts for table in part.tables if table[0][0] == "Option"]
        tabled = {flag for table in tables for row in table for flag in flags_in(row[0])}
        known = {"--json", *mentioned, *(shared if "--dry-run" in spellings else ())}
        assert [o for o in offered if not o & known] == [], f"the manual lacks options of {name}"
        assert tabled - spellings == set(), f"{name} lacks options of the manual"


def test_the_rules(ckpt):
    listed = json.loads(ckpt.succeed("rules", "--json"))["rules"]
    expected = [[f"`{rule['id']}`", rule["summary"]] for rule in listed]
    assert manual.rows("rules.md", "Rule", "Finds") == expected


def test_the_verdicts(ckpt):
    printed = ckpt("check", samples.FIXTURES).stdout
    verdicts = set(re.findall(r"^ +verdict +([a-z, ]*[a-z])", printed, re.M))
    assert verdicts == {row[0] for row in manual.rows("rules.md", "Verdict")}


def test_the_formats_and_layouts():
    def defined(kind):
        sources = "".join(path.read_text() for path in ROOT.glob("libckpt/**/*.c"))
        return sorted(re.findall(rf'^const {kind} \w+ = {{[^"]*"([\w-]+)"', sources, re.M))

    formats = first_column("formats.md", "Format", "Name", column=1)
    formats += first_column("formats.md", "Folder", "Name", column=1)
    assert sorted(formats) == defined("ckpt_format_type")
    assert sorted(first_column("formats.md", "Layout")) == defined("ckpt_layout")


def keys_of(value):
    if isinstance(value, dict):
        return {*value, *keys_of(list(value.values()))}
    return {key for item in value for key in keys_of(item)} if isinstance(value, list) else set()


def test_the_json_fields_are_printed(ckpt, tmp_path):
    folder = samples.make(tmp_path)
    ckpt("repair", "cut.pt", "-o", "rescued.pt", cwd=folder)
    files = samples.FIXTURES / "files", samples.FIXTURES / "exported"
    inspected = [
        *files[0].glob("objects-*.pt"),
        files[1] / "scored.pt2",
        "mmengine.pth",
        "rescued.pt",
    ]
    runs = [("inspect", path, "--hash") for path in inspected]
    runs += [("check", "timm.pth.tar"), ("latest", "run"), ("diff", "before.pt", "after.pt")]
    printed = {name: set() for name, *_ in runs}
    for words in runs:
        printed[words[0]] |= keys_of(json.loads(ckpt(*words, "--json", cwd=folder).stdout))
    for command, _, fields in manual.rows("commands.md", "Command", "Object", "Fields"):
        named = {name for name in manual.code(fields) if name.isidentifier()}
        assert named - {"null", "add_safe_globals"} - printed[command.strip("`")] == set()


def test_the_commands_of_run():
    listed = [text.split()[1] for text in first_column("contributing.md", "Command")]
    assert sorted(listed) == sorted(usage.run_commands())


def test_the_headers():
    headers = sorted(path.name for path in ROOT.glob("libckpt/include/ckpt/*.h"))
    assert sorted(first_column("library.md", "In [`ckpt/`](../libckpt/include/ckpt)")) == headers


def test_the_layers():
    for part, ladder in runpy.run_path(ROOT / "test/unit/layers.py")["LADDERS"].items():
        documented = [
            manual.code(row[0]) for row in manual.rows("architecture.md", f"In `{part}/`")
        ]
        assert [["include"], *documented] == [rung.split() for rung in ladder.split("|")]


def test_the_examples():
    configs = sorted(path.stem for path in ROOT.glob("examples/*.json"))
    assert sorted(first_column("trainer.md", "In `examples/`")) == configs
