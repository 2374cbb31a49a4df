"""Runs the jobs of jobs.py, ckpt and PyTorch in turn, and prints one Markdown table."""

import argparse
import os
import platform
import re
import shutil
import sys
from pathlib import Path

from jobs import JOBS, Job, Runner, Setup, run_baseline
from measure import Timing, run

COLUMNS = (
    "Job",
    "ckpt",
    "PyTorch, imports paid",
    "Speed-up",
    "PyTorch, whole process",
    "ckpt memory",
    "PyTorch memory",
    "I/O alone",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("only", nargs="?", default="", help="run just the jobs whose names contain this")
    add("--repeats", type=int, default=3, help="runs of each side, of which the median is shown")
    add("--baselines", type=Path, default="../shared/baselines", help="PyTorch's scripts")
    add("--inputs", type=Path, required=True, help="the folder of input files, made when missing")
    add("--ckpt", type=Path, required=True, help="the command to time")
    add("--python", type=Path, required=True, help="a Python that has PyTorch")
    return parser.parse_args()


def prepare_inputs(setup: Setup) -> None:
    if not setup.inputs.exists():
        print(f"bench: making 3 GB of inputs in {setup.inputs}", file=sys.stderr)
        partial = setup.inputs.with_name(setup.inputs.name + ".partial")
        run_baseline(setup, "file_jobs.py", "make", partial)
        partial.rename(setup.inputs)
    # Both sides should find the inputs in the page cache.
    for path in setup.inputs.glob("*.pth"):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def run_alone(runner: Runner, setup: Setup) -> Timing:
    """No run pays for writes that the one before left in the page cache."""
    shutil.rmtree(setup.scratch, ignore_errors=True)
    setup.scratch.mkdir()
    os.sync()
    try:
        return runner(setup)
    finally:
        shutil.rmtree(setup.scratch)


def median(timings: tuple[Timing, ...]) -> Timing:
    return sorted(timings, key=lambda timing: timing.work_s)[len(timings) // 2]


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def measure_row(job: Job, setup: Setup, repeats: int) -> tuple[str, ...]:
    print(f"bench: {job.name}", file=sys.stderr)
    runners = [runner for runner in (job.ours, job.pytorch, job.copy) if runner]
    rounds = [[run_alone(runner, setup) for runner in runners] for _ in range(repeats)]
    ours, pytorch, *copy = map(median, zip(*rounds, strict=True))
    return (
        job.name,
        duration(ours.work_s),
        duration(pytorch.work_s),
        f"{pytorch.work_s / ours.work_s:.1f}x",
        duration(pytorch.process_s),
        f"{ours.peak_mb:.0f} MB",
        f"{pytorch.peak_mb:.0f} MB",
        duration(copy[0].work_s if copy else None),
    )


def print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(COLUMNS, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    for row in (COLUMNS, rule, *rows):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def describe_machine(setup: Setup) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    _, version = run(setup.python, "-c", "import torch; print(torch.__version__)")
    cores = len(os.sched_getaffinity(0))
    return f"{model[1] if model else platform.machine()}, {cores} cores, PyTorch {version.strip()}"


def main() -> None:
    args = parse_arguments()
    setup = Setup(args.ckpt, args.python, args.baselines, args.inputs, args.inputs / "scratch")
    if not (setup.baselines / "file_jobs.py").exists():
        sys.exit(f"bench: {setup.baselines} has no file_jobs.py; name its folder with --baselines")
    jobs = [job for job in JOBS if args.only in job.name]
    if not jobs:
        sys.exit(f"bench: no such job; there are: {', '.join(job.name for job in JOBS)}")
    prepare_inputs(setup)
    rows = [measure_row(job, setup, args.repeats) for job in jobs]
    print(f"{describe_machine(setup)}; median of {args.repeats} runs.\n")
    print_table(rows)


if __name__ == "__main__":
    main()
