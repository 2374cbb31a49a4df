"""Runs saved by each release resume in each release once migrated, and `check --for` knows which
would have without it."""

from pathlib import Path

import pytest

from checking import check_all, rules

RELEASES = ("1.8", "1.11", "1.12.0", "1.13", "2.1", "2.6", "2.13")
# Releases order their arithmetic differently. A lost moment or rate would differ by 1e-3 or more.
ACROSS_RELEASES = 1e-6


@pytest.fixture(scope="module")
def unbroken(in_torch, tmp_path_factory):
    """For each halfway checkpoint, its writer and the weights that its run ended with."""
    runs = {}
    for release in RELEASES:
        folder = tmp_path_factory.mktemp(f"torch-{release}-")
        for job, weights in in_torch(release, "resume_plain.py", "write", cwd=folder).items():
            runs[str(folder / f"{job}.pt")] = release, weights
    return runs


@pytest.fixture(scope="module", params=RELEASES)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def migrated(ckpt, unbroken, target, tmp_path_factory):
    """For each checkpoint, its copy for the target and the outcome of making that."""
    copies = {}
    for path, (writer, _) in unbroken.items():
        out = tmp_path_factory.mktemp(f"{writer}-to-{target}-") / Path(path).name
        copies[path] = str(out), ckpt("migrate", path, "--to", f"torch-{target},cpu", "-o", out)
    return copies


@pytest.fixture(scope="module")
def resumed(in_torch, unbroken, target, migrated, tmp_path_factory):
    paths = [*unbroken, *(out for out, _ in migrated.values())]
    return in_torch(target, "resume_plain.py", "resume", *paths, cwd=tmp_path_factory.getbasetemp())


def test_migrated_runs_end_as_unbroken_ones_do(unbroken, target, migrated, resumed):
    problems = []
    for path, (writer, weights) in unbroken.items():
        out, result = migrated[path]
        # The fused kernel rounds differently, and the unbroken run did not really use it.
        exact = writer == target and Path(path).stem != "fused"
        wanted = weights if exact else pytest.approx(weights, abs=ACROSS_RELEASES, rel=0)
        if result.returncode != 0:
            problems.append(f"{out}: exit {result.returncode}: {result.stdout}{result.stderr}")
        elif resumed[out].get("weights") != wanted:
            problems.append(f"{out}: {resumed[out].get('error', 'the weights differ')}")
    assert not problems, "\n".join(problems)


def test_check_fails_exactly_where_resuming_does(ckpt, unbroken, target, resumed):
    problems = []
    for report in check_all(ckpt, unbroken, "--for", f"torch-{target},cpu"):
        error, predicted = resumed[report["path"]].get("error"), rules(report, "error")
        if bool(error) != bool(predicted):
            problems.append(f"{report['path']}: {error or 'resumes'}; check finds {predicted}")
    assert not problems, "\n".join(problems)
    assert {"error" in resumed[path] for path in unbroken} == {True, False}
