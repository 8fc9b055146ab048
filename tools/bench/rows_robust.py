"""Robust reducers and server steps. Peers get their clients already stacked."""

from collections.abc import Callable, Iterator
from typing import Any

import byzfl
import numpy as np
import torch
from flwr.server.strategy import aggregate as flower

from tools.bench.cohort import Cohort
from tools.bench.interfaces import Interfaces
from tools.bench.rows_mean import torch_mean
from tools.bench.timing import Row, Timing, call

Peers = dict[str, Callable[[], object]]


def _sorted_mean(x: Any, trimmed: int) -> Timing:
    """Transposed, in pieces that stay in the cache. Timed on 2^24 values at most, and scaled."""
    step = 2**19 // len(x) | 1
    part = x[:, : 32 * step]

    def run() -> None:
        for i in range(0, part.shape[1], step):
            piece = part[:, i : i + step].T.copy()
            piece.sort()
            piece[:, trimmed : len(x) - trimmed].mean(1)

    return Timing(call(run).seconds * x.size / part.size)


def _krum(x: Any, f: int) -> Any:
    gram = np.asarray(x @ x.T)
    distances = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    return x[np.sort(distances, axis=1)[:, : len(x) - f - 1].sum(1).argmin()]


def _geometric_median(x: Any) -> Any:
    gram = np.asarray(x @ x.T)
    shares = np.full(len(x), 1 / len(x), np.float32)
    for _ in range(3):
        squares = gram.diagonal() - 2 * gram @ shares + shares @ gram @ shares
        shares = 1 / np.sqrt(squares.clip(1e-12))
        shares /= shares.sum()
    return (torch.from_numpy(shares) if torch.is_tensor(x) else shares) @ x


def _adam(cohort: Cohort) -> Callable[[], object]:
    model = [w.clone() for w in cohort.base.values()]
    optimiser = torch.optim.Adam(model, maximize=True, fused=True)

    def step() -> None:
        for w, difference in zip(model, torch_mean(cohort).values(), strict=True):
            w.grad = difference
        optimiser.step()

    return step


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    n, f = cohort.count, min(cohort.count // 5, (cohort.count - 3) // 4)
    # bfloat16 is widened beforehand, since NumPy and ByzFL's distances cannot take it.
    stacked = cohort.stacked.float()
    x = stacked.numpy()
    results = [([row], 1) for row in x]

    def row(spec: str, peers: Peers, slow: Peers, trimmed: int | None = None) -> Row:
        """The slow peers are timed on the first size alone."""
        peers |= slow if (cohort.size, cohort.dtype) == ("resnet", "float32") else {}
        timings = {name: call(peer) for name, peer in peers.items()}
        if trimmed is not None:
            timings["NumPy sort"] = _sorted_mean(x, trimmed)
        return timer.row(spec, timings)

    yield row(
        "median",
        {},
        {"Flower": lambda: flower.aggregate_median(results)},
        trimmed=(n - 1) // 2,
    )
    yield row(
        "trimmed_mean(fraction=0.2)",
        {},
        {"ByzFL": lambda: byzfl.TrMean(n // 5)(x)},
        trimmed=n // 5,
    )
    yield row(
        f"krum(byzantine={f})",
        {"NumPy Gram": lambda: _krum(x, f), "torch Gram": lambda: _krum(stacked, f)},
        {"ByzFL": lambda: byzfl.Krum(f)(stacked)},
    )
    yield row(
        "geometric_median",
        {
            "NumPy Gram": lambda: _geometric_median(x),
            "torch Gram": lambda: _geometric_median(stacked),
        },
        {"ByzFL": lambda: byzfl.GeometricMedian()(stacked)},
    )
    yield row(f"bulyan(byzantine={f})", {}, {})
    clipping = byzfl.CenteredClipping(tau=1.0)
    yield row("centered_clip(radius=1)", {}, {"ByzFL": lambda: clipping(stacked)})
    yield row(f"nnm(byzantine={f}) | median", {}, {})  # ByzFL's would need 39 GB.
    yield row("bucket | median", {}, {})
    yield row("mean | adam(learning_rate=0.001)", {"torch": _adam(cohort)}, {})
