"""ckpt diff finds every difference, and none where values are only held another way."""

import argparse
import json
import math
import pathlib
import random
import shutil
import subprocess

import pytest

from fixtures import catalog
from handmade import Tensor, load, save, scalar, training_state, unpacked
from support import assert_refused, copy_fixture, flip_bit

NAN, INF = math.nan, math.inf
FIXTURES = sorted(p.name for p in catalog.FILES.iterdir() if p.is_file() and p.suffix != ".json")


def weights(**changed):
    plain = {
        "a.weight": [3.0, 4.0],
        "a.bias": [0.5],
        "b.weight": [6.0, 8.0],
        "c.weight": [1.0, 2.0],
    }
    changed = {name.replace("_", "."): values for name, values in changed.items()}
    return {name: Tensor(values) for name, values in {**plain, **changed}.items()}


@pytest.fixture
def diff(ckpt, tmp_path):
    """Saves two values and compares them. Returns the report, with its entries by path."""

    def run(a, b, *flags, suffixes=(".pt", ".pt")):
        files = save(tmp_path / f"a{suffixes[0]}", a), save(tmp_path / f"b{suffixes[1]}", b)
        result = ckpt("diff", *files, "--json", *flags)
        assert result.returncode in (0, 1), result.stderr
        report = json.loads(result.stdout)
        text = ckpt("diff", *files, *flags)
        assert text.returncode == result.returncode == (0 if report["equal"] else 1)
        entries = {entry["path"]: entry for entry in report["entries"]}
        changes = {path: entry["changes"] for path, entry in entries.items()}
        return {**report, "entries": entries, "changes": changes, "text": text.stdout}

    return run


def test_measures_each_tensor_and_ranks_the_layers(diff):
    report = diff(weights(), weights(a_weight=[3.0, 5.0], b_weight=[9.0, 12.0]))
    assert report["changes"] == {"a.weight": ["value"], "b.weight": ["value"]}
    moved = report["entries"]["b.weight"]
    assert [moved[key] for key in ("elements", "differing", "largest", "relative")] == [
        2,
        2,
        4,
        0.5,
    ]
    assert report["entries"]["a.weight"]["differing"] == 1
    layers = [(layer["name"], layer["differing"]) for layer in report["layers"]]
    assert layers == [("b", 2), ("a", 1), ("c", 0)]
    assert report["roles"][0]["relative"] == pytest.approx(math.sqrt(26 / 130.25))
    assert "did not move\n  c\n" in report["text"]


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int64"])
def test_finds_one_element_at_the_end_of_a_long_tensor(diff, dtype):
    same = [1] * 200_001
    entry = diff(Tensor([*same, 2], dtype), Tensor([*same, 5], dtype))["entries"][""]
    assert (entry["differing"], entry["largest"]) == (1, 3)


@pytest.mark.parametrize("atol", [0, 0.1, 100])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float16", 1), ("float16", 1e-6), *(("float32", 10.0**e) for e in (-41, -30, -12, 0, 9, 37))],
)
def test_long_tensors_are_measured_well_at_any_scale(diff, dtype, scale, atol):
    draw = random.Random(0).uniform
    a = [draw(-1, 1) * scale for _ in range(20_001)]
    b = [x + draw(-0.2, 0.2) * scale * (i % 3 > 0) for i, x in enumerate(a)]
    a, b = (unpacked(Tensor(values, dtype).data(), dtype) for values in (a, b))
    steps = [abs(x - y) for x, y in zip(a, b, strict=True)]
    report = diff({"w": Tensor(a, dtype)}, {"w": Tensor(b, dtype)}, "--atol", atol * scale)
    [role] = report["roles"]
    assert role["differing"] == sum(step > atol * scale for step in steps)
    assert role["largest"] == pytest.approx(max(steps), rel=2e-7, abs=0)
    assert role["relative"] == pytest.approx(math.hypot(*steps) / math.hypot(*a), rel=1e-5)


