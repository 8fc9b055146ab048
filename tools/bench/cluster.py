"""Times one and two single-threaded MPI ranks, and prints the table of docs/clusters.md."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tools.bench.timing import AGGREX, process

# Clients, values of each, and the pipelines to run on them.
COHORTS = [
    (512, 2_000_000, ["entropy(step=0.05) | mean", "krum", "drive | mean", "mean"]),
    (2, 1, ["mean"]),
    (100_000, 1, ["mean"]),
]
REPEATS = 3


def _mpiexec(ranks: int) -> list[str]:
    program = Path(os.environ["AGGREX_ENV"], "bin/mpiexec")
    return [str(program), *f"-launcher fork -hosts 127.0.0.1 -iface lo -n {ranks}".split()]


def _row(folder: Path, spec: str, size: str) -> str:
    report = folder / "report.json"
    command = [AGGREX, "aggregate", "--executor", "mpi(threads=1)", "--deltas", "--spec", spec]
    command += ["--report", report, "-o", folder / "out.safetensors"]
    command += [f"@{folder}/list"]
    # In turns, so that a slow spell of the machine hits both.
    runs = [[process(*_mpiexec(n), *command, budget=0) for n in (1, 2)] for _ in range(REPEATS)]
    one, two = (min(timings) for timings in zip(*runs, strict=True))
    sent = json.loads(report.read_text())["measurements"]["team"]["bytes_sent"]
    cells = [f"`{spec}`".replace("|", "\\|"), size, f"{one.seconds:.2f} s"]
    cells += [f"{two.seconds:.2f} s", f"{one.seconds / two.seconds:.2f}×"]
    cells += [f"{sent[rank] / 1e6:.2f} MB" for rank in "01"] + [f"{two.peak_mib:.0f} MiB"]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    os.environ |= {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    print("| Pipeline | Clients × values | 1 rank | 2 ranks | Speed-up |", end="")
    print(" Rank 0 sends | Rank 1 sends | Peak |")
    print("|---|---|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    for clients, values, specs in COHORTS:
        with tempfile.TemporaryDirectory() as text:
            paths = [f"{text}/{i}.safetensors" for i in range(clients)]
            for path in paths:
                safetensors.numpy.save_file({"x": rng.standard_normal(values, np.float32)}, path)
            Path(text, "list").write_text("\n".join(paths))
            for spec in specs:
                print(_row(Path(text), spec, f"{clients:,} × {values:,}"), flush=True)


if __name__ == "__main__":
    main()
