"""The example plugin, built in its own workspace, runs from the shell, MPI and Python."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import harness

SPEC = "clamp(limit=0.5) | mean"
CLIENTS = np.random.default_rng(0).normal(size=(4, 1000)).astype(np.float32)
IN_PYTHON = f"""
import aggrex, sys
aggrex.aggregate({SPEC!r}, sys.argv[2:], deltas=True, output=sys.argv[1])
"""


@pytest.fixture(autouse=True)
def _on_the_plugin_path(monkeypatch):
    built = Path("examples/custom_plugin/bazel-bin")
    assert (built / "libaggrex_clamp.so").exists(), "run `.ci/run custom_plugin` first"
    monkeypatch.setenv("AGGREX_PLUGIN_PATH", str(built.absolute()))


@pytest.mark.parametrize("way", ["shell", "mpi", "python"])
def test_it_loads_by_name(tmp_path, monkeypatch, way):
    environment = subprocess.check_output(["third_party/conda/env.sh", "build"], text=True)
    monkeypatch.setenv("AGGREX_ENV", environment.strip())
    shell = [harness.AGGREX, "aggregate", "--spec", SPEC, "--deltas"]
    command = {
        "shell": [*shell, "-o"],
        "mpi": [*harness.mpiexec(3), *shell, "--executor", "mpi", "-o"],
        "python": [sys.executable, "-c", IN_PYTHON],
    }[way]
    files = [harness.save(tmp_path / f"{i}.safetensors", x) for i, x in enumerate(CLIENTS)]
    out = tmp_path / "out.safetensors"
    subprocess.run([*command, out, *files], env=os.environ | harness.MPI_ON_LOOPBACK, check=True)
    expected = CLIENTS.clip(-0.5, 0.5).mean(0, np.float64).astype(np.float32)
    np.testing.assert_array_equal(harness.load(out)["x"], expected)