def test_names_every_kind_of_change(diff):
    a = {"w.gone": Tensor([1.0]), "w.old": Tensor([7.0, 8.0]), "w.shape": Tensor([1.0, 2.0])}
    b = {"w.come": Tensor([2.0]), "w.new": Tensor([7.0, 8.0]), "w.shape": Tensor([1.0, 2.0, 3.0])}
    a |= {"w.dtype": Tensor([1.0]), "w.device": Tensor([1.0])}
    b |= {"w.dtype": Tensor([1.0], "float16"), "w.device": Tensor([1.0], device="cuda:1")}
    report = diff(training_state(a), training_state(b, lr=0.25, step=4))
    assert report["changes"] == {
        "model/w.gone": ["removed"],
        "model/w.come": ["added"],
        "model/w.old": ["renamed"],
        "model/w.shape": ["shape"],
        "model/w.dtype": ["dtype"],
        "model/w.device": ["device"],
        "optimizer/state/0/step": ["value"],
        "optimizer/param_groups/0/lr": ["value"],
        "scheduler/_last_lr": ["value"],
    }
    for words in "0.5 -> 0.25", "3 -> 4", "cpu -> cuda:1", "renamed to model/w.new":
        assert words in report["text"]


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "net."])
def test_sees_through_a_prefix_although_the_values_moved(diff, prefix):
    wrapped = {prefix + name: tensor for name, tensor in weights(a_bias=[1.0]).items()}
    changes = diff(weights(), wrapped)["changes"]
    assert changes.pop("a.bias") == ["renamed", "value"]
    assert list(changes.values()) == [["renamed"]] * 3


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Tensor([NAN, INF, 0.0]), Tensor([NAN, INF, -0.0])),
        (NAN, NAN),
        (Tensor([1, 2, 3, 4], shape=(2, 2)), Tensor([1, 3, 2, 4], shape=(2, 2), strides=(1, 2))),
        ((0.9, 0.999), [0.9, 0.999]),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({0, 8, 16}, {16, 8, 0}),
        (Tensor([]), Tensor([])),
    ],
)
def test_equal(diff, a, b):
    assert diff({"x": a}, {"x": b})["changes"] == {}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (Tensor([NAN, 1.0]), Tensor([1.0, NAN])),
        (Tensor([INF, 1.0]), Tensor([-INF, 1.0])),
        (Tensor([2**62, 0], "int64"), Tensor([2**62 + 1, 0], "int64")),
        (Tensor([1e-300, 1e300], "float64"), Tensor([2e-300, 1e300], "float64")),
        (2**62 + 1, scalar(2**62, "int64")),
        (2**80, 2**80 + 1),
        ("x" * 5000 + "a", "x" * 5000 + "b"),
        ([1, 2], [2, 1]),
        ([1], [1, 1]),
        ([1], [Tensor([1.0, 1.0])]),
        ({1, 4}, {2, 3}),
        ({0: 1}, {"0": 1}),
        ({}, None),
        ({}, {"a": 1}),
        ([], {"a": []}),
        (None, {"a": 1}),
        ("1", 1),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_different(diff, a, b):
    assert not diff({"x": a}, {"x": b})["equal"]
    assert not diff({"x": b}, {"x": a})["equal"]


def test_a_step_is_the_same_as_a_tensor_or_an_integer(diff):
    report = diff(training_state(weights(), step=scalar(3)), training_state(weights(), step=3))
    assert report["equal"]
    assert report["changes"] == {"optimizer/state/0/step": ["storage"]}


@pytest.mark.parametrize(
    ("flags", "differing"),
    [((), 2), (("--atol", 0.5), 1), (("--rtol", 0.25), 1), (("--atol", 0.5, "--rtol", 0.1), 0)],
)
def test_tolerances(diff, flags, differing):
    report = diff(Tensor([0.5, 100.0]), Tensor([1.0, 102.0]), "--all", *flags)
    assert report["entries"][""]["differing"] == differing
    assert report["equal"] == (differing == 0)


