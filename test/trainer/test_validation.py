"""Metrics against PyTorch's values and with nothing to count, and `ckpt eval`."""

import json
from pathlib import Path

import pytest
from pytest import approx

import tiny_run
from data_files import (
    DATA,
    configure,
    distance,
    losses,
    mean_of,
    passed,
    safetensors,
    validation,
    write,
)
from tiny_run import EXPECTED, STEPS, contents, history

SCORES = json.loads((DATA / "metrics.json").read_text())
DETECTOR = Path(__file__).resolve().parents[2] / "examples/detector.json"
TOKEN_LOSS = [
    passed("logits"),
    {"op": "flatten", "name": "rows", "start_dim": 0, "end_dim": 1},
    {"op": "flatten", "name": "labels", "inputs": ["tokens"], "start_dim": 0},
    {"op": "cross_entropy", "inputs": ["rows", "labels"], "label_smoothing": 0.3},
]


def measure(train, file, layers, kind, inputs, *args, **settings):
    metrics = [{"type": kind, "inputs": inputs, **settings}]
    source = {"file": str(file)}
    configure(train, layers, source, validation={**source, "metrics": metrics})
    return validation(train, *args)[kind]


def evaluate(train, *args, **options):
    return json.loads(train.ckpt.succeed("eval", *args, "--json", **options))


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    "name, layers, inputs, settings",
    [
        ("token_accuracy", TOKEN_LOSS, ["out", "tokens"], {}),
        ("pixel_accuracy", mean_of("maps"), ["out", "masks"], {}),
        ("perplexity", TOKEN_LOSS, ["rows", "labels"], {}),
        ("psnr", mean_of("noisy"), ["out", "sharp"], {"data_range": 2}),
        ("iou", mean_of("boxes"), ["out", "ranks", "truth"], {}),
    ],
)
def test_a_metric_matches_pytorch(train, name, layers, inputs, settings):
    score = measure(train, DATA / "metrics.pth", layers, name.split("_")[-1], inputs, **settings)
    assert score == approx(SCORES[name], rel=1e-5)


BOX, HALF, NO_BOX = [0, 0, 2, 2], [0, 0, 1, 2], [0, 0, 0, 0]


@pytest.mark.parametrize(
    "ranks, truth, expected",
    [
        ([1, -1, -1], [BOX, BOX, NO_BOX], 0.25),
        ([-1, -1, -1], [BOX, BOX, NO_BOX], 0),
        ([1, 1, 1], [NO_BOX] * 3, 0),
        ([-1, -1, -1], [NO_BOX] * 3, 1),
    ],
    ids=["some images", "all images", "no objects", "nothing at all"],
)
def test_iou_validation_survives_images_without_detections(train, ranks, truth, expected):
    """Elsewhere an empty prediction made a CPU zero that met GPU values, epochs into a run."""
    file = train.folder / "boxes"
    safetensors(
        file,
        found=("F32", [3, 1, 4], HALF * 3),
        ranks=("F32", [3, 1], ranks),
        truth=("F32", [3, 1, 4], [corner for box in truth for corner in box]),
    )
    arguments = mean_of("found"), "iou", ["out", "ranks", "truth"], "--set=data.batch_size=2"
    assert measure(train, file, *arguments) == expected
    assert evaluate(train, train.config, train.out)["validation"]["iou"] == expected


def test_metrics_are_defined_when_every_label_is_ignored(train):
    safetensors(
        train.folder / "x", logits=("F32", [1, 1, 2], [1, 2]), tokens=("I64", [1, 1], [-100])
    )
    metrics = [{"type": kind, "inputs": ["out", "tokens"]} for kind in ("accuracy", "perplexity")]
    safetensors(train.folder / "y", logits=("F32", [1, 1, 2], [1, 2]), tokens=("I64", [1, 1], [0]))
    configure(train, TOKEN_LOSS, {"file": "y"}, validation={"file": "x", "metrics": metrics})
    assert validation(train) == {"step": 1, "loss": 0, "accuracy": 0, "perplexity": 1}


def test_a_perfect_image_has_a_finite_psnr(train):
    assert measure(train, DATA / "metrics.pth", mean_of("sharp"), "psnr", ["out", "sharp"]) == 100


def test_one_logit_is_a_yes_or_a_no(train):
    file = train.folder / "x"
    safetensors(file, x=("F32", [4, 1], [2, -1, 0.1, -3]), y=("U8", [4], [1, 0, 0, 0]))
    assert measure(train, file, mean_of("x"), "accuracy", ["out", "y"]) == 0.75


# ---- ckpt eval -----------------------------------------------------------------------------------


def test_eval_repeats_the_runs_validation_on_raw_and_ema_weights(train):
    raw = validation(train)
    averaged = validation(train, "--set=validation.weights=ema", out=train.folder / "ema")
    assert raw.pop("step") == averaged.pop("step") and raw["loss"] != averaged["loss"]
    before = contents(train.out)
    (train.folder / "train-images.gz").unlink()
    assert evaluate(train, train.config, train.out) == {
        "checkpoint": str(train.out / f"step_{STEPS}.pth"),
        "step": STEPS,
        "weights": "raw",
        "samples": 19,
        "validation": raw,
        "predictions": None,
    }
    assert evaluate(train, train.config, train.out, "--weights=ema")["validation"] == averaged
    assert evaluate(train, "ema", cwd=train.folder)["validation"] == averaged
    assert evaluate(train, "ema", "--weights", "raw", cwd=train.folder)["validation"] == raw
    assert f"accuracy {raw['accuracy']:.4f}" in train.ckpt.succeed("eval", train.config, train.out)
    assert contents(train.out) == before


