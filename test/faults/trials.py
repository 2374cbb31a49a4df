"""Runs a command once for each thing that can go wrong in it; inject.c makes it go wrong."""

import os
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

# `./run faults` tries every point. Otherwise one is tried for each way to a call, and of the
# allocations, which are most, only a share.
EXHAUSTIVE = "CKPT_EVERY_FAULT" in os.environ
ALLOCATIONS_TRIED = 24

STORING = {"create", "allocate", "write", "sync", "link"}
CHANGING = STORING | {"rename", "unlink", "truncate"}
BLAME = "damaged", "garbled", "checksum", "`ckpt repair", "not valid", "JSON"


@dataclass(frozen=True)
class Point:
    number: int
    call: str


@dataclass
class Run:
    """How a command ended, and the files that it left."""

    status: int
    stdout: str
    stderr: str
    files: dict
    folder: Path
    fault: str

    @property
    def killed(self):
        return self.status == -signal.SIGKILL

    def __repr__(self):
        return f"<{self.fault}: exit {self.status}, {sorted(self.files)}, {self.stderr!r}>"


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def is_draft(name):
    return Path(name).name.startswith(".") and name.endswith(".tmp")


def one_core():
    """Threads would reach the points in another order each time."""
    cores = sorted(os.sched_getaffinity(0))
    return cores[os.getpid() % len(cores)]


def injectable(ckpt):
    """The same command, built with inject.c."""
    return type(ckpt)(ckpt.path.parent.parent / "test/faults/ckpt")


class Trial:
    """A command, and a folder of inputs that each run of it gets a fresh copy of."""

    def __init__(self, ckpt, inputs, *arguments, plain_fs=False):
        self.ckpt, self.inputs, self.arguments = ckpt, inputs, arguments
        self.faulty = injectable(ckpt)
        self.folder, self.before = inputs.with_name("work"), files_in(inputs)
        self.settings = {"CKPT_PLAIN_FS": "1"} if plain_fs else {}
        listing = inputs.with_name("points")
        listing.unlink(missing_ok=True)
        self.clean = self.run("no fault", CKPT_POINTS=str(listing))
        self.listed = [line.split() for line in listing.read_text().splitlines()]

    def again(self, fault, *more, **settings):
        """Runs the command in the folder as the last run left it."""
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {one_core()})
        try:
            environment = {**os.environ, **self.settings, **settings}
            result = self.faulty(*self.arguments, *more, cwd=self.folder, env=environment)
        finally:
            os.sched_setaffinity(0, cores)
        files = files_in(self.folder)
        return Run(result.returncode, result.stdout, result.stderr, files, self.folder, fault)

    def run(self, fault, **settings):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.inputs, self.folder, symlinks=True)
        return self.again(fault, **settings)

    def calls(self):
        return [call for _, call, _ in self.listed]

    def points(self, calls=None):
        ways, found = set(), []
        for number, call, way in self.listed:
            if (EXHAUSTIVE or call in CHANGING or way not in ways) and call in (calls or {call}):
                found.append(Point(int(number), call))
            ways.add(way)
        allocations = [point for point in found if point.call == "memory"]
        stride = 1 if EXHAUSTIVE else len(allocations) // ALLOCATIONS_TRIED + 1
        return [point for point in found if point.call != "memory"] + allocations[::stride]

    def each(self, how, calls=None, **settings):
        points = self.points(calls)
        assert points, f"the command makes none of the calls {calls}"
        for point in points:
            fault = f"{how} {point.call} at {point.number}"
            yield self.run(fault, CKPT_FAULT=f"{point.number} {how}", **settings)


def assert_says_why(run, after_progress=False):
    """One line that does not blame the file for the fault."""
    lines = run.stderr.splitlines()
    assert run.status == 2 and lines[-1].startswith("ckpt"), run
    assert after_progress or len(lines) == 1, run
    for blame in BLAME:
        assert blame not in run.stderr, run


def assert_as_usual(run, trial):
    assert (run.status, run.stdout) == (trial.clean.status, trial.clean.stdout), run
    assert run.files == trial.clean.files, run


def assert_usual_or_refused(run, trial):
    if run.status == 2:
        assert_says_why(run)
        assert run.files == (trial.clean.files if "was written" in run.stderr else trial.before), (
            run
        )
    else:
        assert_as_usual(run, trial)
