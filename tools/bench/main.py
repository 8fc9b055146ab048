"""Times aggrex beside its peers and prints a Markdown table.

Each rows_AREA.py module here has `rows(cohort)`, which yields that area's rows.
"""

import argparse
import importlib
import itertools
import tempfile
from importlib.metadata import version
from pathlib import Path

from tools.bench.cohort import SIZES, Cohort
from tools.bench.timing import Row, Timing

AREAS = sorted(p.stem.removeprefix("rows_") for p in Path(__file__).parent.glob("rows_*.py"))


def _text(timing: Timing) -> str:
    milliseconds = timing.seconds * 1e3
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def _line(row: Row, cohort: Cohort) -> str:
    peers = sorted(row.peers.items(), key=lambda peer: peer[1].seconds)
    beside = "; ".join(
        f"{name} {_text(t)} ({t.seconds / row.ours.seconds:.2f}×)" for name, t in peers
    )
    memory = f"{row.ours.peak_mib:.0f}" if row.ours.peak_mib else ""
    operation = row.operation.replace("|", "\\|")
    cells = [operation, cohort.size, cohort.dtype, row.interface, _text(row.ours), memory, beside]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("--area", nargs="+", choices=AREAS, default=AREAS)
    parser.add_argument("--size", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--dtype", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"]
    )
    args = parser.parse_args()

    print(
        ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", "flwr", "byzfl")), "\n"
    )
    print("| Operation | Size | Dtype | Interface | ms | MiB | Peers: ms (their time ÷ ours) |")
    print("|---|---|---|---|--:|--:|---|")
    for size, dtype in itertools.product(args.size, args.dtype):
        with tempfile.TemporaryDirectory() as folder:
            cohort = Cohort(size, dtype, Path(folder))
            for area in args.area:
                for row in importlib.import_module(f"tools.bench.rows_{area}").rows(cohort):
                    print(_line(row, cohort), flush=True)


if __name__ == "__main__":
    main()
