"""Runs the benchmarks, ckpt and its peer in turn, and prints a Markdown table for each group."""

import argparse
import mmap
import os
import platform
import re
import shutil
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import files
import inputs
import peers
import saving
import training
from job import Job, Setup
from measure import Timing, run

GROUPS = {
    "Files": files.JOBS,
    "Other kinds of file": files.WIDE_JOBS,
    "Other tools": peers.JOBS,
    "Training": training.JOBS,
    "Training, other models and limits": training.WIDE_JOBS,
    "Saving and resuming": saving.JOBS,
}
TOUCHED_BYTES = 2 << 30


@dataclass(frozen=True)
class Result:
    job: Job
    ours: Timing
    theirs: Timing
    floors: dict[str, Timing]

    @property
    def speed_up(self) -> float:
        return self.theirs.work_s / self.ours.work_s


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    add = parser.add_argument
    add("only", nargs="?", default="", help="run just the jobs or groups whose names contain this")
    add("--repeats", type=int, default=3, help="runs of each side, of which the median is shown")
    add("--baselines", type=Path, default="../shared/baselines", help="PyTorch's scripts")
    add("--inputs", type=Path, required=True, help="the folder of input files, made when missing")
    add("--ckpt", type=Path, required=True, help="the command to time")
    add("--python", type=Path, required=True, help="a Python that has PyTorch")
    return parser.parse_args()


def touch_memory() -> None:
    """A virtual machine may hand free memory back to its host, which makes the next use of it many
    times as slow. Whoever runs next gets pages that were just in use."""
    with mmap.mmap(-1, TOUCHED_BYTES, mmap.MAP_PRIVATE) as memory:
        memory.madvise(mmap.MADV_HUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(TOUCHED_BYTES // mmap.PAGESIZE)


def run_alone(job: Job, setup: Setup, runner: Callable[[], Timing]) -> Timing:
    """No run pays for writes that the one before left in the page cache."""
    shutil.rmtree(setup.scratch, ignore_errors=True)
    setup.scratch.mkdir(parents=True)
    try:
        os.sync()
        inputs.prepare(setup, job)
        touch_memory()
        timing = runner()
        return replace(
            timing, written=sum(f.stat().st_size for f in inputs.files_of(setup.scratch))
        )
    finally:
        shutil.rmtree(setup.scratch)


def median(timings: list[Timing]) -> Timing:
    return sorted(timings, key=lambda timing: timing.work_s)[len(timings) // 2]


def measure(job: Job, setup: Setup, repeats: int) -> Result:
    print(f"bench: {job.name}", file=sys.stderr)
    ours: list[Timing] = []
    theirs: list[Timing] = []
    floors: dict[str, list[Timing]] = {name: [] for name in job.floors}
    for _ in range(1 if job.slow else repeats):
        ours.append(run_alone(job, setup, partial(job.ours, setup)))
        for name, floor in job.floors.items():
            floors[name].append(run_alone(job, setup, partial(floor, setup, ours[-1])))
        theirs.append(run_alone(job, setup, partial(job.theirs, setup)))
    return Result(job, median(ours), median(theirs), {k: median(v) for k, v in floors.items()})


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def cells(result: Result) -> dict[str, str]:
    job, ours, theirs = result.job, result.ours, result.theirs
    missed = ", missed" if job.goal and result.speed_up < job.goal else ""
    floors = (f"{ours.work_s / t.work_s:.2f}x {name}" for name, t in result.floors.items())
    return {
        "Job": job.name,
        "ckpt": duration(ours.work_s),
        "Peer": job.peer,
        "Its work": duration(theirs.work_s),
        "Speed-up": f"{result.speed_up:.{2 if result.speed_up < 3 else 1}f}x",
        "Goal": f"{job.goal:g}x{missed}" if job.goal else "",
        "ckpt over the floor": "; ".join(floors),
        "Its process": duration(theirs.process_s),
        "Memory, ours / its": f"{ours.peak_mb:.0f} / {theirs.peak_mb:.0f} MB",
    }


def print_table(results: list[Result]) -> None:
    rows = [cells(result) for result in results]
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for row in rows:
        print(f"| {' | '.join(row[name] for name in columns)} |")
    if counted := [result.speed_up for result in results if result.job.in_mean]:
        mean = statistics.geometric_mean(counted)
        print(f"\nThe geometric mean of the {len(counted)} workload steps is {mean:.2f}x.")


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
    chosen = {
        group: [job for job in jobs if args.only in job.name or args.only in group]
        for group, jobs in GROUPS.items()
    }
    if not any(chosen.values()):
        names = sorted({job.name for jobs in GROUPS.values() for job in jobs})
        sys.exit(f"bench: no such job; there are: {'; '.join(names)}")
    print(f"{describe_machine(setup)}; median of {args.repeats} runs.")
    for group, jobs in chosen.items():
        possible = [job for job in jobs if job.can_run(setup)]
        if results := [measure(job, setup, args.repeats) for job in possible]:
            print(f"\n### {group}\n")
            print_table(results)
        if left_out := [job.name for job in jobs if job not in possible]:
            print(f"\nThis machine cannot run: {'; '.join(left_out)}.")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
