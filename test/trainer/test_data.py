"""Every source of data: what the model is given, and what is said of bad files."""

import json
import math
import shutil
import struct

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
    png,
    safetensors,
    validation,
    write,
)
from tiny_run import history

JPEG = (DATA / "kinds/subsampled.JPG").read_bytes()


def flat(level, height=4, width=4):
    return png(height, width, bytes([level]) * (height * width))


def classifier(inputs, classes, label="label"):
    return [
        passed("image"),
        {"op": "flatten"},
        {"op": "linear", "name": "fc", "in_features": inputs, "out_features": classes},
        {"op": "cross_entropy", "inputs": ["fc", label]},
    ]


# ---- Arrays in a file ----------------------------------------------------------------------------


def test_a_files_arrays_feed_inputs_by_name_and_train_like_idx(train):
    expected = train.folder / "expected"
    train("--set", "validation=null", out=expected)
    images, labels = tiny_run.samples("train")
    safetensors(
        train.folder / "data.safetensors",
        label=("I64", [45], labels),
        unread=("F32", [], [math.nan]),
        image=("U8", [45, 4, 4], images),
    )
    train("--set=validation=null", "--set=data.files=null", "--set=data.file=data.safetensors")
    assert history(train.out) == history(expected)


@pytest.mark.parametrize("dtype", ["F32", "F64", "F16", "I64", "I32", "I16", "U8"])
def test_a_files_values_arrive_as_they_are_and_the_last_batch_is_short(train, dtype):
    safetensors(train.folder / "x", x=(dtype, [5, 2], range(10)))
    configure(train, mean_of("x"), {"file": "x", "batch_size": 2}, steps=4)
    assert losses(train) == [1.5, 5.5, 8.5, 1.5]


def test_one_file_can_hold_both_splits(train):
    safetensors(train.folder / "x", x_train=("F32", [2], [1, 2]), x_test=("F32", [1], [7]))
    data, held_out = (
        {"file": {"path": "x", "arrays": {"x": name}}} for name in ("x_train", "x_test")
    )
    configure(train, mean_of("x"), data, validation=held_out)
    assert 'did you mean "x_test"' in train.refuse("--set=validation.file.arrays.x=xtest")
    assert losses(train) == [1.5] and history(train.out)[-1]["validation"] == {"loss": 7}


def test_images_with_channels_last_are_not_flipped_by_mistake(train):
    safetensors(train.folder / "x", x=("U8", [1, 8, 8, 3], bytes(192)))
    configure(train, mean_of("x"), {"file": "x", "augment": {"flip": True}})
    assert "finds no images" in train.refuse()


def test_drop_last_skips_the_short_batch(train):
    safetensors(train.folder / "x", x=("I64", [3], [2**40, 2**41, 7]))
    configure(train, mean_of("x"), {"file": "x", "batch_size": 2, "drop_last": True}, steps=2)
    assert losses(train) == approx([1.5 * 2**40] * 2)


def test_each_channel_has_its_own_mean_and_deviation(train):
    safetensors(train.folder / "x", x=("U8", [1, 2, 2], [51, 51, 255, 255]))
    statistics = {"x": {"mean": [0.1, 0.5], "std": [0.5, 0.1]}}
    configure(train, mean_of("x"), {"file": "x", "normalize": statistics})
    assert losses(train) == approx([(0.2 + 5) / 2])


@pytest.mark.parametrize(
    "arrays, named",
    [
        ({"label": ("I64", [3], [0, 2, 1])}, "sample 1 has label 2"),
        ({"label": ("I64", [3], [0, 1, -1])}, "sample 2 has label -1"),
        ({"label": ("I64", [3], [0, 1, 2**32])}, "sample 2 has label 4294967296"),
        ({"label": ("F32", [3], [0.5, 1, 1])}, "sample 0 has label 0.5"),
        ({"label": ("I64", [2], [0, 1])}, "has 2 samples"),
        ({"label": ("I64", [], [0])}, "has no rows"),
        ({"image": ("F32", [3, 1], [0, 0, math.nan])}, 'sample 2 of "image" holds a NaN'),
    ],
)
def test_a_bad_array_is_named_with_its_file(train, arrays, named):
    good = {"image": ("F32", [3, 1], [1, 2, 3]), "label": ("I64", [3], [0, 1, -100])}
    safetensors(train.folder / "set.safetensors", **{**good, **arrays})
    configure(train, classifier(1, 2), {"file": "set.safetensors"})
    message = train.refuse()
    assert "set.safetensors" in message and named in message


