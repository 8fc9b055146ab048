"""Times one and two single-threaded MPI ranks, and prints the table of docs/clusters.md."""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tools.bench.timing import AGGREX, process

VALUES = 2_000_000
CLIENTS = 128
SPECS = ["eden(bits=4) | mean", "bulyan", "mean"]
REPEATS = 3


def _mpiexec(ranks: int) -> list[str]:
    program = Path(os.environ["AGGREX_ENV"], "bin/mpiexec")
    return [str(program), *f"-launcher fork -hosts 127.0.0.1 -iface lo -n {ranks}".split()]


def _row(folder: Path, spec: str, clients: int) -> str:
    report = folder / "report.json"
    command = [AGGREX, "aggregate", "--executor", "mpi(threads=1)", "--deltas", "--spec", spec]
    command += ["--report", report, "-o", folder / "out.safetensors"]
    command += [folder / f"{i}.safetensors" for i in range(clients)]
    # In turns, so that a slow spell of the machine hits both.
    runs = [[process(*_mpiexec(n), *command, budget=0) for n in (1, 2)] for _ in range(REPEATS)]
    one, two = (min(timings) for timings in zip(*runs, strict=True))
    sent = json.loads(report.read_text())["measurements"]["team"]["bytes_sent"]
    cells = [f"`{spec}`".replace("|", "\\|"), str(clients), f"{one.seconds:.2f} s"]
    cells += [f"{two.seconds:.2f} s", f"{one.seconds / two.seconds:.2f}×"]
    cells += [f"{sent[rank] / 1e6:.2f} MB" for rank in "01"] + [f"{two.peak_mib:.0f} MiB"]
    return "| " + " | ".join(cells) + " |"


def main() -> None:
    os.environ |= {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    print(
        "| Pipeline | Clients | 1 rank | 2 ranks | Speed-up | Rank 0 sends | Rank 1 sends | Peak |"
    )
    print("|---|---|---|---|---|---|---|---|")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as text:
        for i in range(CLIENTS):
            model = {"x": rng.standard_normal(VALUES, np.float32)}
            safetensors.numpy.save_file(model, f"{text}/{i}.safetensors")
        for spec, clients in [*((spec, CLIENTS) for spec in SPECS), ("mean", 2)]:
            print(_row(Path(text), spec, clients), flush=True)


if __name__ == "__main__":
    main()
