"""ckpt edit changes what it is asked to, everywhere that matters, and nothing else."""

import json

import pytest

from fixtures import catalog
from handmade import Module, Tensor, load, save, scalar, state_dict, training_state
from support import assert_refused, snapshot


def named(*names):
    return {name: Tensor([float(i), 1.0]) for i, name in enumerate(names)}


def swapped(live, average):
    """As MMEngine saves with its EMAHook."""
    wrapped = {"steps": scalar(1, "int64")} | {f"module.{n}": t for n, t in live.items()}
    return {"meta": {"mmengine_version": "1"}, "state_dict": average, "ema_state_dict": wrapped}


@pytest.fixture
def edit(ckpt, tmp_path):
    """Saves a value, edits the file, and returns what that wrote."""

    def run(content, *flags, suffix=".pt"):
        out = tmp_path / f"out{suffix}"
        ckpt.succeed("edit", save(tmp_path / f"in{suffix}", content), *flags, "-o", out, "--force")
        return load(out)

    return run


@pytest.fixture
def assert_refuses(ckpt, tmp_path):
    def run(content, flags, *words):
        path = save(tmp_path / "in.pt", content)
        before = snapshot(tmp_path)
        assert_refused(ckpt("edit", path, *flags), *words)
        assert snapshot(tmp_path) == before

    return run


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--rename", "layer1=stem"], ["stem.weight", "layer10.weight", "head.layer1.bias"]),
        (["--rename", "head="], ["layer1.weight", "layer10.weight", "layer1.bias"]),
        (["--rename", "head.=top."], ["layer1.weight", "layer10.weight", "top.layer1.bias"]),
        (["--rename", "=m"], ["m.layer1.weight", "m.layer10.weight", "m.head.layer1.bias"]),
        (["--rename-pattern", r"layer(\d+)=l.\1"], ["l.1.weight", "l.10.weight", "head.l.1.bias"]),
        (["--rename-pattern", "^l=L"], ["Layer1.weight", "Layer10.weight", "head.layer1.bias"]),
        (["--rename-pattern", r"\.=_"], ["layer1_weight", "layer10_weight", "head_layer1_bias"]),
        (
            ["--rename", "head=", "--rename", "layer1=x"],
            ["x.weight", "layer10.weight", "x.bias"],
        ),
    ],
)
@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_renames_in_order(edit, flags, expected, suffix):
    result = edit(
        named("layer1.weight", "layer10.weight", "head.layer1.bias"), *flags, suffix=suffix
    )
    result.pop("__metadata__", None)
    assert list(result.items()) == list(named(*expected).items())


def test_renames_in_average_metadata_and_optimizers(edit):
    def checkpoint(layer, modules):
        name = f"{layer}.weight"
        by_name = {"state": {name: {"step": 1}}, "param_groups": [{"lr": 1.0, "params": [name]}]}
        listed = {"state": {}, "param_groups": [{"params": [0], "param_names": [name]}]}
        swa = {"n_averaged": scalar(2, "int64"), f"module.{name}": Tensor([1.0])}
        model = state_dict(named(name), modules)
        return {"model": model, "ema": named(name), "swa": swa, "a": by_name, "b": listed}

    result = edit(
        checkpoint("module.fc", ["", "module", "module.fc"]) | {"swa": {}}, "--rename", "module="
    )
    assert result == checkpoint("fc", []) | {"swa": {}}
    assert list(result["model"]._metadata) == ["", "fc"]
    assert edit(checkpoint("fc", []), "--rename", "fc=head") == checkpoint("head", [])


def test_renames_below_mmengines_own_prefix(edit):
    result = edit(swapped(named("a.weight"), named("a.weight")), "--rename", "a=b")
    assert result == swapped(named("b.weight"), named("b.weight"))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("ema_net_fc_{}", "ema_net_top_{}"),
        ("model_ema.fc{}", "model_ema.top{}"),
        ("ema.net.fc.{}", "ema.net.top.{}"),
    ],
)
def test_renames_an_average_that_is_kept_among_the_weights(edit, before, after):
    def both(layer, average):
        return named(*(form.format(p) for form in (layer, average) for p in ("weight", "bias")))

    assert edit(both("net.fc.{}", before), "--rename", "net.fc=net.top") == both(
        "net.top.{}", after
    )


