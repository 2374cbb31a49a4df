"""ckpt average writes the mean of weights, and refuses inputs that have none."""

import itertools
import math
import random

import pytest

from handmade import Parameter, Storage, Tensor, load, save, scalar, training_state, unpacked
from support import assert_refused, flip_bit, snapshot

LOWEST_FLOAT32 = -(2.0**128 - 2.0**104)


def model(*values, dtype="float32", count=1):
    return {"fc.weight": Tensor(list(values), dtype), "bn.count": scalar(count, "int64")}


@pytest.fixture
def inputs(tmp_path):
    return lambda contents: [save(tmp_path / f"{i}.pt", each) for i, each in enumerate(contents)]


@pytest.fixture
def average(ckpt, tmp_path, inputs):
    def run(contents, *flags, suffix=".pt"):
        out = tmp_path / f"mean{suffix}"
        ckpt.succeed("average", *inputs(contents), "-o", out, "--force", *flags)
        result = load(out)
        if suffix == ".safetensors":
            del result["__metadata__"]
        return result

    return run


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_averages_floats_and_copies_integers(average, dtype, suffix):
    models = [model(x, 2 * x, dtype=dtype, count=x) for x in (1, 2, 6)]
    assert average(models, suffix=suffix) == model(3, 6, dtype=dtype, count=1)


def test_long_tensors(average):
    numbers = range(200_001)
    assert average([model(*numbers), model(*(n + 2 for n in numbers))]) == model(
        *(n + 1 for n in numbers)
    )


@pytest.mark.parametrize(
    "weights", [[1] * 4, [1] * 5, [1, 2, 0, 3, 4, 0], [0, 1] * 8, range(1, 10)]
)
def test_many_long_inputs(average, weights):
    """Inputs are added four at a time, and those of weight zero are not among the four."""
    total, numbers = sum(weights), range(40_001)
    models = [model(*(n + i * total for n in numbers)) for i in range(len(weights))]
    shift = sum(i * weight for i, weight in enumerate(weights))
    assert average(models, "--weights", ",".join(map(str, weights))) == model(
        *(n + shift for n in numbers)
    )


def test_weights_need_not_add_up_to_one_and_may_be_zero(average):
    models = [model(0.0), model(4.0), model(math.nan)]
    assert average(models, "--weights", "1,3,0") == model(3.0)


def test_sums_neither_overflow_nor_round(average):
    assert average([model(60000, dtype="float16")] * 3) == model(60000, dtype="float16")
    frozen = model(LOWEST_FLOAT32, -math.inf, *(1 + i / 2**23 for i in range(99)))
    assert average([frozen] * 7) == frozen
    tiny = 2.0**-40
    assert average([model(1 + tiny, dtype="float64"), model(1)]) == model(
        1 + tiny / 2, dtype="float64"
    )


@pytest.mark.parametrize("shares", [(1, 1), (0.25, 0.75), (0.1, 0.9), (1, 2)])
def test_two_inputs_are_rounded_once(average, shares):
    draw = random.Random(0).uniform
    x, y = (unpacked(Tensor([draw(-1, 1) for _ in range(999)]).data(), "float32") for _ in "xy")
    exact = [(shares[0] * a + shares[1] * b) / sum(shares) for a, b in zip(x, y, strict=True)]
    found = average([model(*x), model(*y)], "--weights", ",".join(map(str, shares)))
    assert found == model(*unpacked(Tensor(exact).data(), "float32"))


def test_the_mean_of_two_is_exact_at_both_ends_of_float32(average):
    least, largest = 2.0**-149, -LOWEST_FLOAT32
    sizes = [0.0, least, 3 * least, 2.0**-126 + least, 2.0**-125, 1.0, 2.0**103, 2.0**127, largest]
    numbers = [sign * size for size in sizes for sign in (1, -1)]
    x, y = zip(*itertools.product(numbers, repeat=2), strict=True)
    exact = Tensor([(a + b) / 2 for a, b in zip(x, y, strict=True)])
    assert average([model(*x), model(*y)])["fc.weight"].data() == exact.data()


def test_lines_up_by_name_whatever_the_layout_order_or_strides(average):
    a = {"a.weight": Tensor([1, 2, 3, 4], shape=(2, 2)), "a.bias": Tensor([1.0])}
    b = {
        "module.a.bias": Tensor([3.0]),
        "module.a.weight": Tensor([3, 5, 4, 6], shape=(2, 2), strides=(1, 2)),
    }
    expected = {"a.weight": Tensor([2, 3, 4, 5], shape=(2, 2)), "a.bias": Tensor([2.0])}
    assert average([a, training_state(b)]) == expected


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [
        (".pt", Tensor([2, 3, 4, 5, 6, 7], shape=(2, 3), strides=(1, 2))),
        (".safetensors", Tensor([2, 4, 6, 3, 5, 7], shape=(2, 3))),
    ],
)
def test_inputs_in_one_memory_format_keep_it_where_the_file_can(average, suffix, expected):
    models = [
        {"a.weight": Tensor([start + i for i in range(6)], shape=(2, 3), strides=(1, 2))}
        for start in (1, 3)
    ]
    (found,) = average(models, suffix=suffix).values()
    assert (found, found.strides) == (expected, expected.strides)


