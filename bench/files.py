"""The commands that work on files, beside PyTorch and beside the bare reading and writing."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from inputs import files_of
from job import HERE, Floor, Job, Setup, reported, run_script
from measure import Timing, run, run_brief


def baseline(setup: Setup, *args: str | Path) -> Timing:
    return run_script(setup, setup.baselines / "file_jobs.py", *args)


def torch_job(setup: Setup, *args: str | Path) -> Timing:
    return run_script(setup, HERE / "torch_jobs.py", *args)


def paths(setup: Setup, names: tuple[str, ...]) -> list[Path]:
    return [file for name in names for file in files_of(setup.inputs / name)]


def read_floors(*names: str) -> dict[str, Floor]:
    def floor(mode: str) -> Floor:
        return lambda s, _: reported(s.program("floor"), mode, *paths(s, names))

    return {"read": floor("read"), "read and CRC": floor("sum")}


def copy_floor(mode: str, names: tuple[str, ...], read_per_written: int) -> Floor:
    def floor(s: Setup, ours: Timing) -> Timing:
        sizes = str(ours.written * read_per_written), str(ours.written)
        return reported(s.program("floor"), mode, s.scratch / "copy", *sizes, *paths(s, names))

    return floor


def inspect(file: str, goal: float | None = None) -> Job:
    return Job(
        f"inspect {file}",
        ours=lambda s: run_brief(s.ckpt, "inspect", s.inputs / file),
        theirs=lambda s: baseline(s, "inspect", s.inputs / file),
        goal=goal,
        inputs=(file,),
    )


def check(file: str, goal: float | None = None, script: str = "") -> Job:
    """`script` names a job of torch_jobs.py, for a file that the baseline cannot scan."""

    def theirs(s: Setup) -> Timing:
        path = s.inputs / file
        return torch_job(s, script, path) if script else baseline(s, "check", path)

    def ours(s: Setup) -> Timing:
        return run(s.ckpt, "check", s.inputs / file)[0]

    return Job(f"check {file}", ours, theirs, goal=goal, inputs=(file,))


def diff(a: str, b: str, goal: float | None = None) -> Job:
    return Job(
        f"diff {a}",
        ours=lambda s: run(s.ckpt, "diff", s.inputs / a, s.inputs / b, status=int(a != b))[0],
        theirs=lambda s: baseline(s, "diff", s.inputs / a, s.inputs / b),
        goal=goal,
        inputs=(a, b),
    )


def statistics(file: str) -> Job:
    return Job(
        f"inspect --stats {file}",
        ours=lambda s: run(s.ckpt, "inspect", "--stats", s.inputs / file)[0],
        theirs=lambda s: torch_job(s, "statistics", s.inputs / file),
        inputs=(file,),
    )


def report(*files: str) -> Job:
    def ours(s: Setup) -> Timing:
        return run(s.ckpt, "report", *paths(s, files), "-o", s.scratch / "report.html")[0]

    def theirs(s: Setup) -> Timing:
        return torch_job(s, "report", *paths(s, files))

    return Job(f"report {files[0]}", ours, theirs, inputs=files)


def convert(file: str, cast: bool = False) -> Job:
    def ours(s: Setup) -> Timing:
        flags = "--only", "weights", "--drop-tied", *(["--dtype", "bfloat16"] if cast else [])
        return run(s.ckpt, "convert", s.inputs / file, s.scratch / "out.safetensors", *flags)[0]

    def theirs(s: Setup) -> Timing:
        files = s.inputs / file, s.scratch / "out.safetensors"
        return torch_job(s, "cast", *files) if cast else baseline(s, "convert", *files)

    return Job(f"{'cast' if cast else 'convert'} {file}", ours, theirs, inputs=(file,))


def rewrite(command: str, files: tuple[str, ...], *flags: str, goal: float | None = None) -> Job:
    def ours(s: Setup) -> Timing:
        inputs = [s.inputs / file for file in files]
        return run(s.ckpt, command, *inputs, *flags, "-o", s.scratch / "out.pth")[0]

    def theirs(s: Setup) -> Timing:
        script = baseline if command == "migrate" else torch_job
        return script(s, command, *(s.inputs / file for file in files), s.scratch / "out.pth")

    return Job(f"{command} {files[0]}", ours, theirs, goal=goal, inputs=files)


def consolidate(kind: str, *flags: str) -> Job:
    def ours(s: Setup) -> Timing:
        return run(s.ckpt, "convert", s.inputs / kind, s.scratch / "out.pt", *flags)[0]

    def theirs(s: Setup) -> Timing:
        arguments = "consolidate", kind, s.inputs / kind, s.scratch / "out.pt"
        return run_script(s, HERE / "folders.py", *arguments)

    peer = "DeepSpeed" if kind == "zero" else "PyTorch"
    return Job(f"consolidate {kind}", ours, theirs, peer, goal=2, inputs=(kind,))


def reading(job: Job) -> Job:
    return replace(job, floors=read_floors(*job.inputs))


def copying(job: Job, read_per_written: int = 1) -> Job:
    return replace(job, floors={"durable copy": copy_floor("copy", job.inputs, read_per_written)})


def merging(job: Job) -> Job:
    """For a result that is made from all the inputs, and so needs checksums of its own."""
    summed = copy_floor("sum-both-copy", job.inputs, len(job.inputs))
    job = copying(job, len(job.inputs))
    return replace(job, floors={**job.floors, "copy and CRC": summed})


def halving(job: Job) -> Job:
    """For a result half as large as what is read, in a format without checksums."""
    job = copying(job, 2)
    summed = copy_floor("sum-copy", job.inputs, 2)
    return replace(job, floors={**job.floors, "copy and CRC": summed})


def checking_too(job: Job) -> Job:
    """For a copy with a pass of its own that checks the input."""

    def floor(s: Setup, ours: Timing) -> Timing:
        before = reported(s.program("floor"), "sum", *paths(s, job.inputs))
        copy = job.floors["durable copy"](s, ours)
        return replace(copy, work_s=before.work_s + copy.work_s)

    return replace(job, floors={**job.floors, "checked copy": floor})


def cold(job: Job) -> Job:
    return replace(job, name=f"{job.name}, cold cache", cold=True)


def slow(job: Job) -> Job:
    return replace(job, slow=True)


def huge(job: Job) -> Job:
    """Its input is made in memory, and must fit the page cache."""

    def has_room(s: Setup) -> bool:
        s.inputs.mkdir(parents=True, exist_ok=True)
        copies = 1 if (s.inputs / job.inputs[0]).exists() else 2
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return memory > 20e9 and shutil.disk_usage(s.inputs).free > copies * 16e9

    return replace(job, can_run=has_room)


LARGE, NEXT, MANY = "large.pth", "large-next.pth", "many.pth"
EDITS = "--rename", "=net", "--lr", "1e-4"

JOBS = [
    inspect(LARGE, goal=5),
    inspect(MANY, goal=40),
    reading(check(LARGE, goal=2)),
    check(MANY, goal=15),
    reading(diff(LARGE, NEXT, goal=4)),
    diff(MANY, MANY, goal=15),
    report(LARGE, NEXT),
    report(MANY),
    copying(rewrite("migrate", (LARGE,), "--steps-to-cpu", goal=4)),
    replace(
        checking_too(copying(rewrite("migrate", (LARGE,), "--to", "cpu", goal=4))),
        name=f"migrate --to {LARGE}",
    ),
    rewrite("migrate", (MANY,), "--steps-to-cpu", goal=15),
    copying(rewrite("redevice", (LARGE,), "--to", "cuda:0", goal=4)),
    checking_too(copying(rewrite("repair", (LARGE,), goal=4))),
    copying(rewrite("edit", (LARGE,), *EDITS)),
    copying(convert(LARGE)),
    convert(MANY),
    halving(convert(LARGE, cast=True)),
    merging(rewrite("average", (LARGE, NEXT))),
    rewrite("average", (MANY, MANY)),
    merging(consolidate("dcp")),
    merging(consolidate("zero", "--only", "weights")),
]

WIDE_JOBS = [
    cold(reading(check(LARGE))),
    check("bf16.pth"),
    diff("bf16.pth", "bf16-next.pth"),
    statistics("bf16.pth"),
    check("fp8.pth", script="check_narrow"),
    check("flat.pth"),
    diff("transposed.pth", "transposed-next.pth"),
    convert("transposed.pth", cast=True),
    check("legacy.pth", script="check_loaded"),
    check("deflated.pth", script="check_loaded"),
    check("small-files", script="check_loaded"),
    slow(check("more.pth")),
    huge(reading(check("huge.pth"))),
    huge(slow(copying(rewrite("migrate", ("huge.pth",), "--steps-to-cpu")))),
]
