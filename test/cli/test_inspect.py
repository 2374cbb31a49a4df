"""`ckpt inspect` reports what the real runtimes find in the fixtures."""

import json
import math
import re
import statistics

import pytest

from fixtures import catalog
from handmade import Tensor, save
from support import FAULTY, assert_refused, comparable, copy_fixture, flip_bit, inspect_json

ADAMW = catalog.FILES / "adamw-2.13.pt"


@pytest.mark.parametrize("name", catalog.names())
def test_json_equals_the_listing(ckpt, name):
    wanted = catalog.listing(name)
    report = inspect_json(ckpt, catalog.FILES / name, "--hash")

    assert report["format"] == wanted["format"]
    assert comparable(report["tensors"]) == comparable(wanted["tensors"])
    assert all(("path" in tensor) != ("hint" in tensor) for tensor in report["tensors"])
    fields = ("dtype", "shape", "sha256")
    assert comparable(report["arrays"], fields) == comparable(wanted["arrays"], fields)
    if "parameters" in wanted:
        assert report["parameters"] == wanted["parameters"]


@pytest.mark.parametrize("name", catalog.names())
def test_every_text_view_fits_a_terminal(ckpt, name):
    for flags in ([], ["--tree", "--all"], ["--stats"], ["--hash"]):
        text = ckpt.succeed("inspect", catalog.FILES / name, *flags)
        assert text.endswith("\n")
        assert all(line.isprintable() for line in text.split("\n"))


def role_paths(report, role):
    return [entry["path"] for entry in report["roles"] if entry["role"] == role]


@pytest.mark.parametrize(
    ("name", "layout", "epoch", "step"),
    [
        ("adamw-1.8.pt", "pytorch", 2, None),
        ("adamw-2.13.pt", "pytorch", 2, None),
        (FAULTY, "mmengine", 0, 4),
        ("lightning-2.13.ckpt", "lightning", 2, 6),
        ("timm-2.13.pth.tar", "timm", 2, None),
        ("repeated_layers-2.13.pt", "pytorch", None, None),
    ],
)
def test_layout_and_progress(ckpt, name, layout, epoch, step):
    """Progress is as the file stores it; an optimizer's step is not borrowed for it."""
    report = inspect_json(ckpt, catalog.FILES / name)
    assert (report["layout"], report["epoch"], report["step"]) == (layout, epoch, step)


@pytest.mark.parametrize(
    ("name", "role", "paths"),
    [
        ("adamw_on_gpu-2.13.pt", "weights", ["model"]),
        ("adamw_on_gpu-2.13.pt", "optimizer", ["optimizer"]),
        ("adamw_on_gpu-2.13.pt", "scheduler", ["scheduler"]),
        ("adamw_on_gpu-2.13.pt", "scaler", ["scaler"]),
        ("adamw_on_gpu-2.13.pt", "rng", ["rng_state"]),
        ("adamw_on_gpu-2.13.pt", "ema", []),
        (FAULTY, "weights", ["state_dict"]),
        (FAULTY, "optimizer", ["optimizer/generator", "optimizer/discriminator"]),
        # EMAHook swaps the two on disk.
        ("mmengine_ema-2.13.pth", "weights", ["ema_state_dict"]),
        ("mmengine_ema-2.13.pth", "ema", ["state_dict"]),
        ("lightning-2.13.ckpt", "optimizer", ["optimizer_states/0"]),
        ("lightning-2.13.ckpt", "scheduler", ["lr_schedulers/0"]),
        ("timm-2.13.pth.tar", "weights", ["state_dict"]),
        ("timm-2.13.pth.tar", "ema", ["state_dict_ema"]),
        ("buried_optimizers-2.13.pt", "weights", ["run/net"]),
        ("buried_optimizers-2.13.pt", "optimizer", ["run/stages/0/solver", "run/stages/1/solver"]),
    ],
)
def test_roles(ckpt, name, role, paths):
    assert role_paths(inspect_json(ckpt, catalog.FILES / name), role) == paths


def test_ema_inside_optimizer_state_is_found(ckpt):
    (path,) = role_paths(inspect_json(ckpt, catalog.FILES / "ema_in_optimizer-1.12.0.pt"), "ema")
    assert path.startswith("optimizer")


def test_lightning_callback_is_a_hook(ckpt):
    (path,) = role_paths(inspect_json(ckpt, catalog.FILES / "lightning-2.13.ckpt"), "hook")
    assert path.startswith("callbacks/EarlyStopping")


def test_summary_is_one_screen_that_says_what_the_file_is(ckpt):
    summary = ckpt.succeed("inspect", FAULTY, cwd=catalog.FILES)
    for fact in (
        "MMEngine",
        "generator",
        "discriminator",
        "Adam",
        "0.01",
        "0.04",
        "float32",
        "cpu",
    ):
        assert fact in summary
    assert len(summary.splitlines()) <= 40
    assert max(map(len, summary.splitlines())) <= 100


