"""A rewritten file loads in every release that loaded the original, and is equal to it."""

import json
from pathlib import Path

import pytest

from fixtures import catalog

HERE = Path(__file__).resolve().parent
# Only generated files are used: the corpus's public ones are not safe to unpickle.
CORPUS = HERE.parents[2] / "shared/corpus/generated/healthy"
CHECKPOINT_SUFFIXES = (".bin", ".ckpt", ".pt", ".pth", ".safetensors", ".tar")

WAYS_TO_LOAD = {
    "1.8": ["plain", "jit"],
    "1.12.0": ["plain", "jit"],
    "2.1": ["plain", "jit", "weights_only", "mmap"],
    "2.6": ["plain", "jit", "weights_only", "mmap"],
    "2.13": ["plain", "jit", "weights_only", "mmap", "computed_offsets", "safetensors"],
}


def originals():
    """Pairs of a path and a format, for the fixtures and, where it is present, the corpus."""
    for name in catalog.names():
        yield catalog.FILES / name, catalog.listing(name)["format"]
    for path in sorted(CORPUS.rglob("*")):
        if path.suffix in CHECKPOINT_SUFFIXES:
            special = [format for format in ("torchscript", "safetensors") if format in path.name]
            yield path, special[0] if special else "torch"


@pytest.fixture(scope="module")
def pairs_file(ckpt, tmp_path_factory):
    """A rewrite that fails is left missing, so that every comparison of it fails."""
    folder = tmp_path_factory.mktemp("rewrites")
    pairs = []
    for number, (original, format) in enumerate(originals()):
        rewritten = folder / f"{number}-{original.name}"
        print(ckpt("redevice", original, "--to", "cpu", "-o", rewritten).stderr, end="")
        pairs.append({"original": str(original), "rewritten": str(rewritten), "format": format})
    (folder / "pairs.json").write_text(json.dumps(pairs))
    return folder / "pairs.json"


@pytest.mark.parametrize("release", WAYS_TO_LOAD)
def test_rewrites_equal_their_originals(in_torch, pairs_file, tmp_path, release):
    results = in_torch(release, "compare_rewrites.py", pairs_file, cwd=tmp_path)

    problems = [
        f"{path} ({way}): {problem}"
        for way, outcomes in results.items()
        for path, problem in outcomes.items()
        if problem
    ]
    assert not problems, "\n".join(problems)
    # An original that does not load is passed over, which must not empty the test.
    assert sorted(results) == sorted(WAYS_TO_LOAD[release])
    compared = {Path(path).name for outcomes in results.values() for path in outcomes}
    assert {name for name in catalog.names() if f"-{release}." in name} <= compared
