"""In real PyTorch, a fault that `check` calls an error breaks the run, and a warning does not."""

import random

from checking import check_all, rules
from fixtures import catalog, damage
from test_loading import NEWEST, contents

BREAKING = (
    *("nan_weight", "nan_running_mean", "nan_learning_rate", "negative_step"),
    *("moment_of_another_shape", "moments_disagree", "moment_missing", "step_missing"),
    *("group_without_rate", "rng_cast_to_float", "rng_too_short"),
)
RUNNING = (
    *("complete_run", "optimizer_emptied", "optimizer_restarted", "scheduler_restarted"),
    *("rate_edited_in_groups_only", "initial_rate_missing", "steps_of_mixed_types", "empty_entry"),
    *("maximizing", "ema_partial_in_optimizer", "skipped_amp_steps"),
)


def test_errors_are_the_faults_that_break_a_run(ckpt, in_torch, tmp_path):
    paths = {str(catalog.find(name)): name for name in BREAKING + RUNNING}
    failures = in_torch(NEWEST, "resume_long_run.py", *paths, cwd=tmp_path)
    reports = check_all(ckpt, paths, "--for", f"torch-{NEWEST},cpu")

    assert {paths[path] for path, failure in failures.items() if failure} == set(BREAKING)
    assert {paths[report["path"]] for report in reports if rules(report, "error")} == set(BREAKING)


def test_a_flipped_bit_that_check_passes_is_harmless(ckpt, in_torch, tmp_path):
    """Headers and padding have no checksum, so here `check` must know which bits matter."""
    name = "layers_zip"
    content = catalog.find(name).read_bytes()
    tensors, extents = zip(*damage.extents(name))
    outside = [at for at in range(len(content)) if not any(at in extent for extent in extents)]
    chance, paths = random.Random(0), []
    for at in chance.sample(outside, 1500):
        bit = chance.randrange(8)
        paths.append(f"{at}-{bit}.pt")
        flipped = content[:at] + bytes([content[at] ^ 1 << bit]) + content[at + 1 :]
        (tmp_path / paths[-1]).write_bytes(flipped)
    reports = check_all(ckpt, paths, cwd=tmp_path)
    passed = [report["path"] for report in reports if not rules(report, "error")]

    loaded = in_torch(NEWEST, "load_by_default.py", "--tensors", *passed, cwd=tmp_path)

    problems = [
        f"{path}: {outcome['error'] or 'the tensors differ'}"
        for path, outcome in loaded.items()
        if contents(outcome.get("tensors", [])) != contents(tensors)
    ]
    assert not problems, "\n".join(problems)
    assert 0 < len(passed) < len(paths)
