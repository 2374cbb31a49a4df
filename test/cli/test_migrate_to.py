"""`ckpt migrate --to` changes what a runtime needs changed. test/interop really resumes there."""

import json
import pickletools
import shutil

import pytest

from checking import check, rules
from fixtures import catalog
from support import assert_refused, inspect_json, plain_values, records, snapshot


@pytest.fixture
def migrate(ckpt, tmp_path):
    """Gives the migrated file, which must pass `check` and need no second migration."""

    def run(name, runtime):
        out = tmp_path / f"for-{runtime}.pt"
        ckpt.succeed("migrate", catalog.find(name), "--to", runtime, "-o", out)
        assert not rules(check(ckpt, out, "--for", runtime), "error")
        again = json.loads(ckpt.succeed("migrate", out, "--to", runtime, "--json"))
        assert again["changes"] == []
        return out

    return run


def steps(path):
    return [slots["step"] for slots in plain_values(path)["optimizer"]["state"].values()]


def opcodes(path):
    return list(pickletools.genops(records(path)["data.pkl"]))


def globals_in(path):
    return {argument for opcode, argument, _ in opcodes(path) if opcode.name == "GLOBAL"}


@pytest.mark.parametrize(
    ("name", "runtime", "wanted"),
    [
        ("steps_on_gpu", "torch-1.12.0", [3, 3]),
        ("complete_run", "torch-1.8", [1200] * 3),
        ("steps_of_mixed_types", "torch-2.1", [1200] * 3),
    ],
)
def test_steps_become_integers(migrate, name, runtime, wanted):
    assert steps(migrate(name, runtime)) == wanted


@pytest.mark.parametrize(
    ("flag", "runtime", "wanted"),
    [
        ("capturable", "torch-2.13,cpu", False),
        ("capturable", "torch-2.13,cuda", True),
        ("fused", "torch-2.1,cpu", None),
        ("fused", "torch-2.6,cpu", True),
    ],
)
def test_a_flag_is_cleared_only_where_it_fails(migrate, flag, runtime, wanted):
    assert plain_values(migrate(flag, runtime))["optimizer"]["param_groups"][0][flag] is wanted


def test_tags_change_only_for_a_machine_without_the_device(ckpt, migrate):
    def devices(runtime):
        return {
            t["device"] for t in inspect_json(ckpt, migrate("adamw_on_gpu", runtime))["tensors"]
        }

    assert devices("torch-2.13") == {"cuda:0", "cpu"}
    assert devices("torch-2.13,cpu") == {"cpu"}


def test_numpy_2_is_renamed_for_old_releases(migrate):
    content = records(migrate("numpy_permuted", "torch-1.8"))["data.pkl"]
    assert b"numpy._core" not in content and b"numpy.core" in content


def test_the_protocol_becomes_2(migrate):
    assert max(opcode.proto for opcode, _, _ in opcodes(migrate("protocol5", "torch-2.6"))) == 2


def test_objects_become_plain_data_with_their_values(migrate):
    assert plain_values(migrate("timm", "torch-2.13"))["args"] == {"model": "small", "lr": 0.002}
    assert plain_values(migrate("python313_path", "torch-2.6"))["data"] == "data/train"
    assert plain_values(migrate("numpy_values", "torch-2.6,cpu"))["scalars"] == [0.5, -3]


@pytest.mark.parametrize(
    ("name", "keys"),
    [("whole_module_legacy", ["gain", "shift"]), ("script_enum", ["weight"])],
)
def test_a_module_becomes_its_state_dict(migrate, name, keys):
    assert list(plain_values(migrate(name, "torch-2.13"))) == keys


@pytest.mark.parametrize("name", ["calls_os", "calls_through_getattr", "calls_in_nested_storage"])
def test_a_dangerous_call_does_not_survive(migrate, name):
    modules = {name.split()[0] for name in globals_in(migrate(name, "torch-2.13"))}
    assert modules <= {"torch", "torch._utils", "collections", "_codecs"}


def test_mmengines_averages_move_to_their_places(ckpt, migrate):
    """With EMAHook, `state_dict` is the average and `ema_state_dict` holds the live weights."""

    def hashes(path):
        return {
            tuple(t["path"]): t["sha256"] for t in inspect_json(ckpt, path, "--hash")["tensors"]
        }

    before, after = (
        hashes(catalog.find("complete_run")),
        hashes(migrate("complete_run", "mmengine")),
    )
    assert after["state_dict", "0.weight"] == before["ema", "module.0.weight"]
    assert after["ema_state_dict", "module.0.weight"] == before["model", "0.weight"]


def test_a_lossy_migration_needs_an_output_and_says_what_it_loses(ckpt, tmp_path):
    path = shutil.copy(catalog.find("timm"), tmp_path)
    before = snapshot(tmp_path)
    assert_refused(ckpt("migrate", path, "--to", "torch-2.6"), "-o")
    assert snapshot(tmp_path) == before

    outcome = ckpt.succeed("migrate", path, "--to", "torch-2.6", "-o", tmp_path / "out", "--json")
    assert [(c["path"], c["lossy"]) for c in json.loads(outcome)["changes"]] == [("args", True)]


def test_a_dry_run_lists_the_losses_that_need_an_output(ckpt, tmp_path):
    path = shutil.copy(catalog.find("timm"), tmp_path)
    before = snapshot(tmp_path)

    result = ckpt("migrate", path, "--to", "torch-2.6", "--dry-run", "--json")

    outcome = json.loads(result.stdout)
    assert (result.returncode, outcome["output"], snapshot(tmp_path)) == (1, None, before)
    assert [(c["path"], c["lossy"]) for c in outcome["changes"]] == [("args", True)]
    assert "-o" in outcome["remarks"][-1]


def test_objects_that_are_keys_become_plain_keys(migrate):
    values = plain_values(migrate("objects_as_keys", "torch-2.13"))
    assert values["classes"] == {"cat": 0, "dog": 1}
    assert values["pairs"] == {(1, 2): 3}
    assert values["best"] == {"runs/a.pt": 0.25}


def test_an_exact_migration_works_in_place(ckpt, tmp_path):
    path = shutil.copy(catalog.find("steps_on_gpu"), tmp_path / "last.pt")
    ckpt.succeed("migrate", path, "--to", "torch-1.12.0")
    assert steps(path) == [3, 3]
    assert snapshot(tmp_path)["last.pt.bak"] == catalog.find("steps_on_gpu").read_bytes()


@pytest.mark.parametrize(
    ("name", "runtime", "said"),
    [
        ("maximizing", "torch-1.8", "maximize"),
        ("nested", "torch-1.13", "nested"),
        ("optimizer_not_saved", "lightning", "optimizer"),
        ("nan_weight", "torch-2.13", "NaN"),
    ],
)
def test_what_no_edit_can_fix_is_said(ckpt, tmp_path, name, runtime, said):
    result = ckpt("migrate", catalog.find(name), "--to", runtime, "-o", tmp_path / "out.pt")
    assert result.returncode == 1 and said in result.stdout


def test_an_unknown_runtime_is_refused(ckpt, tmp_path):
    result = ckpt("migrate", catalog.find("timm"), "--to", "jax", "-o", tmp_path / "out.pt")
    assert_refused(result, "jax")
    assert not list(tmp_path.iterdir())
