"""Files as people save, name and edit them work as clean ones do, or the cause is named."""

import json
import shutil

import pytest

from checking import check, rules
from fixtures import catalog
from folders import INDEX, copy_folder, editing_json
from handmade import Tensor, save, training_state
from support import assert_refused, comparable, inspect_json

JSON_FILES = [
    ("trainer", "trainer_state.json"),
    ("trainer", "config.json"),
    ("sharded_safetensors", INDEX),
]


def edited(tmp_path, folder, name, encode):
    """A copy of a fixture, in which one file has gained some text and is saved in another way."""
    copy = copy_folder(folder, tmp_path, "a run, größe 2")
    with editing_json(copy / name) as content:
        content.setdefault("metadata", {}).update(note="café", best=float("nan"))
    (copy / name).write_bytes(encode(json.dumps(content, indent=2, ensure_ascii=False)))
    return copy


def tensors(ckpt, path):
    return comparable(inspect_json(ckpt, path, "--hash")["tensors"])


@pytest.mark.parametrize(("folder", "name"), JSON_FILES)
@pytest.mark.parametrize(
    ("encode", "python_reads"),
    [
        (lambda text: text.replace("\n", "\r\n").encode(), True),
        (lambda text: text.encode("utf-8-sig"), False),
        (lambda text: text.encode("latin-1"), False),
    ],
    ids=["CRLF", "BOM", "Latin-1"],
)
def test_json_from_any_editor_is_read(ckpt, tmp_path, folder, name, encode, python_reads):
    copy, clean = edited(tmp_path, folder, name, encode), copy_folder(folder, tmp_path)
    assert tensors(ckpt, copy) == tensors(ckpt, clean)
    report, clean_report = check(ckpt, copy), check(ckpt, clean)
    assert report["verdict"] == (clean_report["verdict"] if python_reads else "will-not-load")
    added = set(rules(report, "error")) - set(rules(clean_report, "error"))
    assert added == (set() if python_reads else {"json-encoding"})


@pytest.mark.parametrize(("folder", "name"), JSON_FILES)
@pytest.mark.parametrize(
    ("encode", "cause"),
    [
        (lambda text: text.encode("utf-16"), "UTF-16"),
        (lambda text: text.replace("{\n", "{\n\n// mine\n", 1).encode(), "line 3"),
    ],
    ids=["UTF-16", "comment"],
)
def test_json_that_no_loader_reads_is_named(ckpt, tmp_path, folder, name, encode, cause):
    assert_refused(ckpt("inspect", edited(tmp_path, folder, name, encode)), name, cause)


@pytest.mark.parametrize(
    "name", ["my model (final) é.PTH", "w.npz", "w.json", "no extension", "-w"]
)
@pytest.mark.parametrize("source", ["adamw-2.13.pt", "layers_safetensors-2.13.safetensors"])
def test_content_decides_and_not_the_name(ckpt, tmp_path, source, name):
    path = shutil.copy(catalog.FILES / source, tmp_path / name)
    assert tensors(ckpt, path) == tensors(ckpt, catalog.FILES / source)
    ckpt.succeed("diff", "--", catalog.FILES / source, name, cwd=tmp_path)
    (found,) = json.loads(ckpt("check", tmp_path, "--json").stdout)["files"]
    assert found["path"] == str(path)


ODD_KEYS = ["\x1b[2Jred", "two\nlines", "\udcff\udcfe", "\x9b31m", "\u202eevil", "nul\0after"]
COMMANDS = [
    "inspect a.pt",
    "inspect a.pt --tree --all",
    "inspect a.pt --stats --hash",
    "check a.pt b.pt",
    "latest .",
    "diff a.pt b.pt",
    "redevice a.pt --to cpu --all -o out.pt",
    "repair b.pt --all -o out.pt",
    "edit a.pt --rename =net --all -o out.pt",
    "average a.pt b.pt -o out.pt",
    "convert a.pt out.safetensors",
    "convert b.pt out.npz --dtype float16",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_odd_keys_stay_text_in_every_command(ckpt, tmp_path, command):
    for name, number in (("a.pt", 1.0), ("b.pt", float("nan"))):
        weights = {f"{key}.weight": Tensor([number, 1e9], device="cuda:0") for key in ODD_KEYS}
        save(
            tmp_path / name, training_state(weights, **dict.fromkeys(ODD_KEYS, name + ODD_KEYS[0]))
        )
    text = ckpt(*command.split(), cwd=tmp_path)
    assert (text.stdout + text.stderr).replace("\n", "").isprintable(), ascii(text)
    for output in tmp_path.glob("out.*"):
        output.unlink()
    result = ckpt(*command.split(), "--json", cwd=tmp_path, errors="strict")
    assert result.returncode == text.returncode
    assert isinstance(json.loads(result.stdout), dict) if result.returncode < 2 else result.stderr