@pytest.mark.parametrize(
    "change, named",
    [
        ("data.files=null", "data: names no data; add one of: file, files, folder"),
        ("data.folder=x", "has both files and folder"),
        ("data.fle=x", 'did you mean "file"'),
        ("data.shape.image=[1, 5, 5]", "data.shape.image: must list the sizes of one sample"),
        ("data.augment.crop=5", "train-images.gz: is 4x4, too small for the crop"),
        ("data.augment.crop=[1]", "data.augment.crop: must be"),
        ("data.augment.padding=1", "without a crop"),
        ("data.augment.flips=true", 'did you mean "flip"'),
        ('data.augment.inputs=["label"]', '"label" has no height and width'),
        ("data.normalize.image.std=0", "data.normalize.image.std"),
        ("data.normalize.image.mean=[1, 2, 3]", "data.normalize.image.mean"),
        ("validation.weights=average", "use one of: raw, ema"),
        ('validation.images=["imgae"]', 'did you mean "image"'),
        ("validation.metrics.0.type=psnr", "their shapes are [8, 3], [8]"),
    ],
)
def test_a_mistake_about_data_is_named(train, change, named):
    assert named in train.refuse("--set", change)


# ---- CIFAR-10 and text ---------------------------------------------------------------------------


def cifar_record(label, red):
    return bytes([label]) + bytes([red]) * 1024 + bytes(2048)


def test_cifar_files_are_read_in_turn_as_planes(train):
    write(
        train.folder, {"a": cifar_record(1, 51) + cifar_record(2, 102), "b": cifar_record(3, 255)}
    )
    layers = [
        {"op": "select", "name": "plane", "inputs": ["image"], "dim": 1, "index": 0},
        {"op": "mean", "name": "red"},
        {"op": "add", "name": "both", "inputs": ["red", "label"]},
        *mean_of("both"),
    ]
    configure(train, layers, {"cifar10": ["a", "b"], "batch_size": 1}, steps=3)
    assert losses(train) == approx([1.2, 2.4, 4])


@pytest.mark.parametrize(
    "second, named",
    [
        (cifar_record(0, 0) + cifar_record(10, 0), "two.bin: sample 1 has label 10"),
        (cifar_record(0, 0)[:-1], "two.bin: its 3072 bytes are not a whole number"),
        (b"", "two.bin: holds no data"),
    ],
    ids=["label", "cut", "empty"],
)
def test_a_bad_cifar_file_is_named(train, second, named):
    write(train.folder, {"one.bin": cifar_record(9, 0) * 3, "two.bin": second})
    configure(train, classifier(3072, 10), {"cifar10": ["one.bin", "two.bin"]})
    assert named in train.refuse()


@pytest.mark.parametrize(
    "packing, options, expected",
    [
        ("B", {}, [1 + 3, 16 + 9]),
        ("H", {"dtype": "uint16", "stride": 2}, [1 + 3, 9 + 7, 25 + 11]),
        ("I", {"dtype": "uint32", "stride": 9}, [1 + 3, 1 + 3]),
    ],
)
def test_text_is_cut_into_windows_whose_target_is_one_token_on(train, packing, options, expected):
    write(train.folder, {"text": struct.pack(f"<9{packing}", *(i * i for i in range(9)))})
    layers = [{"op": "select", "name": "middle", "inputs": ["target"], "dim": 1, "index": 1}]
    data = {"text": {"path": "text", "length": 3, **options}, "batch_size": 1}
    configure(train, layers + mean_of("middle"), data, steps=len(expected))
    assert losses(train) == expected


def test_a_token_beyond_the_vocabulary_and_a_short_text_are_named(train):
    write(train.folder, {"book.txt": "plain words, then é.".encode()})
    layers = [{"op": "embedding", "inputs": ["input"], "num_embeddings": 128, "embedding_dim": 2}]
    configure(train, layers + mean_of("1"), {"text": {"path": "book.txt", "length": 4}})
    assert "book.txt: sample 4 has label 195" in train.refuse()
    assert "book.txt: has 21 tokens" in train.refuse("--set", "data.text.length=21")


# ---- Image files ---------------------------------------------------------------------------------