@pytest.mark.parametrize(
    ("dtype", "scale"), [("float32", 1.0), ("float32", 1e-20), ("float32", 1e-41), ("float16", 1.0)]
)
@pytest.mark.parametrize(
    ("atol", "rtol"), [(0, 0.1), (0, 0.25), (0.1, 0), (0.03, 0.07), (0, 1e-60), (0, 1e60)]
)
def test_long_tensors_are_counted_as_doubles_would_be(diff, dtype, scale, atol, rtol):
    """The first half lies as near the edge of the tolerance as the type allows."""
    rng, atol = random.Random(1), atol * scale
    b = [rng.choice([0, 1, 1, 1]) * rng.uniform(-2, 2) * scale for _ in range(20_000)]
    factors = [1 if i < len(b) // 2 else rng.uniform(-2, 2) for i in range(len(b))]
    a = [y + f * min(atol + rtol * abs(y), scale) for y, f in zip(b, factors, strict=True)]
    a[0] += 50 * scale  # so that no later block holds the largest difference
    a, b = (unpacked(Tensor(side, dtype).data(), dtype) for side in (a, b))

    report = diff(Tensor(a, dtype), Tensor(b, dtype), "--all", "--atol", atol, "--rtol", rtol)

    beyond = sum(abs(x - y) > atol + rtol * abs(y) for x, y in zip(a, b, strict=True))
    assert report["entries"][""]["differing"] == beyond


def test_no_tolerance_covers_a_nan(diff):
    assert not diff(Tensor([1.0, 1.0]), Tensor([1.0, NAN]), "--atol", 1e300)["equal"]


def test_values_only(diff):
    half = {f"module.{n}": Tensor(t.values, "float16") for n, t in weights().items()}
    assert not diff(weights(), half)["equal"]
    assert diff(weights(), half, "--values-only")["equal"]


def test_filters(diff):
    a, b = training_state(weights()), training_state(weights(b_weight=[0.0, 0.0]), lr=0.1)
    assert diff(a, b, "--filter", "model/a.*", "--filter", "epoch")["equal"]
    assert list(diff(a, b, "--only", "weights")["changes"]) == ["model/b.weight"]


def test_lines_up_a_framework_with_bare_weights(diff):
    on_gpu = {name: Tensor(t.values, device="cuda:0") for name, t in weights().items()}
    lightning = {"pytorch-lightning_version": "2.0.0", "state_dict": on_gpu}
    formats = (".ckpt", ".safetensors")
    report = diff(lightning, weights(), suffixes=formats)
    assert report["changes"] == {"pytorch-lightning_version": ["removed"]}
    assert diff(lightning, weights(), "--only", "weights", suffixes=formats)["equal"]


def test_knows_that_mmengine_swaps_weights_and_average(diff):
    live, average = weights(), weights(a_bias=[9.0])
    wrapped = {"steps": scalar(1, "int64")} | {f"module.{n}": t for n, t in live.items()}
    swapped = {"meta": {"mmengine_version": "1"}, "state_dict": average, "ema_state_dict": wrapped}
    assert diff(swapped, live, "--only", "weights")["equal"]
    assert diff(swapped, average, "--only", "ema")["equal"]
    assert not diff(swapped, average, "--only", "weights")["equal"]


def test_a_wrapped_average_equals_its_export(diff):
    average = weights(a_bias=[9.0])
    wrapped = {"n_averaged": scalar(5, "int64")} | {f"module.{n}": t for n, t in average.items()}
    saved = {"model": weights(), "ema": wrapped}
    assert diff(saved, average, "--only", "ema")["equal"]
    assert diff(average, saved, "--only", "ema")["equal"]
    assert not diff(saved, weights(), "--only", "ema")["equal"]
    del average["a.bias"]  # one element, as the counter has
    assert not diff(saved, average, "--only", "ema")["equal"]


def test_a_bare_tensor_against_its_named_copy(diff):
    assert diff(Tensor([1.0, 2.0]), {"tensor": Tensor([1.0, 2.0])})["equal"]
    assert not diff({"tensor": Tensor([1.0, 2.0])}, Tensor([1.0, 3.0]))["equal"]


def test_extra_state_lines_up_with_its_weights(diff):
    extra = weights() | {"a._extra_state": "x"}
    assert diff({"model": extra}, extra)["equal"]


def test_a_role_under_another_key_is_renamed(diff):
    changes = diff({"model": weights()}, {"net": weights()})["changes"]
    assert list(changes.values()) == [["renamed"]] * 4


def test_a_tie_that_safetensors_stores_once_is_not_missing(diff):
    shared = [1.0, 2.0]
    tied, once = (
        {"a.weight": Tensor(shared), "b.weight": Tensor(shared)},
        {"a.weight": Tensor(shared)},
    )
    assert diff(tied, once, suffixes=(".pt", ".safetensors"))["changes"] == {
        "b.weight": ["storage"]
    }
    assert diff(once, tied, suffixes=(".safetensors", ".pt"))["equal"]
    assert diff(tied, once)["changes"] == {"b.weight": ["removed"]}


def test_header_metadata_counts_between_safetensors_files(ckpt, tmp_path):
    a = save(tmp_path / "a.safetensors", weights(), {"format": "pt"})
    b = save(tmp_path / "b.safetensors", weights(), {"format": "pt", "author": "x"})
    assert ckpt("diff", a, b).returncode == 1


@pytest.mark.parametrize("name", FIXTURES)
def test_every_fixture_equals_itself(ckpt, name):
    path = catalog.FILES / name
    assert json.loads(ckpt.succeed("diff", path, path, "--json"))["entries"] == []
    assert name not in ckpt.succeed("diff", "--textconv", path)


@pytest.mark.parametrize("other", ["itself", "one that lacks it"])
def test_a_failed_checksum_is_never_equal(ckpt, tmp_path, other):
    damaged = save(tmp_path / "damaged.pt", weights())
    flip_bit(damaged, "data/2")
    partner = damaged if other == "itself" else save(tmp_path / "b.pt", {"epoch": 1})
    for pair in (damaged, partner), (partner, damaged):
        assert_refused(ckpt("diff", *pair), damaged, "b.weight", "checksum")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["absent.pt"], "absent.pt"),
        ([], "two checkpoints"),
        (["a.pt", "--atol", "-1"], "--atol"),
        (["a.pt", "--rtol", "nan"], "--rtol"),
        (["a.pt", "--filter", "nowhere"], "selected"),
        (["a.pt", "--only", "wheights"], "weights"),
        (["a.pt", "--textconv"], "one checkpoint"),
    ],
)
def test_refuses(ckpt, tmp_path, arguments, word):
    save(tmp_path / "a.pt", weights())
    assert_refused(ckpt("diff", "a.pt", *arguments, cwd=tmp_path), word)


