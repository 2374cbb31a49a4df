"""Training models from torch.export archives, against PyTorch's runs of the same modules."""

import json
import struct
import zipfile

import pytest

import tiny_run
from fixtures import archives

DATA = archives.FOLDER / "data.npz"
STEPS, HALF = 12, 6


def configure(train, model, **changes):
    config = {
        "model": model if isinstance(model, dict) else str(model),
        "data": {"file": str(DATA), "batch_size": 4, "shuffle": False},
        "optimizer": {"type": "AdamW", "lr": 0.01},
        "steps": STEPS,
    }
    train.config.write_text(json.dumps({**config, **changes}, default=str))


def archive(name):
    return archives.FOLDER / f"{name}.pt2"


def assert_follows(train, name, start=0):
    losses = tiny_run.logged(train.out, "loss")
    assert losses == pytest.approx(archives.EXPECTED[name]["losses"][start:], rel=2e-4)


def assert_ends_like_pytorch(train):
    weights = train.folder / "weights.pth"
    train.ckpt.succeed("convert", train.out / f"step_{STEPS}.pth", weights, "--only", "weights")
    train.ckpt.succeed("diff", weights, archives.FOLDER / "everything-end.pth", "--atol", "1e-4")


def data_with(train, **arrays):
    """Replaces arrays by (NumPy's type, struct's, shape, values)."""
    path = train.folder / "data.npz"
    with zipfile.ZipFile(DATA) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if name[:-4] not in arrays:
                new.writestr(name, old.read(name))
        for name, (kind, code, shape, values) in arrays.items():
            header = f"{{'descr': '{kind}', 'fortran_order': False, 'shape': {shape}, }}\n".encode()
            start = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header))
            new.writestr(
                f"{name}.npy", start + header + struct.pack(f"<{len(values)}{code}", *values)
            )
    return f"data.file={path}"


def stored(name, code, count):
    with zipfile.ZipFile(DATA) as data:
        layout = f"<{count}{code}"
        return struct.unpack(layout, data.read(f"{name}.npy")[-struct.calcsize(layout) :])


@pytest.mark.parametrize("release", archives.LAYOUTS)
def test_every_layout_trains_like_pytorch(train, release):
    configure(train, archives.everything(release))
    assert "warning" not in train().stderr
    assert_follows(train, "everything")
    assert_ends_like_pytorch(train)
    train.assert_saves_resume_exactly()
    save = train.out / f"step_{STEPS}.pth"
    tensors = json.loads(train.ckpt.succeed("inspect", "--json", save))["tensors"]
    expected = archives.EXPECTED["everything"]
    assert [t["path"][1] for t in tensors if t["path"][0] == "model"] == expected["state_dict"]
    (optimizer,) = tiny_run.read_checkpoint(save)["optimizers"].values()
    assert optimizer["param_groups"][0]["param_names"] == expected["parameters"]
    idle = [name.startswith(("spare", "fixed")) for name in expected["parameters"]]
    assert list(optimizer["state"]) == [i for i, skipped in enumerate(idle) if not skipped]


@pytest.mark.parametrize("name", ["plain", "views", "scored", "itemised", "masked"])
def test_models_follow_pytorch(train, name):
    configure(train, archive(name))
    notes = train().stderr
    assert ("leaves out its last 2 samples" in notes) == (name == "plain")
    assert_follows(train, name)


def test_staged_steps_follow_pytorch(train):
    configure(train, archives.everything(), nan_guard={"patience": 1})
    train()
    assert_ends_like_pytorch(train)


def test_accumulation_equals_a_larger_batch(train):
    configure(train, archive("views"), steps=2)
    train("--set", "data.batch_size=6", out=train.folder / "whole")
    train("--set", "data.batch_size=3", "--set", "accumulate=2")
    logs = [tiny_run.read_log(out) for out in (train.out, train.folder / "whole")]
    assert logs[0][1]["loss"] == pytest.approx(logs[1][1]["loss"], rel=1e-5)


def test_resumes_pytorchs_checkpoint(train):
    configure(train, archives.everything())
    train("--resume", archives.FOLDER / "everything-half.pth")
    assert_follows(train, "everything", HALF)
    assert_ends_like_pytorch(train)


def test_resumes_bit_for_bit_also_after_the_archive_moved(train):
    configure(train, archives.everything())
    train(out=train.folder / "whole")
    train("--stop-at", 5)
    moved = train.folder / "moved"
    moved.write_bytes(archives.everything().read_bytes())
    train("--resume", "--set", f"model={moved}")
    saves = [
        tiny_run.read_checkpoint(train.folder / out / "step_12.pth") for out in ("whole", "out")
    ]
    assert repr(saves[0]["model"]) == repr(saves[1]["model"])


