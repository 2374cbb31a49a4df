"""Each rule finds its fault, at the right place, and none takes a healthy file for a faulty one."""

import json
import math
import pickle
import struct
from collections import namedtuple

import pytest

from checking import check, check_all, rules
from fixtures import catalog, damage, repacking, spelling

# `source` names a fixture, or makes a file in a folder. `place` is where the finding's path starts.
Case = namedtuple("Case", "rule severity source place runtime", defaults=(None, None))


def holding(content):
    def write(folder):
        (folder / "model.pt").write_bytes(content)
        return folder / "model.pt"

    return write


def cut(name):
    return lambda folder: damage.write_cut(name, damage.cut_sizes(name)[10], folder)


def flipped(folder):
    return damage.write_flipped("layers_zip", 0, 0, folder / "model.pt")


STATE, GROUP = ["optimizer", "state"], ["optimizer", "param_groups", 0]
CASES = [
    Case("not-a-checkpoint", "error", holding(b"")),
    Case("not-a-checkpoint", "error", holding(b"<!DOCTYPE html>\n<title>Quota exceeded</title>")),
    Case("not-a-checkpoint", "error", repacking.tarred),
    Case("lfs-pointer", "error", holding(damage.LFS_POINTER.encode())),
    Case("unreadable", "error", holding(b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b".")),
    *(Case("truncated", "error", cut(name)) for name in damage.CUTTABLE),
    Case("damaged", "error", "failed_save"),
    Case("checksum", "error", flipped, ["model", "0.weight"]),
    *(Case("packaging", "error", make) for make in repacking.MISPACKED),
    *(Case("mmap-layout", "warning", make) for make in repacking.MISALIGNED),
    *(Case("archive-version", "error", make) for make in repacking.WRONG_VERSION),
    Case("byte-order", "error", "big_endian", runtime="torch-1.13"),
    Case("spare-bytes", "warning", "bytes_viewed_as_floats"),
    Case("spare-bytes", "error", "bytes_viewed_as_floats", runtime="torch-2.13"),
    Case("bloat", "note", "slice_of_a_large_buffer", ["weight"]),
    #
    Case("dangerous-call", "error", "calls_os", ["extra"]),
    Case("unknown-global", "warning", "calls_print", ["extra"]),
    Case("secret", "warning", holding(pickle.dumps({"key": "hf_" + "a1" * 17})), ["key"]),
    Case("home-path", "note", holding(pickle.dumps({"data": "/home/alice/set"})), ["data"]),
    #
    Case("non-finite", "error", "nan_weight", ["model", "2.weight"]),
    Case("non-finite", "error", "inf_in_bfloat16", ["0.bias"]),
    Case("non-finite", "error", "nan_running_mean", ["model", "1.running_mean"]),
    Case("non-finite", "error", "inf_moments", [*STATE, 0, "exp_avg_sq"]),
    Case("non-finite", "error", "nan_average", ["ema", "0.weight"]),
    Case("non-finite", "error", "nan_learning_rate", GROUP),
    Case("non-finite", "error", "inf_in_a_projection", ["model", "attn.in_proj_weight"]),
    Case("non-finite", "error", "nan_in_numpy_weights", ["model", "0.bias"]),
    Case("negative-variance", "error", "negative_variance", ["model", "1.running_var"]),
    Case("negative-variance", "error", "negative_second_moment", [*STATE, 1, "exp_avg_sq"]),
    Case("empty", "error", "filtered_to_nothing"),
    Case("empty", "error", "ungathered_placeholders"),
    Case("empty", "error", "placeholders_of_one_element"),
    Case("empty", "warning", "untrained_adapter", ["model"]),
    #
    Case("optimizer-state", "error", "moment_missing", [*STATE, 1]),
    Case("optimizer-state", "error", "step_missing", [*STATE, 0]),
    Case("optimizer-state", "error", "negative_step", [*STATE, 0, "step"]),
    Case("optimizer-state", "error", "moments_disagree", [*STATE, 0, "exp_avg_sq"]),
    Case("optimizer-state", "error", "group_without_rate", GROUP),
    Case("optimizer-state", "error", "optimizer_without_its_state", ["optimizer"]),
    Case("optimizer-state", "warning", "state_outside_groups", [*STATE, 2]),
    Case("optimizer-state", "error", "empty_entry", [*STATE, 0], "torch-2.1"),
    Case("optimizer-shape", "error", "moment_of_another_shape", [*STATE, 0]),
    Case("optimizer-order", "warning", "moments_out_of_order", ["optimizer"]),
    Case("optimizer-reset", "warning", "optimizer_emptied", ["optimizer"]),
    Case("optimizer-reset", "warning", "optimizer_restarted", ["optimizer"]),
    Case("optimizer-precision", "warning", "half_precision_moments", STATE),
    Case("scheduler-mismatch", "warning", "scheduler_restarted", ["scheduler"]),
    Case("scheduler-mismatch", "warning", "rate_edited_in_groups_only", ["scheduler"]),
    Case("scheduler-mismatch", "note", "scheduler_not_saved", GROUP),
    Case("initial-lr", "warning", "initial_rate_missing", GROUP),
    Case("counter-mismatch", "warning", "lightning_epoch_edited", ["loops"]),
    Case("mid-epoch", "note", "lightning_mid_epoch", ["loops"]),
    Case("ema-missing", "warning", "ema_configured_but_absent", ["meta", "cfg"]),
    Case("ema-partial", "warning", "ema_partial", ["ema"]),
    Case("ema-partial", "warning", "ema_partial_in_optimizer", STATE),
    Case("ema-stale", "warning", "ema_equal_to_weights", ["ema"]),
    Case("ema-stale", "warning", "ema_restarted", ["ema"]),
    Case("scaler", "note", "scaler_disabled", ["scaler"]),
    Case("scaler", "warning", "scaler_collapsed", ["scaler", "scale"]),
    Case("rng-state", "error", "rng_cast_to_float", ["rng_state"]),
    Case("rng-state", "error", "rng_too_short", ["rng_state", "cpu"]),
    Case("rng-state", "warning", "rng_on_gpu", ["rng_state"]),
    Case("wrapper-prefix", "warning", "data_parallel_prefix", ["model"]),
    Case("wrapper-prefix", "warning", "compiled_prefix"),
    Case("mixed-devices", "warning", "list_on_two_devices", ["state_dict", "iou.scores", 1]),
    #
    Case("scheduler-leftover", "error", "one_cycle_with_its_method", ["scheduler"], "torch-2.6"),
    Case("framework", "error", "complete_run", runtime="lightning"),
    Case("framework", "error", "lightning", runtime="mmengine"),
    Case("weights-only", "warning", "timm", ["args"]),
    Case("weights-only", "error", "mmengine_ema", ["message_hub"], "mmengine,torch-2.13"),
    Case("pickle-protocol", "error", "protocol4", runtime="torch-2.6"),
    Case("numpy-version", "error", "numpy_permuted", ["permuted"], "torch-1.8"),
    Case("path-class", "warning", "windows_path", ["data"]),
    Case("path-class", "error", "python313_path", ["data"], "torch-2.1"),
    Case("tensor-form", "error", "lazy_flags", ["conj"], "torch-1.13"),
    Case("capturable", "error", "capturable", GROUP, "torch-2.13,cpu"),
    Case("capturable", "error", "fused", GROUP, "torch-2.1,cpu"),
    Case("step-device", "error", "steps_on_gpu", [*STATE, 0, "step"], "torch-1.12.0"),
    Case("step-device", "error", "mmengine_two_adams", ["optimizer"], "mmengine,torch-1.12.0"),
    Case("step-type", "error", "steps_of_mixed_types", STATE, "torch-2.1"),
    Case("ignored-setting", "error", "maximizing", GROUP, "torch-1.8"),
    Case("device-tag", "warning", "two_gpus", ["first"]),
    Case("device-tag", "error", "two_gpus", ["first"], "cpu"),
]
# It needs `repair` first, so test_repair_salvage.py has it.
TESTED_ELSEWHERE = {
    "malformed",
    "incomplete",
    "model-config",
    "json-encoding",
    "newer-schema",
    "salvaged",
}


