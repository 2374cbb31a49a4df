"""A run moves from plain PyTorch, Lightning or MMEngine to either framework, bit for bit."""

import itertools

import pytest

from checking import check, rules

RELEASE = "2.13"
MOVES = list(itertools.product(("plain", "lightning", "mmengine"), ("lightning", "mmengine")))
STEPS_LEFT = 6


def runtime(framework):
    return f"{framework},torch-{RELEASE},cpu"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("frameworks")


@pytest.fixture(scope="module")
def unbroken(in_torch, folder):
    return in_torch(RELEASE, "resume_frameworks.py", "write", cwd=folder)


@pytest.fixture(scope="module")
def migrations(ckpt, unbroken, folder):
    def migrate(source, target):
        flags = "--to", runtime(target), "-o", f"{source}-to-{target}.pt"
        return ckpt("migrate", f"{source}.pt", *flags, cwd=folder)

    return {move: migrate(*move) for move in MOVES}


@pytest.fixture(scope="module")
def resumed(in_torch, migrations, folder):
    requests = [f"{t}={name}.pt" for s, t in MOVES for name in (s, f"{s}-to-{t}")]
    return in_torch(RELEASE, "resume_frameworks.py", "resume", *requests, cwd=folder)


@pytest.mark.parametrize(("source", "target"), MOVES)
def test_a_moved_run_ends_as_the_unbroken_one(unbroken, migrations, resumed, source, target):
    result = migrations[source, target]
    assert result.returncode == 0, result.stdout + result.stderr
    wanted = {"weights": unbroken[source]["weights"], "steps": STEPS_LEFT}
    assert resumed[f"{target}={source}-to-{target}.pt"] == wanted


@pytest.mark.parametrize(("source", "target"), MOVES)
def test_check_knows_that_only_lightning_resumes_unaided(ckpt, folder, resumed, source, target):
    report = check(ckpt, folder / f"{source}.pt", "--for", runtime(target))
    fails = "error" in resumed[f"{target}={source}.pt"]
    assert fails == ((source, target) != ("lightning", "lightning"))
    assert bool(rules(report, "error")) == fails
