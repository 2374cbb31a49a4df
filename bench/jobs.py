"""The benchmarks: each job says how to time ckpt, and how to time PyTorch doing the same."""

import json
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from measure import Timing, run, run_brief

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


@dataclass(frozen=True)
class Setup:
    ckpt: Path
    python: Path  # one that has PyTorch
    baselines: Path
    inputs: Path
    scratch: Path  # empty before each run, and on the same disk as the inputs


Runner = Callable[[Setup], Timing]


@dataclass(frozen=True)
class Job:
    name: str
    ours: Runner
    pytorch: Runner
    copy: Runner | None = None  # the same I/O with no other work, for scale


def run_baseline(setup: Setup, script: str, *args: str | Path) -> tuple[Timing, str]:
    return run(setup.python, "-B", setup.baselines / script, *args)


def pytorch_file_job(setup: Setup, *args: str | Path) -> Timing:
    timing, output = run_baseline(setup, "file_jobs.py", *args)
    return replace(timing, work_s=json.loads(output)["s"])


def inspect(file: str) -> Job:
    return Job(
        f"inspect {file}",
        ours=lambda s: run_brief(s.ckpt, "inspect", s.inputs / file),
        pytorch=lambda s: pytorch_file_job(s, "inspect", s.inputs / file),
    )


def check(file: str) -> Job:
    """PyTorch looks only for NaN and Inf; ckpt also verifies checksums and applies every rule."""

    def read(s: Setup) -> Timing:
        return run_brief("dd", f"if={s.inputs / file}", "of=/dev/null", "bs=256K", "status=none")

    return Job(
        f"check {file}",
        ours=lambda s: run_brief(s.ckpt, "check", s.inputs / file),
        pytorch=lambda s: pytorch_file_job(s, "check", s.inputs / file),
        copy=read,
    )


def convert_weights(s: Setup, file: str, *flags: str) -> Timing:
    files = s.inputs / file, s.scratch / "out.safetensors"
    return run(s.ckpt, "convert", *files, "--only", "weights", "--drop-tied", *flags)[0]


def convert(file: str) -> Job:
    def pytorch(s: Setup) -> Timing:
        return pytorch_file_job(s, "convert", s.inputs / file, s.scratch / "out.safetensors")

    return Job(f"convert {file}", lambda s: convert_weights(s, file), pytorch)


def cast(file: str) -> Job:
    def pytorch(s: Setup) -> Timing:
        script = Path(__file__).with_name("torch_cast.py")
        timing, output = run(s.python, "-B", script, s.inputs / file, s.scratch / "out.safetensors")
        return replace(timing, work_s=json.loads(output)["s"])

    return Job(f"cast {file}", lambda s: convert_weights(s, file, "--dtype", "bfloat16"), pytorch)


def migrate(file: str) -> Job:
    def ours(s: Setup) -> Timing:
        return run(s.ckpt, "migrate", s.inputs / file, "--steps-to-cpu", "-o", s.scratch / file)[0]

    def durable_copy(s: Setup) -> Timing:
        files = f"if={s.inputs / file}", f"of={s.scratch / file}"
        return run("dd", *files, "bs=8M", "oflag=direct", "conv=fsync", "status=none")[0]

    return Job(
        f"migrate {file}",
        ours,
        pytorch=lambda s: pytorch_file_job(s, "migrate", s.inputs / file, s.scratch / file),
        copy=durable_copy,
    )


def consolidate(kind: str) -> Job:
    """The framework's side of `zero` leaves the optimizer out; ours writes it too."""
    script = Path(__file__).with_name("folders.py")

    def folder(s: Setup) -> Path:
        if not (s.inputs / kind).exists():
            run(s.python, "-B", script, "make", kind, s.scratch / kind)
            (s.scratch / kind).rename(s.inputs / kind)
            os.sync()
        return s.inputs / kind

    def ours(s: Setup) -> Timing:
        return run(s.ckpt, "redevice", folder(s), "--to", "cpu", "-o", s.scratch / "out.pt")[0]

    def framework(s: Setup) -> Timing:
        arguments = "consolidate", kind, folder(s), s.scratch / "out.pt"
        timing, output = run(s.python, "-B", script, *arguments)
        return replace(timing, work_s=json.loads(output.splitlines()[-1])["s"])

    return Job(f"consolidate {kind}", ours, framework)


