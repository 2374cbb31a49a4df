"""Command lines, configs and data files as people give them, good and bad."""

import contextlib
import gzip
import json
import os
import pty
from pathlib import Path

import pytest

import tiny_run
from tiny_run import contents, history, idx

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/mlp.json"
IMAGES = idx((45, 4, 4), tiny_run.samples("train")[0])
ZIPPED = gzip.compress(IMAGES)


def test_help(ckpt):
    assert "--resume [PATH]" in ckpt.succeed("train", "--help")


def test_the_folder_defaults_to_the_configs_name(train):
    elsewhere = train.folder / "elsewhere"
    elsewhere.mkdir()
    assert "runs/tiny/step_30.pth" in train.ckpt.succeed("train", "../tiny.json", cwd=elsewhere)
    assert contents(elsewhere / "runs/tiny").keys() == {"step_30.pth", "log.jsonl"}
    assert "finished" in train.ckpt.succeed("train", "--resume", "../tiny.json", cwd=elsewhere)


@pytest.mark.parametrize(
    "args, named",
    [
        (["--device", "tpu"], "--device tpu is not available"),
        (["--precision", "fp8"], "--precision fp8 is not available"),
        (["--stop-at", "1e3"], "--stop-at 1e3"),
        (["--save-every", "0"], "--save-every 0"),
        (["--stop-at"], "a value must follow '--stop-at'"),
        (["--epochs", "3"], "--epochs"),
        (["extra.json"], "extra.json"),
        (["--set", "steps"], "KEY=VALUE"),
        (["--set", "model.layers.9.op=relu"], "no such place"),
    ],
)
def test_a_bad_argument_is_named(train, args, named):
    assert named in train.refuse(*args)


@pytest.mark.parametrize(
    "change, named",
    [
        ("step=3", 'step: unknown key; did you mean "steps"?'),
        ("optimizer.wieght_decay=1", 'did you mean "weight_decay"?'),
        ("optimizer.colour=1", "optimizer.colour: unknown key; use one of: type, "),
        ("steps=null", "steps: is missing"),
        ("steps=2.5", "steps: must be a whole number"),
        ("optimizer.learning_rate=1", 'learning_rate: unknown key; did you mean "lr"?'),
        ("optimizer.lr=fast", "optimizer.lr: must be a number"),
        ("optimizer.betas=[0.9, 1]", "optimizer.betas"),
        ("optimizer.decoupled_weight_decay=false", "optimizer.decoupled_weight_decay"),
        ("epochs=3", "steps: is given beside epochs"),
        ('optimizer={"type": "SGD", "nesterov": true}', "nesterov needs a momentum"),
        ("optimizer.clip_norm=0", "optimizer.clip_norm: must be a number above 0"),
        ('optimizer.parameters=["1.wieght"]', 'did you mean "1.weight"?'),
        ('optimizer.groups=[{"parameters": "*"}]', "optimizer.groups.0.parameters"),
        ('optimizer.groups=[{"beta": 1}]', 'groups.0.beta: unknown key; did you mean "betas"?'),
        ('optimizer.groups=[{"parameters": ["*"]}, {}]', "optimizer.groups.1: other groups"),
        ("optimizer.loss=other", "is not listed in model.losses"),
        ('optimizers={"a": {"type": "SGD"}}', "is given beside optimizer"),
        ("schedule.type=CosineAnnealing", 'did you mean "CosineAnnealingLR"?'),
        ("schedule.warm_up=3", 'did you mean "warmup"?'),
        ('schedule={"type": "MultiStepLR", "milestones": [1.5]}', "schedule.milestones"),
        ('schedule={"type": "OneCycleLR", "total_steps": 9}', "ends before the run"),
        ('schedule={"type": "OneCycleLR", "max_lr": [1, 2]}', "schedule.max_lr"),
        ("checkpoint.best=acuracy", 'did you mean "accuracy"?'),
        ("early_stoping.patience=1", 'did you mean "early_stopping"?'),
        ("optimizer.type=adamw", 'did you mean "AdamW"? If not, use one of: '),
        ("ema=0.99", "ema: must be an object"),
        ("data.normalize.images.mean=0", "data.normalize.images: unknown key"),
        ("validation.files.label=null", "validation.files.label: is missing"),
        ('validation.metrics.0.inputs=["label", "3"]', "validation.metrics.0.inputs"),
        ("validation.metrics.0.inputs=null", "validation.metrics.0.inputs"),
        ("model.layers=[]", "model.layers: is empty"),
        ("model.layers.1.op=dense", "model.layers.1.op"),
        ("model.layers.1.name=image", "used twice"),
        ("model.layers.0.inputs=null", "model.layers.0: flatten takes 1 input"),
        ("model.layers.0.inputs.0=img", '"img" is unknown'),
        ("model.layers.0.start_dim=3", "layer 0"),
        (
            "model.layers.3.in_features=13",
            "layer 3: in_features is 13 but the input has shape [8, ",
        ),
        ('model.layers.4={"op": "relu"}', "end the model with a loss"),
        ('model.layers.4.inputs=["label", "3"]', "check the order"),
        ("model.layers.4.inputs.0=2", "must be at most 8 names"),
        ('model.layers.4.inputs.0="2"', "3.bias does not affect the loss"),
    ],
)
def test_a_config_mistake_is_named(train, change, named):
    message = train.refuse("--set", change)
    assert "tiny.json: " in message and named in message