def test_leaves_the_keys_beside_loose_weights(edit):
    loose = {"epoch": 3, "history": [1, 2]}
    assert edit(loose | named("fc.weight"), "--rename", "=m.") == loose | named("m.fc.weight")


def test_renames_another_key_in_its_place(edit):
    result = edit(training_state(named("a.weight")), "--rename-key", "model=state_dict")
    assert list(result) == ["state_dict", "optimizer", "scheduler", "epoch"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--rename", "a=b"], ["a.weight", "b.weight"]),
        (["--rename-pattern", "^[ab]=c"], ["c.weight"]),
        (["--rename", "a.weight="], ["nothing would be left"]),
        (["--rename", "a=c", "--rename", "z=y"], ["'z'"]),
        (["--rename", "a"], ["OLD=NEW"]),
        (["--rename-pattern", "(=x"], ["regular expression"]),
        (["--rename-pattern", r"a=\1"], ["no group"]),
        (["--rename-key", "model=epoch"], ["taken"]),
        (["--drop", "absent", "-o", "out.pt"], ["absent"]),
        (["--drop", "epoch"], ["-o"]),
        (["--drop-role", "ema"], ["no ema"]),
        (["--set", "model=1"], ["-o"]),
        (["--set", "epoch=two"], ["two"]),
        (["--set", "epoch=99999999999999999999"], ["fits"]),
        (["--set", "nowhere/x=1"], ["nowhere/x"]),
        (["--set", "epoch=[1"], ["JSON"]),
        (["--set", r'epoch=["C:\users"]'], ["JSON"]),
        (["--set", r'epoch=["a\u0000b"]'], ["JSON"]),
        (["--lr", "0"], ["above 0"]),
        (["--lr", "fast"], ["fast"]),
        (["--lr", "1,2"], ["1 parameter group"]),
        (["--lr", "other=1"], ["other", "optimizer"]),
        ([], ["say what"]),
    ],
)
def test_refuses(assert_refuses, flags, words):
    assert_refuses(training_state(named("a.weight", "b.weight")), flags, *words)


@pytest.mark.parametrize("key", ["head", "head.", "head.*", "h*"])
def test_drops_a_layer_from_weights_and_average(edit, key):
    def both(*names):
        return {"model": named(*names), "ema": named(*names)}

    assert edit(both("body.weight", "head.weight", "head.bias"), "--drop", key) == both(
        "body.weight"
    )


def test_drops_by_whole_segments_and_from_sequences(edit):
    content = {"a": 1, "ab": 2, "list": [1, [2], 3], "pairs": [(1, 2), (1, 2)]}
    result = edit(content, "--drop", "a", "--drop", "list/1", "--drop", "pairs.0.0")
    assert result == {"ab": 2, "list": [1, 3], "pairs": [(2,), (1, 2)]}


def test_a_glob_does_not_reach_into_the_arguments_of_an_object(ckpt, tmp_path):
    out = tmp_path / "out.pt"
    ckpt.succeed("edit", catalog.FILES / "numpy_values-1.8.pt", "--drop", "*1", "-o", out)
    ckpt.succeed("diff", catalog.FILES / "numpy_values-1.8.pt", out, "--filter", "fortran")


def test_dropped_tensors_leave_the_file(edit, tmp_path):
    edit({"a.weight": Tensor([1.0] * 50_000), "b.weight": Tensor([2.0])}, "--drop", "a")
    assert (tmp_path / "out.pt").stat().st_size < 5000


def test_drops_roles_with_the_lists_that_held_them(edit):
    state = training_state(named("a.weight"))
    lightning = {"state_dict": state["model"], "optimizer_states": [state["optimizer"]]}
    assert edit(lightning, "--drop", "optimizer") == {"state_dict": state["model"]}
    assert list(edit(state, "--drop-role", "scheduler")) == ["model", "optimizer", "epoch"]


def test_drops_an_average_wherever_it_is_kept(edit):
    live, average = (
        named("a.weight", "a.bias"),
        {"a.weight": Tensor([8.0, 9.0]), "a.bias": Tensor([7.0, 7.0])},
    )
    among = live | {f"ema_{name.replace('.', '_')}": t for name, t in average.items()}
    assert edit(among, "--drop-role", "ema") == live
    assert edit({"model": live, "ema": average}, "--drop-role", "ema") == {"model": live}
    result = edit(swapped(live, average), "--drop-role", "ema")
    assert result == {"meta": {"mmengine_version": "1"}, "state_dict": live}


