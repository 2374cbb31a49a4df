"""Training, beside PyTorch."""

import json
import statistics
import subprocess
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from job import HERE, Floor, Job, Setup, run_script
from measure import Timing, run

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
PRECISIONS = "fp32", "bf16"
# The steps that are timed: of the examples, and of the models of torch_models.py.
WORKLOADS = {"mlp": 1000, "resnet20": 60, "sr": 60, "gpt": 24}
IMPORTED = {"resnet18": 10, "distilgpt2": 10}
UNTUNED = {"mobilenet": 12, "odd-mlp": 1000, "odd-sr": 100, "wordy-gpt": 16, "long-gpt": 10}
# How long PyTorch is timed where there is no goal.
BRIEF_SECONDS = "1.5"
# For both sides.
LIMITS = {
    "one thread": ("OMP_NUM_THREADS=1",),
    "AVX2": ("ONEDNN_MAX_CPU_ISA=AVX2", "ATEN_CPU_CAPABILITY=avx2", "MKL_ENABLE_INSTRUCTIONS=AVX2"),
}


def step_times(setup: Setup) -> list[float]:
    """The seconds of each step of the run in the scratch folder."""
    lines = map(json.loads, (setup.scratch / "log.jsonl").read_text().splitlines())
    return [line["step_ms"] / 1e3 for line in lines if "step_ms" in line]


@cache
def peak_rates(setup: Setup) -> dict[str, float]:
    return dict(json.loads(run(setup.program("peak"))[1]))


@cache
def has_precision(precision: str, setup: Setup) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        options = "--out", folder, "--stop-at", "1", "--precision", precision
        command = setup.ckpt, "train", EXAMPLES / "mlp.json", *options
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "is not available" not in result.stderr


@cache
def operations(setup: Setup, workload: str) -> dict[str, int]:
    return dict(json.loads(run(*torch_models(setup, "count", workload))[1]))


def arithmetic(workload: str, precision: str) -> Floor:
    """A step's products and convolutions at the processor's peak rate, and nothing else. Winograd's
    method, which works in fp32, saves three quarters of what it can take."""

    def floor(s: Setup, _: Timing) -> Timing:
        rates, count = peak_rates(s), operations(s, workload)
        tiled = count["tiled"] / max(4 * rates["fp32"], rates[precision])
        return Timing(tiled + (count["all"] - count["tiled"]) / rates[precision], None, 0)

    return floor


def torch_models(setup: Setup, *args: str | Path) -> tuple[str | Path, ...]:
    return setup.python, "-B", HERE / "torch_models.py", setup.baselines, *args


def config_of(setup: Setup, workload: str) -> Path:
    """An example's, or else that of a model that is exported on first use."""
    if workload in WORKLOADS:
        return EXAMPLES / f"{workload}.json"
    folder = setup.inputs / workload
    if not folder.exists():
        run(*torch_models(setup, "export", workload, setup.scratch / workload))
        (setup.scratch / workload).rename(folder)
    return folder / "config.json"


def training_step(
    workload: str, steps: int, precision: str, limit: str = "", goal: float | None = None
) -> Job:
    limited = "env", *LIMITS.get(limit, ())

    def ours(s: Setup) -> Timing:
        options = "--out", s.scratch, "--stop-at", str(steps), "--precision", precision
        timing, _ = run(*limited, s.ckpt, "train", config_of(s, workload), *options)
        return replace(timing, work_s=statistics.median(step_times(s)), process_s=None)

    def pytorch(s: Setup) -> Timing:
        baseline = s.python, "-B", s.baselines / "train_step.py"
        script = baseline if workload in WORKLOADS else torch_models(s, "time")
        options = ["--bf16"] if precision == "bf16" else []
        options += [] if goal else ["--seconds", BRIEF_SECONDS]
        timing, output = run(*limited, *script, workload, *options)
        return replace(timing, work_s=json.loads(output)["step_ms"] / 1e3, process_s=None)

    return Job(
        ", ".join(filter(None, (f"{workload} step", precision, limit))),
        ours,
        pytorch,
        goal=goal,
        floors={} if limit else {"arithmetic": arithmetic(workload, precision)},
        in_mean=workload in WORKLOADS and not limit,
        slow=goal is None,
        can_run=partial(has_precision, precision),
    )


def shared_step(workload: str, steps: int, ranks: int = 2) -> Job:
    """The same step on several ranks of this machine, which share the batch and the cores."""

    def ours(s: Setup) -> Timing:
        local = "--mca", "btl", "self,vader", "--mca", "pml", "ob1", "--mca", "plm", "isolated"
        local_control = "--mca", "oob_tcp_if_include", "lo"
        launcher = "mpirun", "--allow-run-as-root", "--oversubscribe", *local, *local_control
        command = s.ckpt, "train", EXAMPLES / f"{workload}.json", "--out", s.scratch
        timing, _ = run(*launcher, "-n", str(ranks), *command, "--stop-at", str(steps))
        return replace(timing, work_s=statistics.median(step_times(s)), process_s=None)

    def pytorch(s: Setup) -> Timing:
        timing = run_script(
            s, HERE / "ddp_step.py", s.baselines, workload, str(ranks), BRIEF_SECONDS
        )
        return replace(timing, process_s=None)

    return Job(f"{workload} step, {ranks} ranks", ours, pytorch, peer="DDP with gloo", slow=True)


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
    *(training_step(w, n, p, goal=1.25) for w, n in WORKLOADS.items() for p in PRECISIONS),
    *(training_step(w, n, p, goal=1.5) for w, n in IMPORTED.items() for p in PRECISIONS),
    jpeg_folder(0, "decoded each time"),
    jpeg_folder(2048, "kept in memory"),
]

WIDE_JOBS = [
    *(training_step(w, n, p) for w, n in UNTUNED.items() for p in PRECISIONS),
    *(
        training_step(w, WORKLOADS[w] // 3, "fp32", limit)
        for limit in LIMITS
        for w in ("resnet20", "gpt")
    ),
    *(shared_step(w, WORKLOADS[w] // 2) for w in ("mlp", "resnet20", "gpt")),
]