def test_refuses_a_broadcast_that_would_never_end(ckpt, tmp_path):
    path = save(tmp_path / "a.pt", {"w": Tensor([1.0], shape=(2**50,), strides=(0,))})
    assert_refused(ckpt("diff", path, path), "far more elements")


def test_text_from_the_files_stays_text(ckpt, tmp_path):
    a = save(tmp_path / "a.pt", {"\x1b[2J.weight": Tensor([1.0, 2.0]), "note": "\x1b]0;"})
    b = save(tmp_path / "b.pt", {"\x1b[2J.weight": Tensor([2.0, 2.0]), "note": "\n\x07"})
    for text in ckpt("diff", a, b).stdout, ckpt.succeed("diff", "--textconv", b):
        assert "\\x1b[2J" in text and not {"\x1b", "\x07"} & set(text)


def test_textconv_ignores_the_container(ckpt, tmp_path):
    plain = copy_fixture("adamw-2.13.pt", tmp_path)
    ckpt.succeed("redevice", plain, "--to", "cpu", "-o", tmp_path / "rewritten.pt")
    texts = [ckpt.succeed("diff", "--textconv", path) for path in tmp_path.iterdir()]
    assert texts[0] == texts[1]


def test_git_shows_the_lines_that_changed(ckpt, tmp_path):
    def git(*words):
        settings = ["-c", f"diff.ckpt.textconv='{ckpt.path}' diff --textconv"]
        command = [shutil.which("git"), *settings, *words]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout

    git("init")
    (tmp_path / ".gitattributes").write_text("*.pt diff=ckpt\n")
    state = load(save(tmp_path / "model.pt", training_state(weights())))
    git("add", ".")
    save(tmp_path / "model.pt", {**state, "model": weights(b_weight=[6.0, 9.0]), "epoch": 2})
    lines = git("diff", "--no-color").decode().splitlines()[4:]
    changed = [line.split(":")[0] for line in lines if line[0] in "+-"]
    assert changed == ["-model/b.weight", "+model/b.weight", "-epoch", "+epoch"]


@pytest.mark.parametrize("sharded", [True, False])
def test_the_config_beside_shards_counts(ckpt, tmp_path, sharded):
    def folder(name, sharded, **config):
        (path := tmp_path / name).mkdir()
        (path / "config.json").write_text(json.dumps(config))
        file = "model-00001-of-00001.safetensors" if sharded else "model.safetensors"
        save(path / file, weights())
        if sharded:
            index = {"weight_map": dict.fromkeys(weights(), file)}
            (path / "model.safetensors.index.json").write_text(json.dumps(index))
        return path

    a = folder("a", True, rope_theta=1, window=8)
    ckpt.succeed("diff", a, folder("same", sharded, rope_theta=1, window=8))
    ckpt.succeed("diff", a, save(tmp_path / "bare.safetensors", weights()))
    report = json.loads(ckpt("diff", a, folder("b", sharded, rope_theta=2), "--json").stdout)
    assert {entry["path"]: entry["changes"] for entry in report["entries"]} == {
        "config.json/rope_theta": ["value"],
        "config.json/window": ["removed"],
    }


@pytest.mark.parametrize(
    "make", [lambda x: [x], lambda x: {"x": [x]}, lambda x: Tensor([x]), pathlib.PurePosixPath]
)
def test_attributes_that_share_a_value_are_each_compared(diff, make):
    def args(a, b, c):
        return {"args": argparse.Namespace(a=a, b=b, c=c)}

    first, second = ("1", "2") if make is pathlib.PurePosixPath else (1, 2)
    one, two = make(first), make(second)
    assert not diff(args(one, two, one), args(one, two, two))["equal"]
    assert diff(args(one, two, one), args(one, two, make(first)))["equal"]
