"""Prints each rule's error under three attacks, as the table in docs/robust.md.

usage: AGGREX=PREFIX/bin/aggrex python -m aggregators.byzantine.attacks
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tests.harness import aggregate

Rows = NDArray[np.float64]
CLIENTS, ATTACKERS, SIZE = 50, 10, 10_000
SPECS = [
    "mean",
    "median",
    "trimmed_mean(fraction=0.2)",
    "krum(byzantine=10)",
    "krum(byzantine=10, select=40)",
    "bulyan(byzantine=10)",
    "geometric_median",
    "centered_clip(radius=1.5)",
    "nnm(byzantine=10) | trimmed_mean(fraction=0.2)",
    "nnm(byzantine=10) | geometric_median",
    "bucket(size=2) | median",
]
# What the attackers send, given the honest clients' updates, their own, and a strength.
ATTACKS: dict[str, Callable[[Rows, Rows, float], Rows]] = {
    "No attack": lambda honest, own, s: own,
    "Sign flip": lambda honest, own, s: -s * own,
    "A little is enough": lambda honest, own, s: honest.mean(0) - s * honest.std(0),
    "Inner product": lambda honest, own, s: -s * honest.mean(0),
}
STRENGTHS = [0.1, 0.25, 0.5, 1, 1.25, 1.5, 2, 4, 10, 100]


def main() -> None:
    random = np.random.default_rng(0)
    # A shared direction of norm 1, and each client's own of norm 1.
    updates = (random.normal(size=SIZE) + random.normal(size=(CLIENTS, SIZE))) / np.sqrt(SIZE)
    own, honest = updates[:ATTACKERS], updates[ATTACKERS:]

    def error(folder: Path, spec: str, sent: Rows) -> float:
        rows = np.concatenate([np.broadcast_to(sent, own.shape), honest]).astype(np.float32)
        result = aggregate(folder, spec, rows, "--seed=0")  # type: ignore[no-untyped-call]
        return float(np.linalg.norm(result.value["x"] - honest.mean(0)))

    print("| Pipeline |", " | ".join(ATTACKS), "|\n|---|" + "---|" * len(ATTACKS))
    with tempfile.TemporaryDirectory() as folder:
        for spec in SPECS:
            worst = [
                max(error(Path(folder), spec, attack(honest, own, s)) for s in STRENGTHS)
                for attack in ATTACKS.values()
            ]
            name = spec.replace("|", "\\|")
            print(f"| `{name}` |", " | ".join(f"{e:.2f}" for e in worst), "|")


if __name__ == "__main__":
    main()