@pytest.mark.parametrize(
    "recipe, decode",
    [
        ("rgb", {}),
        ("grey", {"channels": 1}),
        ("shrunk", {"resize": [5, 7]}),
        ("enlarged", {"resize": 12, "memory_mb": 0}),
    ],
)
def test_images_of_every_kind_decode_as_in_torchvision(train, recipe, decode):
    folders = {"ours": str(DATA / "kinds"), "theirs": str(DATA / recipe)}
    data = {"pairs": folders, "decode": decode, "batch_size": 1}
    configure(train, distance("ours", "theirs"), data, steps=10)
    assert losses(train) == [0] * 10


def test_validation_crops_the_centre_as_torchvision_does(train):
    layers = [passed("image"), {"op": "pow", "exponent": 3}, {"op": "mean"}]
    augment = {"crop": [5, 6], "padding": 3, "flip": True}
    configure(train, layers, {"folder": str(DATA / "kinds"), "augment": augment})
    ours, theirs = (
        validation(train, f"--set=validation.folder={DATA / name}", out=train.folder / name)
        for name in ("kinds", "cropped")
    )
    assert ours == theirs


def test_sixteen_bits_become_eight(train):
    write(train.folder, {"set/deep.png": png(1, 2, b"\x33\xff\x33\x00", depth=16)})
    configure(train, mean_of("image"), {"folder": "set"})
    assert losses(train) == approx([0.2])


def test_classes_are_sorted_folders_and_stray_files_are_passed_over(train):
    images = {"b/1.PNG": flat(51), "B/x.Png": flat(102), "a/deep/er/é 2.png": flat(153)}
    strays = ["README", "cover.png", "b/Thumbs.db", "b/._1.PNG", "a/.cache/1.png", "aa/notes.txt"]
    write(train.folder / "set", {**images, **dict.fromkeys([*strays, "__MACOSX/b/1.PNG"], b"?")})
    (train.folder / "set/a/loop").symlink_to("..")
    write(train.folder / "held", {"b/9.png": flat(0)})
    layers = [{"op": "add", "name": "both", "inputs": ["image", "label"]}, *mean_of("both")]
    configure(train, layers, {"folder": "set/", "batch_size": 1}, 3, validation={"folder": "held"})
    assert losses(train) == approx([0.4, 1.6, 2.2])
    assert history(train.out)[-1]["validation"] == {"loss": 2}


@pytest.mark.parametrize(
    "name, content, named",
    [
        ("set/b/x.png", b"", "is empty"),
        ("set/b/x.jpg", b"<html>404</html>", "is neither PNG nor JPEG"),
        ("set/b/x.WEBP", b"RIFF\0\0\0\0WEBP", "is neither PNG nor JPEG"),
        ("set/b/x.png", flat(9)[:45], "cut short"),
        ("set/b/x.png", flat(9)[:43] + b"\xff" + flat(9)[44:], "cannot be decoded"),
        ("set/b/x.png", png(10**5, 10**5, b""), "too many pixels"),
        ("set/b/x.JPG", JPEG[:-20], "cannot be decoded"),
        ("set/b/x.JPG", JPEG[:30], "cannot be decoded"),
        ("set/b/x.png", flat(9, 4, 5), "is 4x5 but"),
        ("set/c/x.png", flat(9), "has label 2"),
        ("held/new/x.png", flat(9), "its class has no images in"),
    ],
    ids=lambda value: len(value) if isinstance(value, bytes) else None,
)
def test_a_bad_image_is_named_before_training(train, name, content, named):
    good = dict.fromkeys(["set/a/1.png", "set/b/1.png", "held/a/1.png"], flat(0))
    write(train.folder, {**good, name: content})
    configure(train, classifier(48, 2), {"folder": "set"}, validation={"folder": "held"})
    message = train.refuse()
    assert f"{name}: " in message and named in message


def test_a_missing_or_empty_folder_is_named(train):
    configure(train, mean_of("image"), {"folder": "set"})
    assert "set: cannot list it: No such file" in train.refuse()
    write(train.folder, {"set/a.txt": b"notes"})
    assert "set: holds no .png" in train.refuse()


def ramp(height, width, scale=1):
    pixels = (
        y // scale * 16 + x // scale for y in range(height * scale) for x in range(width * scale)
    )
    return png(height * scale, width * scale, bytes(pixels))