@pytest.mark.parametrize(
    ("old", "text", "new"),
    [
        (1, "9007199254740993", 9007199254740993),
        (1, "1e3", 1000),
        (0, "0.5", 0.5),
        (0.5, "2", 2.0),
        (0.5, "-inf", float("-inf")),
        (True, "False", False),
        (True, "None", None),
        ("1.0", "2.0", "2.0"),
        ("a", "b=c", "b=c"),
        (None, "text", "text"),
        (None, '{"a": [1, true]}', {"a": [1, True]}),
        (None, r'{"-1\"2": [1.0, "3", 9007199254740993]}', {'-1"2': [1.0, "3", 2**53 + 1]}),
        ((0.9, 0.5), "[1, 0.25]", (1.0, 0.25)),
        (scalar(1.0, "float16", "cuda:1"), "4", scalar(4.0, "float16", "cuda:1")),
        (scalar(1, "int64"), "-4", scalar(-4, "int64")),
    ],
)
def test_sets_a_value_and_keeps_its_type(edit, old, text, new):
    result = edit({"x": old, "y": old}, "--set", f"x={text}")
    assert repr(result) == repr({"x": new, "y": old})


@pytest.mark.parametrize(
    ("old", "text"), [(scalar(1, "int64"), "0.5"), (scalar(1, "float16"), "1e6")]
)
def test_refuses_a_number_that_a_tensor_cannot_hold(assert_refuses, old, text):
    assert_refuses({"x": old}, ["--set", f"x={text}"], text)


def test_sets_many_and_adds(edit):
    content = {"groups": [{"betas": (0.5, 0.5)} for _ in range(2)], "kept": (0.5, 0.5)}
    result = edit(content, "--set", "groups.*.betas.*=0.25", "--set", "groups/1/new=1")
    assert result["groups"] == [{"betas": (0.25, 0.25)}, {"betas": (0.25, 0.25), "new": 1}]
    assert result["kept"] == (0.5, 0.5)


def test_edits_safetensors_metadata_as_text(edit):
    flags = "--set", "__metadata__/step=7", "--drop", "__metadata__/format"
    assert edit(named("a.weight"), *flags, suffix=".safetensors")["__metadata__"] == {"step": "7"}


def test_setting_what_is_there_writes_nothing(ckpt, tmp_path):
    path = save(tmp_path / "in.pt", {"epoch": 1})
    assert json.loads(ckpt.succeed("edit", path, "--set", "epoch=1", "--json"))["output"] is None


@pytest.mark.parametrize(
    "flags",
    [["--lr", "0.125"], ["--lr", "x0.25"], ["--base-lr", "0.25"], ["--lr", "optimizer=0.125"]],
)
def test_a_new_rate_scales_the_schedule(edit, flags):
    expected = training_state(named("a.weight"), lr=0.125)
    expected["optimizer"]["param_groups"][0]["initial_lr"] = 0.25
    expected["scheduler"]["base_lrs"] = [0.25]
    assert edit(training_state(named("a.weight")), *flags) == expected


def test_a_scheduler_in_its_own_file_follows_by_a_factor(edit, assert_refuses):
    scheduler = training_state({})["scheduler"]
    assert edit(scheduler, "--lr", "x2") == scheduler | {"base_lrs": [2.0], "_last_lr": [1.0]}
    assert_refuses(scheduler, ["--lr", "2"], "x0.5")


