"""JSON models as people write them: blocks, ties, first values, precisions and mistakes."""

import json
import math
import statistics

import pytest

import data_files
from tiny_run import history, read_checkpoint

FLATTEN = {"op": "flatten", "name": "pixels", "inputs": ["image"]}
LOSS = {"op": "cross_entropy", "inputs": ["head", "label"]}
STAGE = {
    "inputs": ["x"],
    "variables": {"before": 16, "after": "before"},
    "layers": [
        {"op": "linear", "name": "fc", "in_features": "before", "out_features": "after"},
        {"op": "relu", "name": "active"},
        {
            "name": "shortcut",
            "inputs": ["x"],
            "if": "before != after",
            "layers": [{"op": "linear", "in_features": "before", "out_features": "after"}],
        },
        {"op": "add", "inputs": ["active", "shortcut"]},
    ],
}


def linear(name, before=16, after=16, **more):
    return {"op": "linear", "name": name, "in_features": before, "out_features": after, **more}


def model(*layers, width=16, **more):
    """The arguments for a run of these layers between the pixels and the logits."""
    whole = {"layers": [FLATTEN, *layers, linear("head", width, 3), LOSS], **more}
    return "--set", f"model={json.dumps(whole)}", "--set", "validation=null"


def weights(train, *args, step=2, out=None):
    train(*args, "--stop-at", step, out=out)
    return read_checkpoint((out or train.out) / f"step_{step}.pth")["model"]


def test_blocks_name_and_size_their_tensors_as_pytorch_would(train):
    narrowing = {"before": "base // (i - 1)", "after": "base // i"}
    saved = weights(
        train,
        *model(
            {"block": "stage", "name": "body", "repeat": "depth"},
            {"block": "stage", "name": "body", "repeat": 1, "first": 2, "with": narrowing},
            {"block": "stage", "name": "skipped", "repeat": 0},
            width="base / 2",
            blocks={"stage": STAGE},
            variables={"base": 16, "depth": "base % 7"},
        ),
    )
    sizes = [(name, len(values)) for name, values in saved.items() if name.endswith("weight")]
    assert sizes == [
        ("body.0.fc.weight", 256),
        ("body.1.fc.weight", 256),
        ("body.2.fc.weight", 128),
        ("body.2.shortcut.0.weight", 128),
        ("head.weight", 24),
    ]


def test_a_shared_block_trains_like_tied_layers(train):
    tie = {"weight": "a.0.weight", "bias": "a.0.bias"}
    tied = model({"name": "a", "layers": [linear("0")]}, linear("b", tie=tie))
    shared = model(
        {"block": "one", "name": "a"},
        {"block": "one", "name": "b", "share": "a"},
        blocks={"one": {"layers": [linear("0")]}},
    )
    same_head = ("--set", 'model.layers.3.init={"weight": 0, "bias": 0}')
    with_ties = weights(train, *tied, *same_head, step=5, out=train.folder / "tied")
    assert [with_ties.pop(f"b.{key}") for key in tie] == [with_ties[key] for key in tie.values()]
    assert weights(train, *shared, *same_head, step=5) == with_ties


def test_frozen_weights_stay_while_gradients_pass_through(train):
    args = model(linear("first"), {"name": "ice", "frozen": True, "layers": [linear("fc")]})
    early, late = weights(train, *args), weights(train, *args, "--resume", step=4)
    unchanged = [name for name in early if early[name] == late[name]]
    assert unchanged == ["ice.fc.weight", "ice.fc.bias"]


def test_first_values(train):
    layers = [
        linear("plain", 16, 400),
        linear("normal", 400, 16, init={"weight": {"normal": [1, "1 / 4"]}, "bias": 0.5}),
        linear("uniform", init={"weight": {"uniform": [-0.02, 0]}, "bias": list(range(16))}),
        {"op": "layer_norm", "name": "norm", "normalized_shape": 16},
    ]
    saved = weights(train, *model({"name": "n", "frozen": True, "layers": layers}))
    plain, normal = saved["n.plain.weight"], saved["n.normal.weight"]
    assert (min(plain), max(plain)) == pytest.approx((-0.25, 0.25), abs=1e-3)
    assert (statistics.mean(normal), statistics.stdev(normal)) == pytest.approx((1, 0.25), abs=0.01)
    assert max(normal) > 1.75, "a uniform distribution has no such tail"
    assert -0.02 <= min(saved["n.uniform.weight"]) < max(saved["n.uniform.weight"]) <= 0
    assert saved["n.normal.bias"] == [0.5] * 16 and saved["n.uniform.bias"] == list(range(16))
    assert saved["n.norm.weight"] == [1] * 16 and saved["n.norm.bias"] == [0] * 16


def test_an_embedding_starts_normal_but_for_its_padding(train):
    table = {"op": "embedding", "name": "table", "inputs": ["label"], "padding_idx": 1}
    table |= {"num_embeddings": 3, "embedding_dim": 2000, "frozen": True}
    values = weights(train, *model(table, width=2000))["table.weight"]
    assert values[2000:4000] == [0] * 2000
    assert statistics.stdev(values[:2000] + values[4000:]) == pytest.approx(1, abs=0.05)


def test_constants_are_used_but_not_saved(train):
    def losses(scale):
        constant = {"op": "constant", "name": "scale", "shape": 1, "init": [scale]}
        out = train.folder / str(scale)
        saved = weights(
            train, *model(constant, {"op": "mul", "inputs": ["pixels", "scale"]}), out=out
        )
        assert list(saved) == ["head.weight", "head.bias"]
        return history(out)

    train(*model(), "--stop-at", 2)
    assert losses(1) == history(train.out) != losses(2)


