"""Checkpoints that are folders: what they hold, and how an incomplete one is refused."""

import json
import os
import shutil

import pytest

from folders import (
    FOLDERS,
    INDEX,
    NAMES,
    copy_folder,
    cut,
    editing_json,
    editing_metadata,
    listing,
    one,
)
from handmade import load
from support import (
    assert_refused,
    comparable,
    copy_fixture,
    flip_bit,
    inspect_json,
    plain_values,
    snapshot,
)

ZERO = ["zero1", "zero2", "zero3"]


def tensors(ckpt, path):
    shown = inspect_json(ckpt, path, "--hash")["tensors"]
    return [tensor for tensor in shown if "path" in tensor]


def assert_holds(ckpt, path, name):
    """Exactly the listed tensors, apart from NumPy's and from ZeRO's training state."""
    shown = [t for t in tensors(ckpt, path) if not {"numpy", "numpy_random_seed"} & {*t["path"]}]
    wanted = listing(name)
    if name in ZERO:
        shown, wanted = ([t for t in both if len(t["path"]) == 1] for both in (shown, wanted))
    assert comparable(shown) == comparable(wanted)


def consolidate(ckpt, folder, out):
    ckpt.succeed("redevice", folder, "--to", "cpu", "-o", out)
    return out


def check(ckpt, path, *flags, status):
    result = ckpt("check", path, "--json", *flags)
    assert result.returncode == status, result.stdout + result.stderr
    return json.loads(result.stdout)["files"]


def findings(ckpt, path, *flags, status):
    return [f for file in check(ckpt, path, *flags, status=status) for f in file["findings"]]


def roles(ckpt, path):
    return [(role["role"], role["path"]) for role in inspect_json(ckpt, path)["roles"]]


@pytest.mark.parametrize("name", NAMES)
def test_tensors_are_those_the_framework_reads(ckpt, name, tmp_path):
    assert_holds(ckpt, FOLDERS / name, name)
    assert_holds(ckpt, consolidate(ckpt, FOLDERS / name, tmp_path / "whole.pt"), name)


@pytest.mark.parametrize("name", NAMES)
def test_a_consolidated_file_keeps_its_roles(ckpt, name, tmp_path):
    whole = consolidate(ckpt, FOLDERS / name, tmp_path / "whole.pt")
    assert roles(ckpt, whole) == roles(ckpt, FOLDERS / name)


# ---- Shards ----


@pytest.mark.parametrize("name", ["sharded_safetensors", "sharded_bin"])
def test_shards_open_by_their_index(ckpt, name, monkeypatch):
    index = one(FOLDERS / name, "*.index.json")
    assert_holds(ckpt, index, name)
    monkeypatch.chdir(index.parent)
    assert_holds(ckpt, index.name, name)


