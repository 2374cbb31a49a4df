"""Each message of docs/errors.md has the cause that it says, and its command mends that.

test/interop/test_manual.py has the real runtimes print the messages.
"""

import json

import pytest

import failures
from checking import check, rules


def test_every_message_has_a_case():
    assert sorted(map(failures.row_of, failures.CASES), key=str) == sorted(failures.rows(), key=str)


@pytest.mark.parametrize("case", failures.CASES, ids=lambda case: case.key)
def test_the_cause_is_found_and_the_command_mends_it(ckpt, tmp_path, case):
    def found_in(path):
        report = check(ckpt, path, "--for", f"torch-{case.release},{case.target}")
        return rules(report, "error", "warning", "note")

    row, path = failures.row_of(case), failures.make(case, tmp_path / "case")
    suggested = json.loads(ckpt.succeed("rules", row.message, "--json"))["rules"]

    assert row.rule in [rule["id"] for rule in suggested]
    assert row.rule in found_in(path)
    if row.command:
        assert row.rule not in found_in(failures.mend(ckpt, row.command, path))