def test_tree_folds_repeated_layers_unless_told_not_to(ckpt):
    path = catalog.FILES / "repeated_layers-2.13.pt"
    folded = ckpt.succeed("inspect", path, "--tree").splitlines()
    whole = ckpt.succeed("inspect", path, "--tree", "--all").splitlines()
    assert sum("weight" in line for line in folded) == 3
    assert sum("weight" in line for line in whole) == 14


def test_filter_keeps_only_matching_keys(ckpt):
    report = inspect_json(ckpt, ADAMW, "--filter", "exp_avg_sq")
    assert [tensor["path"] for tensor in report["tensors"]] == [
        ["optimizer", "state", index, "exp_avg_sq"] for index in (0, 1)
    ]
    text = ckpt.succeed("inspect", ADAMW, "--filter", "running_mean")
    assert "running_mean" in text and "running_var" not in text


@pytest.mark.parametrize(
    ("name", "key", "shown"),
    [
        ("adamw-2.13.pt", "epoch", "2"),
        ("adamw-2.13.pt", "optimizer/param_groups/0/lr", "0.002"),
        ("protocol4-2.6.pt", "integers/9", str(7**100)),
        ("protocol2-2.6.pt", "text/1", "naïve \U0001f525"),
        ("objects-1.8.pt", "args/lr", "0.1"),
    ],
)
def test_value(ckpt, name, key, shown):
    assert ckpt.succeed("inspect", catalog.FILES / name, "--value", key).strip("'\n") == shown


def test_value_shows_the_elements_of_a_view(ckpt):
    text = ckpt.succeed("inspect", catalog.FILES / "views-2.13.pt", "--value", "row")
    assert re.search(r"20\S*\s+21\S*\s+22\S*\s+23", text)


def test_value_names_a_key_that_is_absent(ckpt):
    assert_refused(ckpt("inspect", ADAMW, "--value", "model/absent"), "absent")


def test_stats_equal_pytorchs(ckpt):
    name = "statistics-2.13.pt"
    report = inspect_json(ckpt, catalog.FILES / name, "--stats")
    found = {tensor["path"][0]: tensor["stats"] for tensor in report["tensors"]}
    for key, wanted in catalog.listing(name)["stats"].items():
        for field, value in wanted.items():
            assert found[key][field] == pytest.approx(value, rel=1e-6), (key, field)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
@pytest.mark.parametrize("odd", [-0.0, math.nan, -math.nan, math.inf, -math.inf])
def test_stats_of_a_long_tensor_are_exact(ckpt, tmp_path, dtype, odd):
    values = [float(i * i % 257 - 100) for i in range(3 * 2048 + 45)]
    values[3000] = odd
    save(tmp_path / "a.pt", {"w": Tensor(values)})
    ckpt.succeed("convert", "a.pt", "b.pt", "--dtype", dtype, cwd=tmp_path)
    stats = inspect_json(ckpt, tmp_path / "b.pt", "--stats")["tensors"][0]["stats"]
    finite = list(filter(math.isfinite, values))
    low, high = min(finite), max(finite)
    bins = [min(15, (x - low) * 16 // (high - low)) for x in finite]
    assert stats == {
        "min": low,
        "max": high,
        "mean": pytest.approx(statistics.fmean(finite), rel=1e-12),
        "std": pytest.approx(statistics.pstdev(finite), rel=1e-12),
        "zeros": values.count(0),
        "nan": math.isnan(odd),
        "inf": math.isinf(odd),
        "histogram": [bins.count(i) for i in range(16)],
    }


@pytest.mark.parametrize("flag", ["--hash", "--stats"])
def test_reading_a_damaged_tensor_is_a_finding(ckpt, tmp_path, flag):
    path = copy_fixture(ADAMW.name, tmp_path)
    flip_bit(path, "/data/0")

    text = ckpt("inspect", path, flag)
    report = ckpt("inspect", path, flag, "--json")

    assert (text.returncode, report.returncode) == (1, 1)
    assert "checksum" in text.stdout + text.stderr
    assert len(json.loads(report.stdout)["tensors"]) == len(catalog.listing(path.name)["tensors"])


def test_format_is_recognised_by_content(ckpt, tmp_path):
    misnamed = copy_fixture("dtypes-2.13.safetensors", tmp_path).rename(tmp_path / "model.pth")
    assert inspect_json(ckpt, misnamed)["format"] == "safetensors"


def test_nothing_in_a_file_is_run(ckpt, tmp_path):
    path = catalog.FILES / "side_effect-2.13.pt"
    assert "makedirs" in ckpt.succeed("inspect", path, "--tree", cwd=tmp_path)
    ckpt.succeed("redevice", path, "--to", "cpu", "-o", "out.pt", cwd=tmp_path)
    assert [entry.name for entry in tmp_path.iterdir()] == ["out.pt"]