def test_a_resume_notices_another_archive(train):
    def change_gain(program):
        node = next(n for n in archives.nodes(program) if n["target"].endswith("mul_.Tensor"))
        node["inputs"][1]["arg"] = {"as_int": 3}

    def change_weight(records):
        records["data/weights/weight_0"] = bytes(len(records["data/weights/weight_0"]))

    path = archives.rewrite(archives.everything(), train.folder / "net.pt2", len)
    configure(train, path, validation={"file": DATA})
    train("--stop-at", 5)
    archives.with_program(archives.everything(), path, change_gain)
    assert "another graph" in train.refuse("--resume")
    assert "is not the model" in train.ckpt("eval", train.out).stderr
    archives.rewrite(archives.everything(), path, change_weight)
    assert "other weights" in train("--resume").stderr
    assert_follows(train, "everything")


@pytest.mark.parametrize("eval_file", [None, archive("everything-eval")])
def test_validation_is_in_eval_mode_and_changes_nothing(train, eval_file):
    metrics = [{"type": "accuracy", "inputs": ["logits", "y"]}]
    model = {"file": archives.everything(), "eval_file": eval_file}
    configure(train, model, validation={"file": DATA, "every": 3, "metrics": metrics})
    scores = json.loads(train("--json").stdout)["validation"]
    assert scores["loss"] == pytest.approx(archives.EXPECTED["everything"]["validation"], rel=2e-4)
    assert_ends_like_pytorch(train)
    for args in ([train.out], [train.config, archives.FOLDER / "everything-end.pth"]):
        again = json.loads(train.ckpt.succeed("eval", "--json", *args))["validation"]
        assert again == pytest.approx({name: scores[name] for name in again}, rel=2e-4)


def test_eval_mode_trains_as_exported(train):
    configure(train, archive("evaluated"))
    assert "in eval mode, and trains so, as in PyTorch: batch_norm in net.1" in train().stderr
    assert_follows(train, "evaluated")


def test_a_fixed_batch_validates_whole_batches(train):
    configure(train, archive("plain"), validation={"file": DATA})
    result = train("--json")
    assert "validation leaves out its last 2 samples" in result.stderr
    loss = json.loads(result.stdout)["validation"]["loss"]
    assert loss == pytest.approx(archives.EXPECTED["plain"]["validation"], rel=2e-4)


def test_integers_that_would_be_rounded_are_refused(train):
    configure(train, archive("hashed"))
    message = train.refuse("--set", data_with(train, y=("<i8", "q", (22,), [0] * 21 + [3])))
    assert "aten.remainder.Scalar in forward" in message and "up to 24000010" in message
    train()
    assert_follows(train, "hashed")


def test_a_selection_by_a_mask_is_never_taken_for_all_rows(train):
    configure(train, archive("entangled"))
    message = train.refuse()
    assert all(
        f"aten.{op} (it cannot follow" in message for op in ("softmax.int", "cumsum.default")
    )
    assert "aten.div.Tensor (other depends on the values" in message
    metrics = [{"type": "accuracy", "inputs": ["output/1", "y"]}]
    configure(train, archive("masked"), validation={"file": DATA, "metrics": metrics})
    assert "the shape of output/1 depends on the values" in train.refuse()


def test_a_backward_that_the_export_lacks(train):
    def rename(program):
        node = next(n for n in archives.nodes(program) if "view_as" in n["target"])
        node["target"] = "torch.ops.aten.reshape_as.default"

    configure(train, archive("reversed"))
    assert "lacks the backward of its autograd.Function" in train.refuse()
    configure(train, archives.with_program(archive("reversed"), train.folder / "net.pt2", rename))
    assert "gets the gradient of its forward" in train().stderr


def test_checkpoints_of_the_network_inside_the_wrapper(train):
    configure(train, archive("plain"))
    first, inner = train.folder / "first", train.folder / "inner.pth"
    train("--stop-at", HALF, out=first)
    train.ckpt.succeed("edit", first / f"step_{HALF}.pth", "--rename", "net.=", "-o", inner)
    train("--resume", inner)
    assert_follows(train, "plain", HALF)
    assert "afresh" not in train("--init", inner, out=train.folder / "tuned").stderr


def test_the_loss_is_never_guessed(train):
    configure(train, archive("two_losses"))
    assert "output/0, output/1 could be the loss" in train.refuse()
    configure(train, archive("no_loss"))
    assert "returns the loss" in train.refuse()
    configure(train, {"file": archive("two_losses"), "losses": ["total"]})
    assert "may name: output/0, output/1" in train.refuse()
    train("--set", 'model.losses=["output/1"]')
    assert_follows(train, "two_losses")


def test_every_unsupported_op_is_named_with_its_place(train):
    configure(train, archive("unsupported"))
    message = train.refuse()
    assert "aten.lgamma.default in forward at recipes/exported_models.py:" in message
    assert "aten.linalg_svdvals.default in spectrum at recipes/exported_models.py:" in message
    assert "changes the parameter net.0.bias" in message


def test_many_unsupported_ops_get_a_line_each(train):
    def rename(program):
        for i, node in enumerate(archives.nodes(program)):
            node["target"] = f"torch.ops.custom.op{i}.default"

    configure(train, archives.with_program(archive("views"), train.folder / "net.pt2", rename))
    result = train.attempt()
    assert result.returncode == 2 and not train.out.exists()
    assert all(f"cannot run custom.op{i}.default in " in result.stderr for i in range(1, 20))