@pytest.mark.parametrize(
    "content, named",
    [
        (b"", "is empty"),
        (b"[]", "not an object"),
        (b'{\n  "steps": 3,\n}', "line 3"),
        (b'{"steps": 3} {}', "line 1"),
        (b'{"steps": 3, "steps": 4}', "steps: is given twice"),
        ("{}".encode("utf-16"), "UTF-8"),
        ('{"model": "caf\xe9.json"}'.encode("latin-1"), "UTF-8"),
    ],
)
def test_a_malformed_config_is_named(train, content, named):
    train.config.write_bytes(content)
    message = train.refuse()
    assert "tiny.json: " in message and named in message


def test_other_spellings_of_a_run_give_the_same_run(train):
    plain = train.folder / "plain"
    train(out=plain)
    config = tiny_run.config()
    (train.folder / "net.json").write_text(json.dumps(config["model"]))
    text = json.dumps({**config, "model": "net.json"}, indent="\t").replace("\n", "\r\n")
    train.config.write_bytes(text.encode("utf-8-sig"))
    members = gzip.compress(IMAGES[:99]) + gzip.compress(IMAGES[99:])
    (train.folder / "train-images.gz").write_bytes(members)
    train()
    assert history(train.out) == history(plain)


def test_a_batch_larger_than_the_data_is_the_whole_of_it(train):
    whole = train.folder / "whole"
    train("--set", "data.batch_size=45", out=whole)
    train("--set", "data.batch_size=1000")
    assert history(train.out) == history(whole)


@pytest.mark.parametrize(
    "name, content, named",
    [
        ("train-images.gz", b"", "cut short"),
        ("train-images.gz", IMAGES[:-1], "cut short"),
        ("train-images.gz", IMAGES + b"x", "damaged"),
        ("train-images.gz", ZIPPED[:100], "cut short"),
        ("train-images.gz", ZIPPED[:-3], "cut short"),
        ("train-images.gz", ZIPPED[:-8] + bytes(4) + ZIPPED[-4:], "damaged"),
        ("train-images.gz", gzip.compress(idx((2**32 - 1,) * 3, b"")), "cut short"),
        ("train-images.gz", b"<html>404</html>", "not an IDX file"),
        ("train-labels", idx((0,), b""), "no data"),
        ("train-labels", idx((44,), bytes(44)), "44 samples"),
        ("test-labels", idx((19,), bytes(18) + b"\3"), "sample 18 has label 3"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_bad_data_is_named(train, name, content, named):
    (train.folder / name).write_bytes(content)
    message = train.refuse()
    assert name in message and named in message


def test_missing_example_data_names_its_package(train):
    train.config = EXAMPLE
    message = train.refuse("--set", "data.files.image=absent.gz")
    assert "absent.gz" in message and "dataset-fashion-mnist" in message


def test_progress_is_redrawn_only_on_a_terminal(train):
    assert "\r" not in train(out=train.folder / "piped").stderr
    ours, theirs = pty.openpty()
    train(stderr=theirs, env={**os.environ, "TERM": "xterm"})
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert b"\r\x1b[Kstep 1/30" in shown and b"\x1b[Kckpt train: validation" in shown


@pytest.mark.parametrize("name, magic", [("a.txt.gz", b"\x1f\x8b\x08"), ("a.npy", b"\x93NUMPY")])
def test_a_wrapped_file_is_not_taken_for_text(train, name, magic):
    (train.folder / name).write_bytes(magic + bytes(100))
    layers = [
        {"op": "embedding", "inputs": ["input"], "num_embeddings": 256, "embedding_dim": 2},
        {"op": "mean"},
    ]
    data = {"text": {"path": name, "length": 8}, "batch_size": 2}
    config = {"model": {"layers": layers}, "data": data, "optimizer": {"type": "SGD"}, "steps": 1}
    train.config.write_text(json.dumps(config))
    assert f"{name}: does not hold bare" in train.refuse()