def write_pairs(train, low="{}x2.png", high="{}.PNG"):
    for name, size in {"1": (5, 9), "10": (8, 4), "2": (4, 4)}.items():
        files = {f"lr/{low.format(name)}": ramp(*size), f"hr/{high.format(name)}": ramp(*size, 2)}
        write(train.folder, files)
    layers = [{"op": "interpolate", "name": "large", "inputs": ["low"], "scale_factor": 2}]
    augment = {"crop": 3, "padding": 1, "flip": True}
    data = {"pairs": {"high": "hr", "low": "lr"}, "augment": augment, "batch_size": 2}
    configure(train, layers + distance("large", "high"), data, steps=12)


@pytest.mark.parametrize("names", [("{}x2.png", "{}.PNG"), ("lr_{}.png", "big_{}_HR.jpg")])
def test_pairs_of_any_size_are_cropped_and_flipped_together(train, names):
    write_pairs(train, *names)
    assert losses(train) == [0] * 12


@pytest.mark.parametrize(
    "files, named",
    [
        ({"hr/15.png": ramp(8, 8)}, "hr/15.png: has no partner in"),
        ({"lr/3.png": ramp(8, 8)}, "lr/3.png: has no partner in"),
        ({"hr/2.png": ramp(12, 12)}, "hr/2.png: is 12x12, not 2 times the 4x4 of"),
    ],
)
def test_a_broken_pair_is_named(train, files, named):
    write_pairs(train, "{}.png", "{}.png")
    write(train.folder, files)
    assert named in train.refuse()


# ---- Resuming ------------------------------------------------------------------------------------


@pytest.fixture
def augmented(train):
    shutil.copytree(DATA / "kinds", train.folder / "set/a")
    shutil.copytree(DATA / "enlarged", train.folder / "set/b")
    augment = {"crop": 8, "padding": 2, "flip": True}
    data = {"folder": "set", "augment": augment, "shuffle": True, "batch_size": 6}
    configure(train, classifier(192, 2), data, steps=11, optimizer={"type": "AdamW"})
    return train


def test_an_augmented_run_resumes_exactly_wherever_its_images_are_kept(augmented):
    whole = augmented.folder / "whole"
    augmented(out=whole)
    augmented("--stop-at", 5)
    (augmented.folder / "set").rename(augmented.folder / "moved")
    augmented("--resume", "--set=data.folder=moved", "--set=data.decode.memory_mb=0.002")
    assert [line for line in history(augmented.out) if "loss" in line] == history(whole)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_an_image_lost_during_a_run_costs_no_step(augmented, accumulate):
    options = ("--set=steps=1000000", "--set=data.decode.memory_mb=0.002", "--save-every=1000000")
    options += (f"--set=accumulate={accumulate}",)
    image, away = augmented.folder / "set/a/subsampled.JPG", augmented.folder / "away"
    with augmented.start(*options, until_step=2) as process:
        image.rename(away)
        assert process.wait() == 2
    away.rename(image)
    step, whole = history(augmented.out)[-1]["step"], augmented.folder / "whole"
    augmented(*options, "--stop-at", step, out=whole)
    name = f"step_{step}.pth"
    assert (augmented.out / name).read_bytes() == (whole / name).read_bytes()


@pytest.mark.parametrize("change", ["edit", "add", "remove", "relabel", "resize"])
def test_a_changed_folder_is_refused(augmented, change):
    augmented("--stop-at", 2)
    last = augmented.folder / "set/a/subsampled.JPG"
    if change in ("edit", "add"):
        (last if change == "edit" else last.with_name("new.png")).write_bytes(flat(1, 9, 9))
    elif change == "remove":
        last.unlink()
    elif change == "relabel":  # the order of files stays
        last.rename(augmented.folder / "set/b/0.jpg")
    options = ["--set=data.decode.resize=9"] * (change == "resize")
    assert "other data" in augmented.refuse("--resume", *options)


def test_text_cut_another_way_is_refused(train):
    write(train.folder, {"text": bytes(range(13))})
    configure(train, mean_of("input"), {"text": {"path": "text", "length": 3}}, steps=3)
    train("--stop-at", 1)
    assert "other data" in train.refuse("--resume", "--set=data.text.length=4")


def test_synthetic_data_follows_its_own_seed(train):
    configure(train, mean_of("image"), {"synthetic": {"type": "images", "count": 8, "size": 8}})
    results = [
        json.loads(train("--json", f"--set={change}", out=train.folder / str(i)).stdout)["loss"]
        for i, change in enumerate(["seed=0", "seed=1", "data.synthetic.seed=1"])
    ]
    assert results[0] == results[1] != results[2]