def test_shards_may_be_links_as_in_the_hub_cache(ckpt, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate((FOLDERS / "sharded_safetensors").iterdir()):
        shutil.copy(file, tmp_path / f"blob{number}")
        (tmp_path / "snapshot" / file.name).symlink_to(f"../blob{number}")
    assert_holds(ckpt, tmp_path / "snapshot", "sharded_safetensors")
    assert_holds(ckpt, tmp_path / "snapshot" / INDEX, "sharded_safetensors")


def test_safetensors_come_first_unless_only_their_index_was_fetched(ckpt, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    shutil.copytree(FOLDERS / "sharded_bin", folder, dirs_exist_ok=True)
    assert_holds(ckpt, folder, "sharded_safetensors")
    for shard in folder.glob("*.safetensors"):
        shard.unlink()
    assert_holds(ckpt, folder, "sharded_bin")


def test_a_lone_variant_opens_but_none_is_chosen_of_two(ckpt, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    fp16 = (folder / INDEX).rename(folder / "model.safetensors.index.fp16.json")
    assert_holds(ckpt, folder, "sharded_safetensors")
    shutil.copy(fp16, folder / "model.safetensors.index.bf16.json")
    assert inspect_json(ckpt, folder)["format"] == "files"
    assert_holds(ckpt, fp16, "sharded_safetensors")


@pytest.mark.parametrize("outside", ["../{}", "sub/../../{}", "{parent}/{}"])
def test_an_index_cannot_reach_outside_its_folder(ckpt, outside, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    (folder / "sub").mkdir()
    for shard in folder.glob("*.safetensors"):
        shutil.copy(shard, tmp_path)
    with editing_json(folder / INDEX) as index:
        for name, file in index["weight_map"].items():
            index["weight_map"][name] = outside.format(file, parent=tmp_path)
    assert_refused(ckpt("inspect", folder), "outside its folder")


def test_an_index_that_names_itself_is_refused(ckpt, tmp_path):
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": {"weight": INDEX}}))
    assert_refused(ckpt("inspect", tmp_path / INDEX), "not a checkpoint")


# ---- Hugging Face ----


def test_trainer_roles_and_progress(ckpt):
    report = inspect_json(ckpt, FOLDERS / "trainer")
    assert (report["layout"], report["epoch"], report["step"]) == ("huggingface", 1, 3)
    assert roles(ckpt, FOLDERS / "trainer") == [
        ("weights", "model.safetensors"),
        ("optimizer", "optimizer.pt"),
        ("scheduler", "scheduler.pt"),
        ("rng", "rng_state.pth"),
        ("progress", "trainer_state.json"),
        ("config", "training_args.bin"),
        ("config", "config.json"),
    ]


def test_trainer_state_as_python_writes_it(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    odd = {"loss": float("nan"), "best": float("-inf"), "note": 'say "NaN" \\', "rate": 0.5}
    odd |= {"a\0b": "\0c\0\0d\0", "a\0c": "\\u0000", "a": "\\\0"}
    state = {"global_step": 7, "epoch": 2.25, "odd": odd}
    (folder / "trainer_state.json").write_text(json.dumps(state), encoding="utf-8-sig")
    report = inspect_json(ckpt, folder)
    assert (report["epoch"], report["step"]) == (2, 7)
    whole = consolidate(ckpt, folder, tmp_path / "whole.pt")
    assert json.dumps(plain_values(whole)["trainer_state.json"]) == json.dumps(state)


def test_shards_in_a_trainer_folder_are_one_model(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    (folder / "model.safetensors").unlink()
    shutil.copytree(FOLDERS / "sharded_safetensors", folder, dirs_exist_ok=True)
    (weights,) = (r for r in inspect_json(ckpt, folder)["roles"] if r["role"] == "weights")
    assert weights["tensors"] == len(listing("sharded_safetensors"))
    one(folder, "model-00002*").unlink()
    assert_refused(ckpt("inspect", folder), "model-00002", "is missing")


def test_a_rename_reaches_every_shard_in_a_trainer_folder(ckpt, tmp_path):
    folder = copy_folder("trainer_model_only", tmp_path)
    (folder / "model.safetensors").unlink()
    for file in (FOLDERS / "sharded_safetensors").glob("model*"):  # the lengths stay the same
        wrapped = file.read_bytes().replace(b'"transformer.', b'"module.body.')
        (folder / file.name).write_bytes(wrapped)
    ckpt.succeed("repair", folder, "--fix", "wrapper-prefix", "-o", tmp_path / "whole.pt")
    names = [t["path"][1] for t in tensors(ckpt, tmp_path / "whole.pt")]
    assert len(names) == 28 and all(name.startswith("body.") for name in names)


def test_a_trainer_folder_with_deepspeed_inside(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    for name in ("optimizer.pt", "scheduler.pt", "model.safetensors"):
        (folder / name).unlink()
    shutil.copytree(FOLDERS / "zero3", folder, dirs_exist_ok=True)
    found = roles(ckpt, folder)
    assert found[:2] == [("weights", "global_step3"), ("optimizer", "global_step3/optimizer")]
    one(folder, "bf16_zero_pp_rank_2*").unlink()
    assert_refused(ckpt("inspect", folder), "rank_2", "is missing")


def test_a_work_folder_lists_each_file(ckpt, tmp_path):
    saves = [copy_fixture(name, tmp_path) for name in ("adamw-1.8.pt", "adamw-2.13.pt")]
    shutil.copy(saves[0], tmp_path / "adamw-1.8.pt.bak")
    (tmp_path / "last_checkpoint").write_text(saves[1].name)
    wanted = [{**t, "path": [s.name, *t["path"]]} for s in saves for t in tensors(ckpt, s)]
    assert comparable(tensors(ckpt, tmp_path)) == comparable(wanted)


# ---- Distributed checkpoints ----


def test_dcp_restores_nesting_and_other_values(ckpt, tmp_path):
    saved = plain_values(consolidate(ckpt, FOLDERS / "dcp_grid", tmp_path / "whole.pt"))
    assert list(saved) == ["model", "rest", "step"]
    assert (saved["step"], saved["rest"]["listed"][1:]) == (12, [5, {"name": "five"}])


def test_dcp_restores_what_optimizers_and_schedulers_lose(ckpt, tmp_path):
    folder = FOLDERS / "dcp_numbered_optimizer"
    saved = plain_values(consolidate(ckpt, folder, tmp_path / "whole.pt"))
    assert list(saved["optimizer"]["state"]) == saved["optimizer"]["param_groups"][0]["params"]
    assert saved["sgd"]["state"] == {}
    assert saved["scheduler"]["milestones"] == {2: 1, 30: 1}


# ---- DeepSpeed ----


@pytest.mark.parametrize("name", ZERO)
def test_zero_moments_are_the_live_engines(ckpt, name, tmp_path):
    whole = consolidate(ckpt, FOLDERS / name, tmp_path / "whole.pt")
    groups = plain_values(whole)["optimizer"]["param_groups"]
    assert [group["weight_decay"] for group in groups] == [0.1, 0.0]
    assert all(name.endswith("bias") for name in groups[1]["param_names"])
    names = {n: name for g in groups for n, name in zip(g["params"], g["param_names"])}
    state = [t for t in tensors(ckpt, whole) if t["path"][:2] == ["optimizer", "state"]]
    moments = [{**t, "path": ["moments", names[t["path"][2]], t["path"][3]]} for t in state]
    wanted = [t for t in listing(name) if t["path"][0] == "moments"]
    assert comparable(t for t in moments if t["path"][2] != "step") == comparable(wanted)
    assert len({t["storage"] for t in state}) == len(state) == 3 * len(names)


@pytest.mark.parametrize("name", ZERO)
def test_zero_opens_by_tag_and_keeps_ties(ckpt, name):
    save = FOLDERS / name / "global_step3"
    assert_holds(ckpt, save, name)
    storages = {t["path"][0]: t["storage"] for t in tensors(ckpt, save)}
    assert storages["left.weight"] == storages["right.weight"]
    assert inspect_json(ckpt, save.parent)["format"] == "deepspeed"
    report = inspect_json(ckpt, save)
    assert (report["layout"], report["epoch"], report["step"]) == ("deepspeed", 1, 3)


def test_zero_keeps_aside_what_its_script_leaves_out(ckpt):
    paths = [t["path"] for t in tensors(ckpt, FOLDERS / "zero1")]
    assert ["deepspeed", "module", "frozen.weight"] in paths


def test_zero_with_tensor_parallelism_is_not_guessed_at(ckpt, tmp_path):
    save = copy_folder("zero2", tmp_path) / "global_step3"
    shutil.copy(save / "mp_rank_00_model_states.pt", save / "mp_rank_01_model_states.pt")
    assert_refused(ckpt("inspect", save), "parallelism", "ds_to_universal")


# ---- Incomplete sets ----


def removing(*patterns):
    return lambda folder: [path.unlink() for p in patterns for path in list(folder.rglob(p))]


def cutting(pattern):
    return lambda folder: cut(one(folder, pattern))


def copying(pattern, source):
    return lambda folder: shutil.copy(one(FOLDERS, source), one(folder, pattern))


def changing_index(change):
    def spoil(folder):
        with editing_json(folder / INDEX) as index:
            change(index["weight_map"])

    return spoil


def unlist_last_shard(weight_map):
    last = max(weight_map.values())
    for name in [name for name, file in weight_map.items() if file == last]:
        del weight_map[name]


def changing_chunks(change):
    def spoil(folder):
        with editing_metadata(folder) as metadata:
            change(metadata["state_dict_metadata"]["model.blocks.weight"].state)

    return spoil


def shrink(tensor):
    tensor["size"].args = ((4, 7),)


def add_stale_rank(folder):
    last = one(folder, "zero_pp_rank_1*")
    shutil.copy(last, last.with_name(last.name.replace("rank_1", "rank_2")))


FIRST_SHARD = min((FOLDERS / "sharded_safetensors").glob("*.safetensors")).name
FAULTS = [
    ("sharded_safetensors", removing("model-00002*"), "is missing"),
    ("sharded_safetensors", removing("*.safetensors"), "is missing"),
    ("sharded_safetensors", removing(INDEX), "no index lists"),
    ("sharded_safetensors", cutting("model-00002*"), "cut short"),
    ("sharded_safetensors", cutting(INDEX), "not complete JSON"),
    ("sharded_safetensors", changing_index(dict.popitem), "does not list"),
    ("sharded_safetensors", changing_index(lambda m: m.update(new=FIRST_SHARD)), "lists new in"),
    ("sharded_safetensors", changing_index(unlist_last_shard), "lists nothing in"),
    ("sharded_bin", cutting("*-00001-of*"), "cut short"),
    ("trainer", removing("trainer_state.json"), "trainer_state.json"),
    ("trainer", removing("trainer_state.json", "rng_state.pth", "*.pt"), "trainer_state.json"),
    ("trainer", removing("*.json", "*.pth", "*.pt", "*.bin", "*.safetensors"), "no weights"),
    ("trainer", removing("model.safetensors"), "no weights"),
    ("trainer", removing("optimizer.pt"), "optimizer.pt is missing"),
    ("trainer", removing("scheduler.pt"), "scheduler.pt is missing"),
    ("trainer", cutting("optimizer.pt"), "cut short"),
    ("trainer", cutting("trainer_state.json"), "not complete JSON"),
    ("accelerate_state", removing("random_states_0.pkl"), "random_states_0.pkl"),
    ("accelerate_state", removing("optimizer.bin"), "optimizer.bin is missing"),
    ("dcp_grid", removing(".metadata"), ".metadata is missing"),
    ("dcp_grid", removing("__2_0.distcp"), "__2_0.distcp is missing"),
    ("dcp_grid", removing("*.distcp"), "is missing"),
    ("dcp_grid", cutting(".metadata"), "cut short"),
    ("dcp_grid", cutting("__3_0.distcp"), "cut short"),
    ("dcp_grid", copying("__0_0.distcp", "dcp_numbered_optimizer/__0_0.distcp"), "__0_0.distcp"),
    ("dcp_grid", changing_chunks(lambda t: t["chunks"].pop()), "cover 29 of its 35"),
    ("dcp_grid", changing_chunks(lambda t: t["chunks"].append(t["chunks"][0])), "overlap"),
    ("dcp_grid", changing_chunks(shrink), "lies outside"),
    ("zero1", add_stale_rank, "another save"),
    ("zero1", lambda folder: (folder / "latest").write_text("global_step9"), "`latest`"),
    ("zero2", removing("*rank_0_*optim*"), "rank_0_mp_rank_00_optim_states.pt is missing"),
    ("zero2", removing("*rank_2_*"), "rank_2_mp_rank_00_optim_states.pt is missing"),
    ("zero2", removing("*optim_states.pt"), "optim_states.pt is missing"),
    ("zero2", removing("*model_states.pt"), "model_states.pt is missing"),
    ("zero2", copying("*rank_1_*", "zero1/*/zero_pp_rank_1*"), "not one of this save's"),
    ("zero3", removing("zero_pp_rank_1_*model*"), "rank_1_mp_rank_00_model_states.pt is missing"),
    ("zero3", cutting("bf16_zero_pp_rank_1*"), "cut short"),
]


@pytest.mark.parametrize(("name", "spoil", "cause"), FAULTS)
def test_nothing_is_made_from_an_incomplete_set(ckpt, name, spoil, cause, tmp_path):
    folder = copy_folder(name, tmp_path, "checkpoint-3" if name == "trainer" else name)
    spoil(folder)
    out = tmp_path / "whole.pt"
    assert_refused(ckpt("redevice", folder, "--to", "cpu", "-o", out), folder, cause)
    assert_refused(ckpt("repair", folder, "-o", out), cause)
    assert list(snapshot(tmp_path)) == [folder.name]
    (finding,) = findings(ckpt, tmp_path, status=1)
    assert finding["rule"] in ("incomplete", "truncated", "damaged")
    assert cause in finding["message"]


def test_a_flipped_bit_in_a_partition_is_not_given_a_fresh_checksum(ckpt, tmp_path):
    folder = copy_folder("zero3", tmp_path)
    flip_bit(one(folder, "bf16_zero_pp_rank_1*"), "data/1")
    result = ckpt("redevice", folder, "--to", "cpu", "-o", tmp_path / "whole.pt")
    assert_refused(result, "rank_1", "checksum")
    assert {f["rule"] for f in findings(ckpt, folder, status=1)} == {"checksum"}


# ---- Checking, and the commands that write ----


@pytest.mark.parametrize("name", NAMES)
def test_a_healthy_folder_is_one_checkpoint_without_warnings(ckpt, name):
    assert len(check(ckpt, FOLDERS / name, "--strict", "--for", "torch-2.13", status=0)) == 1


def test_check_reaches_what_opening_the_folder_does_not(ckpt, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    shutil.copytree(FOLDERS / "sharded_bin", folder, dirs_exist_ok=True)
    inner = copy_folder("dcp_grid", folder)
    extra = copy_fixture("adamw-2.13.pt", inner)
    wanted = [folder, inner, extra, folder / "pytorch_model.bin.index.json"]
    assert [file["path"] for file in check(ckpt, folder, status=0)] == list(map(str, wanted))


@pytest.mark.parametrize("final", ["trainer_model_only", "sharded_safetensors"])
def test_a_trainers_final_model_is_checked_beside_its_saves(ckpt, final, tmp_path):
    run = copy_folder(final, tmp_path)
    save = copy_folder("trainer", run, "checkpoint-3")
    shutil.copy(save / "training_args.bin", run)
    checked = check(ckpt, run, "--strict", "--for", "torch-2.13", status=0)
    assert [file["path"] for file in checked] == [str(run), str(save)]


def test_check_sees_a_call_hidden_in_dcp_metadata(ckpt, tmp_path):
    class Call:
        def __reduce__(self):
            return os.system, ("true",)

    folder = copy_folder("dcp_grid", tmp_path)
    with editing_metadata(folder) as metadata:
        metadata["version"] = Call()
    assert [f["rule"] for f in findings(ckpt, folder, status=1)] == ["dangerous-call"]


@pytest.mark.parametrize("name", ["sharded_safetensors", "trainer"])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"n_layer": 3}, "layer 2 has no weights"),
        ({"vocab_size": 13}, "12 rows"),
        ({"tie_word_embeddings": False}, "no lm_head.weight"),
    ],
)
def test_weights_are_held_against_their_config(ckpt, name, change, cause, tmp_path):
    folder = copy_folder(name, tmp_path)
    with editing_json(folder / "config.json") as config:
        config.update(change)
    finding = findings(ckpt, folder, status=1)[0]
    assert finding["rule"] == "model-config" and cause in finding["message"]
    with editing_json(folder / "config.json") as config:
        config["model_type"] = "unheard_of"
    check(ckpt, folder, status=0)


def test_latest_passes_over_a_half_written_save_and_the_final_model(ckpt, tmp_path):
    run = copy_folder("trainer_model_only", tmp_path)
    for step in (3, 4, 5):
        save = copy_folder("trainer", run, f"checkpoint-{step}")
        with editing_json(save / "trainer_state.json") as state:
            state["global_step"] = step
    (save / "trainer_state.json").unlink()
    result = ckpt("latest", run)
    assert result.stdout == f"{run / 'checkpoint-4'}\n"
    assert "checkpoint-5: incomplete" in result.stderr


def test_latest_finds_a_save_beside_an_exported_model(ckpt, tmp_path):
    run = copy_folder("trainer_model_only", tmp_path)
    (run / "trainer_state.json").unlink()
    save = copy_fixture("adamw-2.13.pt", run).rename(run / "epoch_2.pt")
    assert ckpt.succeed("latest", run) == f"{save}\n"


@pytest.mark.parametrize(("name", "save"), [("zero2", "global_step3"), ("accelerate_state", ".")])
def test_latest_passes_over_a_cut_copy(ckpt, name, save, tmp_path):
    whole, newer = (
        shutil.copytree(FOLDERS / name / save, tmp_path / step) for step in ("step1", "step2")
    )
    cut(min(newer.iterdir()))
    assert ckpt.succeed("latest", tmp_path) == f"{whole}\n"


@pytest.mark.parametrize("name", ["dcp_numbered_optimizer", "zero2", "accelerate_state"])
def test_a_folder_is_migrated_only_to_a_new_file(ckpt, name, tmp_path):
    folder = copy_folder(name, tmp_path)
    before = snapshot(folder)
    assert_refused(ckpt("migrate", folder, "--steps-to-cpu"), "folder", "-o")
    assert snapshot(folder) == before
    out = tmp_path / "whole.pt"
    ckpt.succeed("migrate", folder, "--to", "torch-1.12.0", "-o", out)
    check(ckpt, out, "--for", "torch-1.12.0", "--strict", status=0)


def test_a_member_that_is_forced_to_be_the_output_is_kept(ckpt, tmp_path):
    folder = copy_folder("trainer", tmp_path)
    before = (folder / "optimizer.pt").read_bytes()
    ckpt.succeed("redevice", folder, "--to", "cpu", "-o", folder / "optimizer.pt", "--force")
    assert (folder / "optimizer.pt.bak").read_bytes() == before


@pytest.mark.parametrize(
    ("ranks", "verdict"),
    [
        ((0, 1, 2), "resumes-exactly"),
        ((8, 9), "resumes-exactly"),
        ((0, 2), "resumes-approximately"),
    ],
)
def test_a_rank_without_its_random_state(ckpt, tmp_path, ranks, verdict):
    folder = copy_folder("trainer", tmp_path)
    for rank in ranks:
        shutil.copy(folder / "rng_state.pth", folder / f"rng_state_{rank}.pth")
    (folder / "rng_state.pth").unlink()
    assert check(ckpt, folder, status=0)[0]["verdict"] == verdict


def test_a_shard_is_not_found_by_the_start_of_its_name(ckpt, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    with editing_json(folder / INDEX) as index:
        index["weight_map"] = {name: f"{file}\0.old" for name, file in index["weight_map"].items()}
    assert "names no file" in findings(ckpt, folder, status=1)[0]["message"]


def test_a_shard_is_not_edited_away_from_its_index(ckpt, tmp_path):
    folder = copy_folder("sharded_safetensors", tmp_path)
    shard, before = min(folder.glob("*.safetensors")), snapshot(folder)
    assert_refused(ckpt("edit", shard, "--rename", "=net"), INDEX)
    assert snapshot(folder) == before
    ckpt.succeed("edit", shard, "--set", "__metadata__/license=MIT")


@pytest.fixture
def lone_model(tmp_path):
    (tmp_path / "model").mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(FOLDERS / "trainer" / name, tmp_path / "model")
    return tmp_path / "model"


def test_a_model_folder_equals_its_weights(ckpt, lone_model):
    ckpt.succeed("diff", lone_model, lone_model / "model.safetensors")


def test_a_model_folder_is_edited_into_one_state_dict(ckpt, tmp_path, lone_model):
    out = tmp_path / "out.safetensors"
    ckpt.succeed("edit", lone_model, "--rename", "=net", "-o", out)
    assert set(load(out)) - {"__metadata__"} == {
        f"net.{name}" for name in load(lone_model / "model.safetensors") if name != "__metadata__"
    }


@pytest.mark.parametrize("command", ["repair", "redevice --to cpu", "migrate --to torch-2.6"])
def test_every_command_writes_a_model_folder_as_its_weights(ckpt, tmp_path, lone_model, command):
    weights = lone_model / "model.safetensors"
    for suffix in (".safetensors", ".npz"):
        ckpt.succeed(*command.split(), lone_model, "-o", tmp_path / f"out{suffix}")
        ckpt.succeed("diff", weights, tmp_path / f"out{suffix}")
    assert load(tmp_path / "out.safetensors") == load(weights)


def test_dcp_in_the_safetensors_serialization_is_not_called_damaged(ckpt, tmp_path):
    folder = copy_folder("dcp_grid", tmp_path)
    for rank in folder.glob("*.distcp"):
        rank.write_bytes((FOLDERS / "trainer/model.safetensors").read_bytes())
    result = ckpt("inspect", folder)
    assert_refused(result, "SerializationFormat.SAFETENSORS")
    assert "damaged" not in result.stderr