def test_dropout_differs_by_step_and_resumes_exactly(train):
    still = (
        "--set",
        "optimizer.lr=0",
        "--set",
        "data.batch_size=45",
        "--set",
        "data.shuffle=false",
    )
    args = (*model({"op": "dropout"}), *still)
    train(*args, "--stop-at", 6, out=train.folder / "whole")
    train(*args, "--stop-at", 3)
    train(*args, "--stop-at", 6, "--resume")
    assert history(train.out) == history(train.folder / "whole")
    assert len({line["loss"] for line in history(train.out)}) == 6


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [{"block": "stage", "name": "body", "repeat": 2, "with": {"after": 8}}],
            "layer body.1.fc: in_features is 16 but the input has shape [8, 8]",
        ),
        ([{"op": "attention", "name": "mix", "num_heads": 2}], "layer mix: needs q, k and v"),
        ([{"op": "layer_norm", "name": "ln", "normalized_shape": 4}], "layer ln: normalized_shape"),
        ([{"op": "reshape", "name": "r", "shape": [0, 5, -1]}], "layer r: cannot reshape [8, 16]"),
        ([{"op": "add", "name": "a", "inputs": ["image", "pixels"]}], "layer a: cannot add shapes"),
        ([{"op": "cat", "name": "c", "inputs": ["image", "pixels"]}], "layer c: cannot join"),
        (
            [{"op": "matmul", "name": "m", "inputs": ["image", "pixels"]}],
            "layer m: cannot multiply",
        ),
        ([{"op": "mean", "name": "m", "dim": 2}], "layer m: there is no dimension 2"),
        ([{"op": "slice", "name": "s", "dim": 1, "start": 16}], "layer s: takes nothing"),
        ([{"op": "permute", "name": "p", "dims": [0, 0]}], "layer p: dims must name each"),
        ([{"op": "mul", "name": "m"}], 'layer m: needs either a second input or "other"'),
        ([{"op": "randn", "name": "z", "shape": [10**9] * 3}], "layer z: gives shape"),
        ([linear("a"), linear("b", 16, 4, tie={"weight": "a.weight"})], "a.weight has shape"),
        ([linear("a", tie={"weight": "b.weight"})], 'no earlier layer has a tensor "b.weight"'),
        ([linear("a", init={"wieght": 0})], "it has: weight, bias"),
        ([linear("a", init={"bias": [1, 2]})], "one first value for each element"),
        ([linear("a", init={"bias": {"normal": [0, -1]}})], "model.layers.1.init.bias"),
        ([linear("a", "widht")], "widht is no variable; did you mean"),
        ([linear("a", "width / 3")], "in_features: must be a whole number"),
        ([linear("a", "(width")], "a bracket is open"),
        ([linear("a", "width / 0")], "not finite"),
        ([linear("a", "(" * 999)], "model.layers.1.in_features"),
        ([{"block": "stag"}], '"stag" is unknown; did you mean'),
        ([{"block": "stage", "with": {"afetr": 8}}], "model.layers.1.with.afetr"),
        ([{"block": "stage", "inputs": ["pixels", "image"]}], "the block takes 1"),
        ([{"block": "endless"}], "a block that uses itself"),
        ([{"op": "relu", "repeat": -1}], "model.layers.1.repeat"),
    ],
)
def test_a_mistake_in_a_model_is_named(train, layers, message):
    blocks = {"stage": STAGE, "endless": {"layers": [{"block": "endless"}]}}
    assert message in train.refuse(*model(*layers, blocks=blocks, variables={"width": 16}))


def test_a_deep_model_resumes_with_the_same_bits(train):
    deep = model({"block": "stage", "name": "body", "repeat": 300}, blocks={"stage": STAGE})
    deep = (*deep, "--set", 'model.blocks.stage.layers.0.init={"weight": 0, "bias": 0.001}')
    whole = weights(train, *deep, out=train.folder / "whole")
    train(*deep, "--stop-at", 1)
    assert weights(train, *deep, "--resume") == whole
    assert len(whole) == 602


@pytest.mark.parametrize(
    ("shape", "target", "rare"), [([1, 2, 2], [0.25, 1, 0.75, 0], 1.25), ([1, 2], [0, 1], 1)]
)
def test_a_target_of_floats_is_told_apart_by_its_shape(train, shape, target, rare):
    logits = ("F32", [1, 2, 2], [0, 0, math.log(3), math.log(3)])
    data_files.safetensors(train.folder / "d.safetensors", x=logits, y=("F32", shape, target))
    layers = [data_files.passed("x"), {"op": "cross_entropy", "inputs": ["out", "y"]}]
    data_files.configure(train, layers, {"file": "d.safetensors"})
    expected = -(rare * math.log(0.25) + (2 - rare) * math.log(0.75)) / 2
    assert data_files.losses(train) == [pytest.approx(expected, rel=1e-5)]


def test_a_precision_that_the_cpu_lacks_is_refused_before_anything_is_written(train, monkeypatch):
    assert "--precision fp16 is not available on cpu" in train.refuse("--precision", "fp16")
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert "--precision bf16 is not available on cpu; use: fp32" in train.refuse(
        "--precision", "bf16"
    )