def test_twin_optimizers_are_told_apart_by_name_or_refused(edit, assert_refuses):
    def twins(*names):
        parts = [training_state({})[role] for role in ("optimizer", "scheduler") for _ in "gd"]
        return dict(zip(names, parts, strict=True))

    result = edit(twins("opt_g", "opt_d", "sched_d", "sched_g"), "--lr", "opt_g=1")
    assert (result["sched_g"]["base_lrs"], result["sched_d"]["base_lrs"]) == ([2.0], [1.0])
    runs = edit({"a": training_state({}), "b": training_state({})}, "--lr", "b/optimizer=1")
    assert [run["scheduler"]["base_lrs"] for run in runs.values()] == [[1.0], [2.0]]
    assert_refuses(twins("g", "d", "one", "two"), ["--lr", "g=1"], "nothing tells")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (training_state({}, lr=0.0), "--base-lr"),
        (training_state({}, lr=1e-19), "--base-lr"),
        (training_state({}, lr=None), "no rate"),
        (training_state({}, scheduler={"last_batch_iteration": 3}), "saves no rates"),
        (
            training_state({}, scheduler={"last_epoch": 1, "base_lrs": [1.0], "peak_lr": 1.0}),
            "peak_lr",
        ),
        (training_state({}, optimizer_history=[]), "fairseq"),
        (training_state({}, schema=1, optimizers={}, progress={}), "optimizer.lr"),
        (named("a.weight"), "no optimizer"),
    ],
)
def test_refuses_a_rate_that_would_not_last(assert_refuses, content, word):
    assert_refuses(content, ["--lr", "0.1"], word)


def test_scrubs_secrets_and_home_folders(ckpt, tmp_path):
    token = "hf_" + "aB3dE5gH7j" * 3 + "kL9m"
    content = {
        "model": named("a.weight"),
        "args": {"token": token, "data": "/home/alice/set", "n": 1},
    }
    out = tmp_path / "out.pt"
    printed = ckpt.succeed("edit", save(tmp_path / "in.pt", content), "--scrub", "-o", out)
    assert token not in printed
    assert token.encode() not in out.read_bytes() and b"alice" not in out.read_bytes()
    assert (load(out)["model"], load(out)["args"]["n"]) == (content["model"], 1)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_accepts_the_losses_of_a_salvaged_file(ckpt, tmp_path, suffix):
    cut = save(tmp_path / f"cut{suffix}", named("a.weight") | {"b.weight": Tensor([1.0] * 9000)})
    cut.write_bytes(cut.read_bytes()[:9000])
    salvaged = tmp_path / f"salvaged{suffix}"
    ckpt("repair", cut, "-o", salvaged)
    assert "--accept-losses" in ckpt("check", salvaged).stdout
    assert_refused(ckpt("average", salvaged, salvaged, "-o", tmp_path / "mean.pt"), "salvaged")
    assert (
        len(json.loads(ckpt.succeed("edit", "--accept-losses", salvaged, "--json"))["changes"]) == 1
    )
    ckpt.succeed("check", salvaged)
    assert "nothing to change" in ckpt.succeed("edit", "--accept-losses", salvaged)


def test_one_rate_goes_to_the_fastest_of_groups_with_one_base(edit):
    """timm's layer decay gives each group the same initial_lr, and multiplies by lr_scale."""
    groups = [{"lr": s / 2, "initial_lr": 1.0, "lr_scale": s, "params": []} for s in (0.125, 1.0)]
    result = edit({"optimizer": {"state": {}, "param_groups": groups}}, "--lr", "0.25")
    rates = [(g["lr"], g["initial_lr"]) for g in result["optimizer"]["param_groups"]]
    assert rates == [(0.03125, 0.5), (0.25, 0.5)]


@pytest.mark.parametrize(
    "flags",
    [
        ("--drop", "best/a"),
        ("--set", "best/a=2"),
        ("--set", "best/c=2"),
        ("--rename-key", "best/a=c"),
    ],
)
def test_names_the_other_place_of_a_shared_dict(ckpt, tmp_path, flags):
    shared = {"a": 1, "b": 1}
    path = save(tmp_path / "in.pt", {"last": shared, "best": shared})
    text = ckpt.succeed("edit", path, *flags, "-o", tmp_path / "out.pt")
    assert "last is the very same value as best" in text


