"""Times aggrex beside its peers, and prints the tables of docs/performance.md.

Each rows_AREA.py module here has `rows(cohort, timer)`, which yields that area's rows.
"""

import argparse
import importlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from importlib.metadata import version
from operator import itemgetter
from pathlib import Path

from tools.bench import limits, scale
from tools.bench.cohort import SIZES, Cohort
from tools.bench.interfaces import HAS_AVX512, Interfaces
from tools.bench.timing import Row, Timing

AREAS = ["mean", "codecs", "robust", "privacy", "python", "formats"]
DTYPES = ["float32", "bfloat16"]
COLUMNS = ["C++", *(["AVX2"] if HAS_AVX512 else []), "Python", "Shell"]
PEERS = ["torch", "numpy", "safetensors", "flwr", "nvflare", "byzfl", "srrcomp"]
PAGE = Path("docs/performance.md")


def _text(timing: Timing | None) -> str:
    if timing is None:
        return ""
    milliseconds = timing.seconds * 1e3
    return f"{milliseconds:.0f}" if milliseconds >= 100 else f"{milliseconds:.3g}"


def _line(row: Row) -> str:
    ours = next(iter(row.ours.values())).seconds
    peers = sorted(row.peers.items(), key=lambda peer: peer[1])
    ratios = [f"{t.seconds / ours:.{2 if t.seconds < 2 * ours else 1}f}×" for _, t in peers]
    beside = [f"{name} {_text(t)} ({r})" for (name, t), r in zip(peers, ratios, strict=True)]
    peaks = [t.peak_mib for t in row.ours.values() if t.peak_mib is not None]
    cells = [row.operation.replace("|", "\\|"), *(_text(row.ours.get(c)) for c in COLUMNS)]
    cells += [f"{max(peaks):.0f}" if peaks else "", "; ".join(beside)]
    return f"| {' | '.join(cells)} |"


def _table(rows: Iterable[Row]) -> Iterator[str]:
    yield f"| Operation | {' | '.join(COLUMNS)} | MiB | Beside |"
    yield f"|---|{'--:|' * (len(COLUMNS) + 1)}---|"
    yield from map(_line, rows)


def _best(passes: Iterable[Iterable[Row]]) -> Iterator[Row]:
    """Each timing's best, over passes that give the same rows. The last one's come as they end."""
    *earlier, last = passes
    for rows in zip(*map(list, earlier), last, strict=True):
        ours = {name: min(row.ours[name] for row in rows) for name in rows[0].ours}
        # A peer's name may hold a figure of its own.
        peers = zip(*(row.peers.items() for row in rows), strict=True)
        yield Row(rows[0].operation, ours, dict(min(p, key=itemgetter(1)) for p in peers))


def _section(heading: str, lines: Iterable[str], write: bool) -> None:
    """Prints the lines as they come. With `write`, they replace those under the page's heading."""
    print(f"\n### {heading}\n")
    text = f"### {heading}\n\n"
    for line in lines:
        print(line, flush=True)
        text += f"{line}\n"
    if write:
        old = re.compile(rf"^### {heading}\n(?:[^#\n].*\n|\n)*", re.MULTILINE)
        PAGE.write_text(old.sub(lambda _: f"{text}\n", PAGE.read_text()).rstrip() + "\n")


def _setting() -> str:
    cpu = dict(re.findall(r"(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu['model name']} "
        f"(family {cpu['cpu family']}, model {cpu['model']}) "
        f"{'with' if HAS_AVX512 else 'without'} AVX-512; "
        + ", ".join(f"{name} {version(name)}" for name in PEERS)
        + "."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="tools/bench/run", description=__doc__)
    parser.add_argument("--area", nargs="+", choices=AREAS, default=AREAS)
    parser.add_argument("--size", nargs="+", choices=[*SIZES, "scale"], default=[*SIZES, "scale"])
    parser.add_argument("--dtype", nargs="+", choices=DTYPES, default=DTYPES)
    parser.add_argument("--passes", type=int, default=1, help="go over each table so many times")
    parser.add_argument("--write", action="store_true", help=f"put the tables into {PAGE}")
    args = parser.parse_args()
    if args.write and args.area != AREAS:
        parser.error("--write needs every area")

    _section("Machine and versions", [_setting()], args.write)
    modules = [importlib.import_module(f"tools.bench.rows_{area}") for area in args.area]
    for size, dtype in itertools.product([s for s in args.size if s in SIZES], args.dtype):
        with tempfile.TemporaryDirectory() as folder:
            cohort = Cohort(size, dtype, Path(folder))
            with closing(Interfaces(cohort)) as timer:
                passes = [
                    itertools.chain(*[module.rows(cohort, timer) for module in modules])
                    for _ in range(args.passes)
                ]
                _section(f"{size}, {dtype}", _table(_best(passes)), args.write)
    if "scale" in args.size:
        _section("scale", _table(itertools.chain(scale.rows(), limits.rows())), args.write)


if __name__ == "__main__":
    main()
