"""`check` fails wherever a loader would read or run something other than it seems to.

test/interop/test_disguised_files.py shows that the loaders do.
"""

import contextlib
import json

import pytest

from checking import check, check_all, rules
from fixtures import disguises, spelling
from fixtures.disguises import GETATTR
from fixtures.spelling import archive, call, name, records, saved, text, weights


@pytest.mark.parametrize("case", disguises.CASES)
def test_a_disguised_file_is_an_error(ckpt, tmp_path, case):
    (tmp_path / "model.pt").write_bytes(disguises.CASES[case].make())
    assert rules(check(ckpt, "model.pt", cwd=tmp_path), "error")
    (tmp_path / "model.pt").unlink()
    assert not list(tmp_path.iterdir())


def test_the_same_files_without_the_disguise_pass(ckpt, tmp_path):
    plain = {
        "zip": saved(),
        "unchecked": archive(records(), checksums=False),
        "legacy": spelling.legacy(weights(spelling.tensor(spelling.storage(more=b"N")))),
        "tar": spelling.tar(*disguises.OLDEST, ("sys_info", b"N.", ("mtime", "1.5"))),
        "npz": archive([spelling.Record("x.npy", spelling.npy("<f4", spelling.DATA))]),
        "repeated": spelling.safetensors(spelling.alike("[4,8]}", "[0, 4] }")),
        "extended": spelling.safetensors(spelling.alike("[0,4]}", '[4,8],"more":[0.5]}')),
        "numbers": spelling.extended('{"1.": [0, -0.01, 100, 1e-05, 1E+05, 1e05, "\\"01"]}'),
        "deep": spelling.extended("[" * 125 + "]" * 125),
        # Every first byte that the format allows, most of them opcodes.
        **{f"safetensors{size}": spelling.safetensors(size=size) for size in range(256, 512)},
    }
    for file, content in plain.items():
        (tmp_path / file).write_bytes(content)
    for report in check_all(ckpt, plain, cwd=tmp_path):
        assert not rules(report, "error"), report


@pytest.mark.parametrize(
    "case",
    ["empty_folder_beside_the_top_one", "legacy_file_dressed_as_a_plain_pickle", "key_given_twice"],
)
def test_a_folder_hides_nothing(ckpt, tmp_path, case):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "pytorch_model.bin").write_bytes(disguises.CASES[case].make())
    (tmp_path / "training_args.bin").write_bytes(b"\x80\x02N." * 2)
    assert rules(check(ckpt, tmp_path), "error")


@pytest.mark.parametrize("path", [r"C:\users", r"C:\\users", r"caf\u00e9", r"caf\u00e"])
def test_escapes_in_a_folders_json_are_judged_as_python_does(ckpt, tmp_path, path):
    config = f'{{"_name_or_path": "{path}"}}'
    (tmp_path / "config.json").write_text(config)
    (tmp_path / "pytorch_model.bin").write_bytes(saved())
    errors = rules(check(ckpt, tmp_path), "error")
    with pytest.raises(json.JSONDecodeError) if errors else contextlib.nullcontext():
        json.loads(config)


METHOD = call(GETATTR, name("yacs.config", "CfgNode"), text("_load_cfg_py_source"))
UNVOUCHED = {
    "called method": call(METHOD),
    "method in a dropped tuple": call(METHOD) + b"\x85",
    "method handed to a call": call(name("functools", "partial"), METHOD),
    "call of a call": call(call(name("functools", "partial"), name("builtins", "list"))),
    # Its constructor runs code that it generates.
    "alias in an allowed package": name("torch.ao.quantization.fx.graph_module", "GraphModule"),
}


@pytest.mark.parametrize("kind", UNVOUCHED)
def test_a_call_that_has_no_name_of_its_own_is_not_vouched_for(ckpt, tmp_path, kind):
    (tmp_path / "model.pt").write_bytes(saved(weights(before=UNVOUCHED[kind])))
    assert "unknown-global" in rules(check(ckpt, tmp_path / "model.pt"))