def case_name(case):
    return f"{case.rule}-{getattr(case.source, '__name__', case.source)}"


@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_the_rule_fires(ckpt, tmp_path, case):
    path = case.source(tmp_path) if callable(case.source) else catalog.find(case.source)
    flags = ["--for", case.runtime] if case.runtime else []

    report = check(ckpt, path, *flags)

    found = [f for f in report["findings"] if (f["rule"], f["severity"]) == case[:2]]
    assert found, report
    if case.place:
        assert (found[0]["path"] or [])[: len(case.place)] == case.place, report
    if case.severity != "error":
        assert not rules(report, "error")


def test_every_rule_has_a_case(ckpt):
    listed = {rule["id"] for rule in json.loads(ckpt.succeed("rules", "--json"))["rules"]}
    assert listed == {case.rule for case in CASES} | TESTED_ELSEWHERE


# What is true of a sound file, apart from what it resembles.
TRUE_OF = {"slices_of_a_flat_buffer": {"mmap-layout"}, "host_only_state": {"weights-only"}}


@pytest.mark.parametrize("path", sorted(catalog.SOUND.iterdir()), ids=lambda path: path.name)
def test_a_lookalike_raises_no_alarm(ckpt, path):
    report = check(ckpt, path)
    assert rules(report) == TRUE_OF.get(path.name.split("-")[0], set()), report


