"""Clocks for Python calls and whole processes."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

AGGREX = Path("bazel-bin/tools/aggrex").absolute()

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
    ours: dict[str, Timing]  # By interface. Peers are compared with the first.
    peers: dict[str, Timing] = field(default_factory=dict)


def _fastest(measure: Callable[[], Timing], budget: float) -> Timing:
    deadline = time.perf_counter() + budget
    timings = [measure()]
    # The first run may have paid for memory that nothing had touched before.
    while time.perf_counter() < deadline or (len(timings) < 2 and timings[0].seconds < 8):
        timings.append(measure())
    return min(timings)


def call(function: Callable[[], object], budget: float = 0.5) -> Timing:
    """The fastest of the calls that start within `budget` seconds, and of two at least."""

    def measure() -> Timing:
        start = time.perf_counter()
        function()
        return Timing(time.perf_counter() - start)

    return _fastest(measure, budget)


def process(*command: object, budget: float = 0.5, refusal: str = "") -> Timing:
    """The fastest run of a whole process, with its peak resident memory.

    With `refusal`, the process must fail with a message that holds it.
    """

    def measure() -> Timing:
        launch = [sys.executable, "-IS", "-c", _MEASURE, *map(str, command)]
        done = subprocess.run(launch, capture_output=True, text=True)
        if bool(done.returncode) != bool(refusal) or refusal not in done.stderr:
            raise RuntimeError(done.stderr)
        seconds, peak = done.stdout.splitlines()[-1].split()
        return Timing(float(seconds), float(peak))

    os.sync()  # Freshly written files would otherwise be flushed during the runs.
    return _fastest(measure, budget)
