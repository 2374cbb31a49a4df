"""Times one process and takes its peak memory."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    work_s: float  # the job itself; the whole process unless the program reports less
    process_s: float | None  # None for a job that repeats, such as a training step
    peak_mb: float


def run(*command: str | Path) -> tuple[Timing, str]:
    """Returns the timing and the standard output. Exits if the command fails."""
    # A child of this process would report at least this process's memory, hence GNU time.
    words = ["time", "--format=\n%M", *map(str, command)]
    start = time.perf_counter()
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - start
    if result.returncode != 0:
        sys.exit(f"bench: {' '.join(words[2:])} failed:\n{result.stderr}")
    peak_kib = int(result.stderr.splitlines()[-1])
    return Timing(seconds, seconds, peak_kib * 1024 / 1e6), result.stdout