@pytest.mark.parametrize(
    ("rule", "name", "runtime"),
    [
        ("checksum", "no_crc", "cpu"),
        ("packaging", "long_prefix", "cpu"),
        ("packaging", "timm", "cpu"),
        ("mmap-layout", "short_prefix", "cpu"),
        ("bloat", "slices_of_a_flat_buffer", "cpu"),
        ("bloat", "ema_in_optimizer", "cpu"),
        ("byte-order", "big_endian", "torch-2.1"),
        ("spare-bytes", "bytes_viewed_as_floats", "torch-2.6"),
        ("dangerous-call", "mmengine_ema", "cpu"),
        ("unknown-global", "mmengine_ema", "cpu"),
        ("ema-missing", "mmengine_ema", "cpu"),
        ("ema-partial", "mmengine_ema", "cpu"),
        ("wrapper-prefix", "mmengine_ema", "cpu"),
        ("mid-epoch", "lightning", "cpu"),
        ("counter-mismatch", "lightning", "cpu"),
        ("framework", "lightning", "lightning"),
        ("mixed-devices", "adamw_on_gpu", "cuda"),
        ("weights-only", "weights_only_values", "torch-2.6"),
        ("weights-only", "timm", "torch-2.1"),
        ("pickle-protocol", "protocol2", "torch-2.6"),
        ("pickle-protocol", "protocol4", "torch-2.1"),
        ("numpy-version", "numpy_values", "torch-1.8"),
        ("tensor-form", "lazy_flags", "torch-2.1"),
        ("capturable", "capturable", "torch-1.12.0"),
        ("capturable", "fused", "torch-2.6,cpu"),
        ("step-device", "steps_on_gpu", "torch-1.12.1"),
        ("step-device", "layers_zip", "mmengine,torch-1.12.0"),
        ("step-type", "steps_of_mixed_types", "torch-2.13"),
        ("ignored-setting", "maximizing", "torch-2.13"),
        ("device-tag", "adamw_on_gpu", "torch-2.13,cuda"),
    ],
)
def test_the_rule_keeps_quiet(ckpt, rule, name, runtime):
    report = check(ckpt, catalog.find(name), "--for", runtime)
    assert rule not in rules(report, "error", "warning", "note"), report


def test_no_healthy_fixture_has_an_error(ckpt):
    reports = check_all(ckpt, catalog.names(), cwd=catalog.FILES)
    failing = {report["path"] for report in reports if rules(report, "error")}
    assert failing == {"side_effect-2.13.pt", "statistics-2.13.pt"}


def test_a_nan_is_found_in_a_lazily_negated_broadcast(ckpt, tmp_path):
    negated = b"\x89}}" + spelling.text("neg") + b"\x88s"
    tensor = spelling.tensor(shape=(5, 2), strides=(0, 1), rest=negated)
    records = spelling.records(spelling.weights(tensor), struct.pack("<2f", 1, math.nan))
    (tmp_path / "in.pt").write_bytes(spelling.archive(records))
    assert rules(check(ckpt, tmp_path / "in.pt"), "error") == {"non-finite"}
