"""Each file that `check` fails as a disguise really misleads the loader that it is aimed at."""

from fixtures import disguises, spelling
from test_releases import RELEASES


def outcome_of(result):
    if result["ran"]:
        return disguises.RUNS
    if "error" in result:
        return disguises.FAILS
    return disguises.DIFFERS if result["numbers"] != spelling.NUMBERS else "loads"


def test_each_disguise_has_its_effect(in_torch, tmp_path):
    cases = {**disguises.CASES, "plain": disguises.Case(spelling.saved, "loads", "torch")}
    for name, case in cases.items():
        (tmp_path / name).write_bytes(case.make())
    words = {f"{case.loader}:{name}": case.outcome for name, case in cases.items()}

    results = in_torch(RELEASES[-1], "load_disguises.py", *words, cwd=tmp_path)

    assert {word: outcome_of(result) for word, result in results.items()} == words