@pytest.mark.parametrize(
    ("live", "average", "counter", "spelling"),
    [
        ("", "module.", {"n_averaged": scalar(2, "int64")}, ""),  # AveragedModel
        ("_orig_mod.", "module.", {"n_averaged": scalar(2, "int64")}, "_orig_mod."),
        ("module.", "", {}, ""),
        ("module.", "", {}, "module."),
        ("", "module.", {}, ""),
        ("module._orig_mod.", "module.", {}, "module."),
        ("_fsdp_wrapped_module.", "", {}, ""),
        ("_checkpoint_wrapped_module._orig_mod.", "_orig_mod.", {}, "_orig_mod."),
    ],
)
def test_a_name_reaches_weights_and_average_under_other_wrappers(
    edit, live, average, counter, spelling
):
    def checkpoint(*layers):
        return {
            "model": named(*(f"{live}{layer}.weight" for layer in layers)),
            "ema": counter | named(*(f"{average}{layer}.weight" for layer in layers)),
        }

    before = checkpoint("body", "head")
    assert edit(before, "--drop", f"{spelling}head") == checkpoint("body")
    assert edit(before, "--rename", f"{spelling}head={spelling}fc") == checkpoint("body", "fc")


def test_says_that_an_average_without_names_keeps_a_dropped_layer(ckpt, tmp_path):
    weights = named("body.weight", "head.weight")
    ema = {"decay": 0.5, "shadow_params": list(named(*weights).values())}
    path = save(tmp_path / "in.pt", {"model": weights, "ema": ema})
    text = ckpt.succeed("edit", path, "--drop", "head", "-o", tmp_path / "out.pt")
    assert "nothing was dropped from the EMA" in text


@pytest.mark.parametrize(
    ("rule", "piece"),
    [
        (r"^.*?\.=", "*?"),
        (r"(a)=\g<1>", r"\g"),
        ("(a)=$1", "$1"),
        (r"a\D=b", r"\D"),
        (r"[\sa]=b", r"\s"),
    ],
)
def test_refuses_a_pattern_that_would_not_mean_what_it_does_elsewhere(assert_refuses, rule, piece):
    assert_refuses(named("net.a.weight"), ["--rename-pattern", rule], piece)


@pytest.mark.parametrize("pattern", [r"^[\w]+", r"^\w+", r"^[[:alpha:]_\d]+", r"^[^.*?]+"])
def test_classes_in_a_pattern(edit, pattern):
    assert edit(named("new_1.weight"), "--rename-pattern", f"{pattern}=x") == named("x.weight")


@pytest.mark.parametrize("text", ["0", "[1, 2]", "None"])
def test_a_weight_does_not_become_a_python_value(assert_refuses, text):
    assert_refuses(named("fc.bias"), ["--set", f"fc.bias={text}"], "no tensor")


@pytest.mark.parametrize("kind", [list, tuple])
def test_positions_are_the_inputs_after_a_drop(edit, kind):
    flags = "--drop", "x/0", "--drop", "x/1", "--drop", "x/3", "--set", "x/2=7", "--set", "x/4=8"
    assert edit({"x": kind(range(6))}, *flags) == {"x": kind([7, 8, 5])}
    assert edit(kind(range(4)), "--drop", "0", "--drop", "1", "--set", "3=7") == kind([2, 7])


def test_a_pickled_layer_is_not_left_without_its_tensors(ckpt, assert_refuses, tmp_path):
    model = Module(children={name: Module(named("weight")) for name in ("body", "head")})
    out = tmp_path / "out.pt"
    assert_refuses({"model": model}, ["--drop", "head", "-o", out], "whole module")
    ckpt.succeed("edit", tmp_path / "in.pt", "--drop", "model/_modules/head", "-o", out)


def test_refuses_a_rate_for_an_optimizer_without_groups(ckpt, tmp_path):
    state = catalog.ARRAYS / "train_state.msgpack"
    assert_refused(ckpt("edit", state, "--lr", "0.1", "-o", tmp_path / "out.msgpack"), "groups")


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".npy"])
@pytest.mark.parametrize(
    "content",
    [{"model": named("a")}, named("a") | {"epoch": 1}, {0: Tensor([1.0])}, [Tensor([1.0])]],
)
def test_a_flat_format_refuses_what_it_cannot_hold(ckpt, tmp_path, content, suffix):
    path, out = save(tmp_path / "in.pt", content), tmp_path / f"out{suffix}"
    assert_refused(ckpt("edit", path, "--scrub", "-o", out), "holds only", "ckpt convert")
    assert not out.exists()


def test_safetensors_keeps_its_own_name_for_itself(ckpt, tmp_path):
    path = save(tmp_path / "in.pt", named("a", "__metadata__"))
    assert_refused(ckpt("convert", path, tmp_path / "out.safetensors"), "__metadata__", "rename")
