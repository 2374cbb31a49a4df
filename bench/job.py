"""What a benchmark is: how to time ckpt, a peer doing the same, and the least that it can take."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from measure import Timing, run

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Setup:
    ckpt: Path
    python: Path  # one that has PyTorch and the other peers
    baselines: Path
    inputs: Path
    scratch: Path  # empty before each run, and on the same disk as the inputs

    def program(self, name: str) -> Path:
        """One of this folder's, from the build that has the command."""
        return self.ckpt.parent.parent / "bench" / name


Runner = Callable[[Setup], Timing]
# Also gets ckpt's run, to know how much that wrote.
Floor = Callable[[Setup, Timing], Timing]


@dataclass(frozen=True)
class Job:
    name: str
    ours: Runner
    theirs: Runner
    peer: str = "PyTorch"
    goal: float | None = None  # the speed-up that we aim for
    floors: Mapping[str, Floor] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()  # made when missing, and put in the page cache before each run
    cold: bool = False  # or taken out of it
    in_mean: bool = False  # of the training steps
    slow: bool = False  # it takes so long that each side runs once
    can_run: Callable[[Setup], bool] = lambda _: True  # on this machine


def run_baseline(setup: Setup, script: str, *args: str | Path) -> tuple[Timing, str]:
    return run(setup.python, "-B", setup.baselines / script, *args)


def reported(*command: str | Path) -> Timing:
    """Runs a program whose last line is JSON that gives the seconds of its work as "s"."""
    timing, output = run(*command)
    return replace(timing, work_s=json.loads(output.splitlines()[-1])["s"])


def run_script(setup: Setup, script: Path, *args: str | Path) -> Timing:
    return reported(setup.python, "-B", script, *args)
