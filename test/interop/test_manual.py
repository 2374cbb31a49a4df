"""The manual's Python runs, and the real runtimes print the messages of docs/errors.md."""

import pytest

import failures
import manual
import samples
import transcript


def needs_torch(section):
    return any(block.marks.get("needs") == "torch" for block in section.blocks)


@pytest.mark.parametrize(
    "section", list(filter(needs_torch, manual.all_sections())), ids=manual.section_id
)
def test_the_examples_run(follow_manual, tmp_path, section):
    follow_manual(section, samples.make(tmp_path))


def holds(text, message):
    return transcript.matches(["...", f"...{message}...", "..."], text.splitlines())


@pytest.mark.parametrize("release", sorted({case.release for case in failures.CASES}))
def test_each_message_is_printed_until_its_command_is_run(ckpt, in_torch, tmp_path, release):
    cases = [case for case in failures.CASES if case.release == release and case.action]
    requests = {}
    for i, case in enumerate(cases):
        requests[case, "before"] = failures.make(case, tmp_path / f"{i}")
        if command := failures.row_of(case).command:
            faulty = failures.make(case, tmp_path / f"{i}-mended")
            requests[case, "after"] = failures.mend(ckpt, command, faulty)

    words = [f"{case.action}={path}" for (case, _), path in requests.items()]
    errors = dict(zip(requests, in_torch(release, "provoke.py", *words, cwd=tmp_path)))

    for case in cases:
        assert holds(errors[case, "before"] or "", failures.row_of(case).message), case
        assert errors.get((case, "after")) is None, case


@pytest.mark.parametrize("case", [c for c in failures.CASES if not c.action], ids=lambda c: c.key)
def test_a_message_that_needs_a_gpu_is_in_the_library(torch_python, case):
    prefix = torch_python(case.release).parents[1]
    library = next(prefix.glob("lib/**/libtorch_cpu.so"))
    assert failures.row_of(case).message.encode() in library.read_bytes()
