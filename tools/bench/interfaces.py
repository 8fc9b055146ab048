"""Times one pipeline on a cohort through C++, Python and the shell."""

import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import aggrex
import torch

from tools.bench.cohort import Cohort
from tools.bench.timing import AGGREX, Row, Timing, call, process

DRIVER = Path("bazel-bin/tools/bench/driver").absolute()
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


class Interfaces:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort

    @cached_property
    def _driver(self) -> subprocess.Popen[str]:
        """It keeps the cohort in memory, and ends with its standard input."""
        command = [DRIVER, self.cohort.base_file, *self.cohort.files]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self) -> None:
        if "_driver" in vars(self):
            self._driver.communicate()

    def cc(self, spec: str, mode: str = "all", target: str = "best") -> Timing:
        """driver.cc lists the modes and targets."""
        assert self._driver.stdin and self._driver.stdout
        print(mode, target, spec, file=self._driver.stdin, flush=True)
        return Timing(float(self._driver.stdout.readline()))

    def python(self, spec: str) -> Timing:
        cohort = self.cohort
        made = aggrex.Process(spec, like=cohort.base)
        weights = cohort.weights if made.pipeline.weighted else None
        base = cohort.base if made.pipeline.needs_base else None
        state = made.initialize()
        return call(lambda: made.next(state, cohort.clients, weights, base=base, deltas=True))

    def shell(self, spec: str, *options: object, files: Sequence[Path] = ()) -> Timing:
        output = self.cohort.folder / "out.safetensors"
        inputs = files or self.cohort.files
        return process(AGGREX, "aggregate", "--spec", spec, *options, "-o", output, *inputs)

    def row(self, spec: str, peers: dict[str, Timing] | None = None) -> Row:
        options: list[object] = ["--deltas"]
        if aggrex.Process(spec, like=self.cohort.base).pipeline.needs_base:
            state = self.cohort.folder / f"{spec.split('|')[-1].split('(')[0].strip()}.state"
            options += ["--base", self.cohort.base_file, "--state", state]
        ours = {"C++": self.cc(spec)}
        if HAS_AVX512:
            ours["AVX2"] = self.cc(spec, target="avx2")
        ours |= {"Python": self.python(spec), "Shell": self.shell(spec, *options)}
        return Row(f"`{spec}`", ours, peers or {})