def test_sizes_that_the_export_does_not_allow(train):
    configure(train, archive("plain"))
    message = train.refuse("--set", "data.batch_size=2")
    assert "exactly 4, but data.batch_size is 2" in message and "dynamic_shapes=" in message
    assert "training samples make one of 2" in train.refuse("--set", "data.drop_last=false")
    few = data_with(train, x=("<f4", "f", (3, 4), [0] * 12), y=("<i8", "q", (3,), [0] * 3))
    assert "make one of 3; use more samples" in train.refuse("--set", few)
    configure(train, archive("views"))
    many = data_with(train, x=("<f4", "f", (70, 4), [0] * 280), y=("<i8", "q", (70,), [0] * 70))
    assert "at most 64, but is 70" in train.refuse("--set", many, "--set", "data.batch_size=70")
    train("--set", "data.batch_size=21")  # and then a batch of one


def test_arrays_that_do_not_fit(train):
    configure(train, archives.everything())
    message = train.refuse("--set", data_with(train, x=("<f4", "f", (22, 2), [0] * 44)))
    assert '"x" has shape [4, 4], but a batch of "x"' in message and "[4, 2]" in message
    assert '"y" is int64' in train.refuse(
        "--set", data_with(train, y=("<f4", "f", (22,), [0] * 22))
    )
    twos = data_with(train, keep=("<i8", "q", (22, 4), [2] * 88))
    assert '"extra/keep" is bool' in train.refuse("--set", twos)
    assert '"y"' in train.refuse("--set", data_with(train, y=("<i8", "q", (22,), [4] * 22)))


def test_arrays_may_have_other_types(train):
    configure(train, archives.everything())
    arrays = {
        "x": ("<f8", "d", (22, 4), stored("x", "f", 88)),
        "y": ("<i2", "h", (22,), stored("y", "q", 22)),
        "keep": ("|u1", "B", (22, 4), stored("keep", "B", 88)),
    }
    train("--set", data_with(train, **arrays))
    assert_follows(train, "everything")


def test_inputs_may_be_fed_by_other_names(train):
    data = {"file": {"path": DATA, "arrays": {"x": "x", "label": "y"}}, "batch_size": 4}
    configure(train, {"file": archive("views")}, data={**data, "shuffle": False})
    assert 'input "y" has no array of that name, as the data has only: x, label;' in train.refuse()
    assert "is not an input" in train.refuse("--set", "model.inputs.z=label")
    train("--set", "model.inputs.y=label")
    assert_follows(train, "views")


def test_one_of_several_models(train):
    path = archives.rewrite(archive("views"), train.folder / "net.pt2", archives.add_second_model)
    configure(train, {"file": path})
    assert "holds these models: model, other" in train.refuse()
    train("--set", "model.name=other")
    assert_follows(train, "views")


def test_what_is_no_archive(train):
    configure(train, archives.FOLDER / "everything-start.pth")
    assert "torch.export.save" in train.refuse()
    configure(train, "missing.pt2")
    assert "missing.pt2" in train.refuse()


def reverse_nodes(program):
    archives.nodes(program).reverse()


def widen_result(program):
    program["graph_module"]["graph"]["tensor_values"]["linear"]["sizes"][1] = {"as_int": 9}


def move_view(program):
    for name, meta in program["graph_module"]["graph"]["tensor_values"].items():
        if name.startswith("select"):
            meta["strides"][0] = {"as_int": 1000}


@pytest.mark.parametrize(
    ("change", "cause"),
    [(reverse_nodes, "before using it"), (widen_result, "[4, 9]"), (move_view, "clone()")],
)
def test_a_graph_that_contradicts_itself(train, change, cause):
    configure(train, archives.with_program(archive("views"), train.folder / "net.pt2", change))
    assert cause in train.refuse()


def test_layers_left_in_eval_mode_are_named(train):
    def train_dropout(program):
        node = next(n for n in archives.nodes(program) if "dropout" in n["target"])
        node["inputs"][2]["arg"] = {"as_bool": True}

    path = archives.with_program(archive("evaluated"), train.folder / "net.pt2", train_dropout)
    configure(train, path)
    assert "some layers in eval mode, and trains so, as in PyTorch: batch_norm" in train().stderr


@pytest.mark.parametrize("name", ["summed", "scored"])
def test_ranks_share_a_dynamic_batch(train, ranks, name):
    configure(train, archive(name), validation={"file": DATA})
    scores = json.loads(ranks(2, "--json").stdout)["validation"]
    assert_follows(train, name)
    assert scores["loss"] == pytest.approx(archives.EXPECTED[name]["validation"], rel=2e-4)


def test_ranks_cannot_share_a_fixed_batch(train, ranks):
    configure(train, archive("plain"))
    result = ranks.attempt(2)
    assert result.returncode == 2 and "dynamic_shapes=" in result.stderr


def test_ranks_cannot_share_a_selection_by_a_mask(train, ranks):
    configure(train, archive("masked"))
    result = ranks.attempt(2)
    assert result.returncode == 2 and "aten.index.Tensor" in result.stderr, result.stderr