def test_keeps_the_ties_that_all_inputs_have(average):
    def tied(number):
        shared = [number]
        return {"a.weight": Tensor(shared), "b.weight": Tensor(shared)}

    result = average([tied(1.0), tied(3.0)])
    assert result == tied(2.0) and result["a.weight"].values is result["b.weight"].values
    apart = {"a.weight": Tensor([3.0]), "b.weight": Tensor([5.0])}
    assert average([tied(1.0), apart]) == {"a.weight": Tensor([2.0]), "b.weight": Tensor([3.0])}


def test_averages_the_ema_too_and_drops_the_optimizer(ckpt, average, inputs, tmp_path):
    states = [training_state(model(x), ema=model(10 * x), epoch=x) for x in (1, 3)]
    assert average(states) == {"model": model(2), "epoch": 1, "ema": model(20)}
    assert average(states, "--only", "ema") == model(20)
    assert average(states, "--only", "weights") == model(2)
    assert average(states, suffix=".safetensors") == model(2)
    printed = ckpt.succeed("average", *inputs(states), "-o", tmp_path / "out.pt")
    assert "EMA" in printed and "no optimizer state" in printed


def test_a_bare_storage_is_averaged_beside_the_tensors_on_it(ckpt, inputs, tmp_path):
    def views(number):
        tensor = Tensor([number, 2 * number])
        return {"a.weight": tensor, "b.weight": [Storage(tensor)], "c.weight": Storage(tensor)}

    out = tmp_path / "out.pt"
    ckpt.succeed("average", *inputs([views(1), views(3)]), "-o", out)
    ckpt.succeed("check", out)
    mean = Tensor([2, 4])
    assert load(out) == {"a.weight": mean, "b.weight": [mean], "c.weight": mean}


def test_bare_tensors(average):
    assert average([Tensor([1.0]), Tensor([2.0])]) == Tensor([1.5])
    assert average([[Tensor([1.0])], [Tensor([2.0])]]) == [Tensor([1.5])]


@pytest.mark.parametrize(
    ("other", "flags", "word"),
    [
        (model(1, 2, 3), [], "float32[3]"),
        (model(1, 2, dtype="int64"), [], "int64[2]"),
        ({"fc.weight": Tensor([1, 2])}, [], "lacks bn.count"),
        (model(1, 2) | {"fc.bias": Tensor([1])}, [], "lacks fc.bias"),
        ({"model": model(1, 2), "ema": model(1, 2)}, [], "--only weights"),
        ({"epoch": 1}, [], "lacks"),
        (model(1, 2), ["--only", "ema"], "ema"),
        (model(1, 2), ["--weights", "1"], "2 inputs"),
        (model(1, 2), ["--weights", "0,0"], "not all 0"),
        (model(1, 2), ["--weights", "2,-1"], "-1"),
    ],
)
def test_refuses_and_writes_nothing(ckpt, tmp_path, inputs, other, flags, word):
    files = inputs([model(1, 2), other])
    before = snapshot(tmp_path)
    result = ckpt("average", *files, "-o", tmp_path / "out.pt", *flags)
    assert_refused(result)
    assert word.lower() in result.stderr.lower()
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("output", "word"),
    [("0.pt", "input"), ("1.pt", "input"), ("link.pt", "input"), ("out.xyz", "extension")],
)
def test_refuses_an_output_even_with_force(ckpt, tmp_path, inputs, output, word):
    files = inputs([model(1), model(2)])
    (tmp_path / "link.pt").symlink_to(files[1])
    before = snapshot(tmp_path)
    assert_refused(ckpt("average", *files, "-o", tmp_path / output, "--force"), word)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("damaged", [0, 1])
def test_damage_gets_no_fresh_checksum(ckpt, tmp_path, inputs, damaged):
    files = inputs([model(1, 2), model(3, 4)])
    flip_bit(files[damaged], "data/0")
    assert_refused(ckpt("average", *files, "-o", tmp_path / "out.pt"), files[damaged], "checksum")
    assert not (tmp_path / "out.pt").exists()


def test_lists_the_tensors_beside_the_weights_that_are_not_averaged(ckpt, tmp_path, inputs):
    files = inputs(
        {"model": model(x), "centers": Tensor([x, x]), "anchors": Tensor([1, 2])} for x in (1, 3, 5)
    )
    text = ckpt.succeed("average", *files, "-o", tmp_path / "mean.pt")
    assert (text.count("centers"), text.count("anchors")) == (1, 0)
    assert load(tmp_path / "mean.pt")["centers"] == Tensor([1, 1])


def test_one_parameter_is_not_given_two_means(ckpt, tmp_path, inputs):
    one, two, three = (Parameter(Tensor([x, x])) for x in (1, 2, 3))
    tied, untied = inputs(
        [{"a.weight": one, "b.weight": one}, {"a.weight": two, "b.weight": three}]
    )
    out = tmp_path / "mean.safetensors"
    assert_refused(ckpt("average", tied, untied, "-o", tmp_path / "mean.pt"), "one parameter")
    ckpt.succeed("average", untied, tied, "-o", out)
    assert [load(out)[name].values for name in ("a.weight", "b.weight")] == [[1.5, 1.5], [2, 2]]