def diff(a: str, b: str) -> Job:
    """PyTorch finds one distance for each pair; ckpt also counts and verifies checksums."""
    return Job(
        f"diff {a}",
        ours=lambda s: run(s.ckpt, "diff", s.inputs / a, s.inputs / b, status=int(a != b))[0],
        pytorch=lambda s: pytorch_file_job(s, "diff", s.inputs / a, s.inputs / b),
    )


def rewrite(command: str, files: list[str], *flags: str) -> Job:
    def ours(s: Setup) -> Timing:
        inputs = [s.inputs / file for file in files]
        return run(s.ckpt, command, *inputs, *flags, "-o", s.scratch / "out.pth")[0]

    def pytorch(s: Setup) -> Timing:
        script, inputs = Path(__file__).with_name("torch_edits.py"), [s.inputs / f for f in files]
        timing, output = run(s.python, "-B", script, command, *inputs, s.scratch / "out.pth")
        return replace(timing, work_s=float(output))

    return Job(f"{command} {files[0]}", ours, pytorch)


def step_times(setup: Setup) -> list[float]:
    """The seconds of each step of the run in the scratch folder."""
    lines = map(json.loads, (setup.scratch / "log.jsonl").read_text().splitlines())
    return [line["step_ms"] / 1e3 for line in lines if "step_ms" in line]


def training_step(workload: str, steps: int, precision: str = "fp32") -> Job:
    def ours(s: Setup) -> Timing:
        config = EXAMPLES / f"{workload}.json"
        options = "--stop-at", str(steps), "--precision", precision
        timing, _ = run(s.ckpt, "train", config, "--out", s.scratch, *options)
        return replace(timing, work_s=statistics.median(step_times(s)), process_s=None)

    def pytorch(s: Setup) -> Timing:
        options = ["--bf16"] if precision == "bf16" else []
        timing, output = run_baseline(s, "train_step.py", workload, *options)
        return replace(timing, work_s=json.loads(output)["step_ms"] / 1e3, process_s=None)

    return Job(f"{workload} step, {precision}", ours, pytorch)


def jpeg_folder(memory_mb: int, name: str) -> Job:
    """Batches of photographs for a model that does next to nothing."""
    script = Path(__file__).with_name("jpeg_folder.py")

    def photographs(s: Setup) -> Path:
        folder = s.inputs / "photographs"
        if not folder.exists():
            run(s.python, "-B", script, "make", folder)
        return folder

    def ours(s: Setup) -> Timing:
        data = f"data.folder={photographs(s)}", f"data.decode.memory_mb={memory_mb}"
        options = [f"--set={setting}" for setting in data]
        timing, _ = run(s.ckpt, "train", script.with_suffix(".json"), "--out", s.scratch, *options)
        return replace(timing, work_s=statistics.mean(step_times(s)), process_s=None)

    def pytorch(s: Setup) -> Timing:
        timing, output = run(s.python, "-B", script, "time", photographs(s))
        return replace(timing, work_s=float(output), process_s=None)

    return Job(f"JPEG batch, {name}", ours, pytorch)


JOBS = [
    inspect("large.pth"),
    inspect("many.pth"),
    check("large.pth"),
    check("many.pth"),
    convert("large.pth"),
    convert("many.pth"),
    cast("large.pth"),
    migrate("large.pth"),
    migrate("many.pth"),
    consolidate("dcp"),
    consolidate("zero"),
    diff("large.pth", "large-next.pth"),
    diff("many.pth", "many.pth"),
    rewrite("edit", ["large.pth"], "--rename", "=net", "--lr", "1e-4"),
    rewrite("edit", ["many.pth"], "--rename", "=net", "--lr", "1e-4"),
    rewrite("average", ["large.pth", "large-next.pth"]),
    rewrite("average", ["many.pth", "many.pth"]),
    training_step("mlp", steps=2000),
    training_step("mlp", steps=2000, precision="bf16"),
    training_step("resnet20", steps=100),
    training_step("resnet20", steps=100, precision="bf16"),
    training_step("sr", steps=100),
    training_step("sr", steps=100, precision="bf16"),
    training_step("gpt", steps=40),
    training_step("gpt", steps=40, precision="bf16"),
    jpeg_folder(0, "decoded each time"),
    jpeg_folder(2048, "kept in memory"),
]
