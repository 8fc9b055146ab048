"""Clocks for Python calls, whole processes and the C++ API."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from tools.bench.cohort import Cohort

AGGREX = Path("bazel-bin/tools/aggrex").absolute()
DRIVER = Path("bazel-bin/tools/bench/driver").absolute()

# A child's peak memory starts from its parent's, so a small process stands between the two.
_MEASURE = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    peak_mib: float | None = None


@dataclass
class Row:
    operation: str
    interface: str  # "C++", "shell" or "Python"
    ours: Timing
    peers: dict[str, Timing] = field(default_factory=dict)


def _fastest(measure: Callable[[], Timing], budget: float) -> Timing:
    deadline = time.perf_counter() + budget
    timings = [measure()]
    while time.perf_counter() < deadline:
        timings.append(measure())
    return min(timings)


def call(function: Callable[[], object], budget: float = 0.6) -> Timing:
    """The fastest of the calls that start within `budget` seconds."""

    def measure() -> Timing:
        start = time.perf_counter()
        function()
        return Timing(time.perf_counter() - start)

    return _fastest(measure, budget)


def process(*command: object, budget: float = 0.8) -> Timing:
    """The fastest run of a whole process, with its peak resident memory."""

    def measure() -> Timing:
        launch = [sys.executable, "-IS", "-c", _MEASURE, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        seconds, peak = done.stdout.splitlines()[-1].split()
        return Timing(float(seconds), float(peak))

    os.sync()  # Freshly written inputs would otherwise be flushed during the runs.
    return _fastest(measure, budget)


def command_line(cohort: Cohort, spec: str, *options: object, base: bool = False) -> Timing:
    """`aggrex aggregate` on the cohort's files."""
    inputs = ["--base", cohort.base_file] if base else ["--deltas"]
    output = cohort.folder / "out.safetensors"
    return process(
        AGGREX, "aggregate", "--spec", spec, *inputs, *options, "-o", output, *cohort.files
    )


def in_memory(cohort: Cohort, spec: str, *, mode: str = "all", base: bool = False) -> Timing:
    """One round through the C++ API; see driver.cc for the modes."""
    flags = ["--benchmark_format=json", "--benchmark_min_time=0.05s", "--benchmark_repetitions=7"]
    command = [DRIVER, *flags, mode, spec, cohort.base_file if base else "-", *cohort.files]
    done = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True)
    runs = json.loads(done.stdout)["benchmarks"]
    return Timing(min(run["real_time"] for run in runs if run["run_type"] == "iteration") * 1e-9)
