"""With several optimizers, check and edit take a scheduler to drive the same one."""

import pytest

from checking import check, finding, rules
from handmade import Tensor, load, save, training_state


def two_pairs(names, bases):
    """The names are of two optimizers, then of their schedulers. Each rate is half its base."""
    content = {"model": {"weight": Tensor([0.0, 1.0])}}
    for optimizer, scheduler, base in zip(names[:2], names[2:], bases, strict=True):
        state = training_state({}, lr=base / 2)
        state["optimizer"]["param_groups"][0]["initial_lr"] = base
        state["scheduler"]["base_lrs"] = [base]
        content |= {optimizer: state["optimizer"], scheduler: state["scheduler"]}
    return content


PAIRS = {
    "rates alone": (("g", "d", "one", "two"), (1.0, 4.0)),
    "rates against names": (("opt_0", "opt_1", "sched_1", "sched_0"), (1.0, 4.0)),
    "letters in either case": (("optimizerG", "optimizerD", "sched_g", "sched_d"), (1.0, 1.0)),
    "last words": (("opt_g", "opt_d", "cosine_g", "cosine_d"), (1.0, 1.0)),
}


@pytest.mark.parametrize(("names", "bases"), PAIRS.values(), ids=PAIRS)
def test_both_commands_find_the_pair(ckpt, tmp_path, names, bases):
    content = two_pairs(names, bases)
    path, out = tmp_path / "in.pt", tmp_path / "out.pt"
    save(path, content)
    assert "scheduler-mismatch" not in rules(check(ckpt, path))

    assert ckpt("edit", path, "--lr", f"{names[0]}=x2", "-o", out).returncode == 0
    assert [load(out)[name]["base_lrs"] for name in names[2:]] == [[2 * bases[0]], [bases[1]]]

    content[names[0]]["param_groups"][0]["lr"] = 0.125
    save(path, content)
    assert names[2] in str(finding(check(ckpt, path), "scheduler-mismatch"))


def test_an_optimizer_that_lost_its_initial_rate_keeps_its_scheduler(ckpt, tmp_path):
    content = two_pairs(("opt_g", "opt_d", "sched_g", "sched_d"), (1.0, 1.0))
    del content["opt_g"]["param_groups"][0]["initial_lr"]
    save(tmp_path / "in.pt", content)
    assert finding(check(ckpt, tmp_path / "in.pt"), "initial-lr")["path"][0] == "opt_g"