def test_ema_validation_scores_the_saved_average(train):
    """With a decay of 1 the average stays at the first weights."""
    first = train.folder / "first"
    train("--stop-at=0", out=first)
    scores = validation(train, "--set=validation.weights=ema", "--set=ema.decay=1")
    assert scores["loss"] == approx(evaluate(train, train.config, first)["validation"]["loss"])


@pytest.mark.parametrize(
    "args, named",
    [
        ([], "expected [CONFIG] CHECKPOINT, as in `ckpt eval runs/a`"),
        (["tiny.json", "out", "more"], "did not expect 'more'"),
        (["tiny.json"], "ckpt eval [CONFIG] CHECKPOINT"),
        ([EXPECTED / "start.pth"], "holds no config"),
        (["tiny.json", "absent.pth"], "absent.pth"),
        (["tiny.json", EXPECTED / "start.pth", "--weights=ema"], "holds no EMA"),
        (["out", "--weights=best"], "--weights best"),
        (["out", "--temperature=-1"], "--temperature -1"),
        (["out", "--set=validation=null"], "validation: is missing"),
        (["out", "--set=validation.metrics=[]", "--predictions=p"], "nothing to predict"),
        (["out", "--predictions=out"], "out: is not empty"),
        (["out", "--predictions=tiny.json"], "tiny.json: cannot make a folder"),
    ],
)
def test_eval_names_what_stops_it(train, args, named):
    train("--stop-at=0")
    result = train.ckpt("eval", *args, cwd=train.folder)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith("ckpt eval: ") and result.stderr.count("\n") == 1
    assert named in result.stderr


def test_predicted_classes_add_up_to_the_accuracy(train):
    folder = train.folder / "new/folder"
    result = evaluate(train, train.config, EXPECTED / "start.pth", "--predictions", folder)
    lines = read_lines(folder / "classes.jsonl")
    assert bytes(line["label"] for line in lines) == tiny_run.samples("test")[1]
    right = [line["label"] == line["predicted"] for line in lines]
    assert sum(right) / len(right) == approx(result["validation"]["accuracy"])


def test_predicted_images_undo_the_normalisation(train):
    source = {"folder": str(DATA / "rgb")}
    data = {**source, "normalize": {"image": {"mean": [0.1, 0.5, 0.9], "std": 0.25}}}
    metrics = [{"type": "psnr", "inputs": ["out", "image"]}]
    held_out = {**source, "metrics": metrics, "images": ["out"]}
    configure(train, mean_of("image"), data, validation=held_out)
    train(out=train.folder / "run")
    evaluate(train, train.folder / "run", "--predictions", train.folder / "shown", "--limit=9")
    shown = contents(train.folder / "shown")
    kinds = "out", "predicted", "target"
    assert shown.keys() == {f"{i:05}-{kind}.png" for i in range(9) for kind in kinds}
    for i, original in enumerate(sorted((DATA / "rgb").iterdir())[:9]):
        for kind in kinds:
            name = f"{i:05}-{kind}.png"
            write(train.folder, {f"a/{name}": shown[name], f"b/{name}": original.read_bytes()})
    configure(train, distance("a", "b"), {"pairs": {"a": "a", "b": "b"}, "batch_size": 27})
    assert losses(train) == [0]


def test_text_samples_go_on_from_a_prompt(train):
    write(train.folder, {"text": b"abcde" * 40})
    layers = [
        {"op": "embedding", "inputs": ["input"], "num_embeddings": 256, "embedding_dim": 8},
        {"op": "linear", "name": "head", "in_features": 8, "out_features": 256},
        {"op": "transpose", "name": "classes", "dim0": 1, "dim1": 2},
        {"op": "cross_entropy", "inputs": ["classes", "target"]},
    ]
    source = {"text": {"path": "text", "length": 12}}
    held_out = {**source, "metrics": [{"type": "perplexity", "inputs": ["head", "target"]}]}
    rest = {"model": {"layers": layers}, "optimizer": {"type": "Adam", "lr": 0.1}}
    configure(train, [], source, steps=40, validation=held_out, **rest)
    logged = validation(train)["perplexity"]
    shown = train.folder / "shown"
    options = train.config, train.out, "--predictions", shown, "--limit=2", "--force"
    assert evaluate(train, *options, "--temperature=0")["validation"]["perplexity"] == logged < 1.1
    expected = {"00000-sample.txt": b"abcdeabcdeab", "00001-sample.txt": b"cdeabcdeabcd"}
    assert contents(shown) == expected
    evaluate(train, *options, "--temperature=100")
    for name, text in contents(shown).items():
        assert text[:3] == expected[name][:3] and text[3:] != expected[name][3:]


def test_the_detector_example_learns_and_shows_its_boxes(train):
    train.config = DETECTOR
    sizes = {"data.synthetic.count": 512, "validation.synthetic.count": 70, "data.batch_size": 32}
    sizes.update({"model.variables.width": 8, "steps": 150, "validation.every": 5})
    train(*(f"--set={key}={value}" for key, value in sizes.items()))
    scores = [line["validation"]["iou"] for line in history(train.out) if "validation" in line]
    assert scores[0] < 0.1 and scores[-1] > 0.2
    shown = train.folder / "shown"
    evaluate(train, train.out, "--predictions", shown, "--limit=1")
    assert contents(shown).keys() == {"00000-boxes.png", "boxes.jsonl"}
    counts = [len(line["boxes"]) for line in read_lines(shown / "boxes.jsonl")]
    assert len(counts) == 70 and min(counts) == 0 and max(counts) > 1
