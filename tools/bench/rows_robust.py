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
from tools.bench.timing import Row, call

Peers = dict[str, Callable[[], object]]


def _sorted_mean(x: Any, trimmed: int) -> Any:
    """In pieces, so that the sorted copy stays in the cache."""
    step = max(1, 2**19 // len(x))
    pieces = (np.sort(x[:, i : i + step], axis=0) for i in range(0, x.shape[1], step))
    return np.concatenate([piece[trimmed : len(x) - trimmed].mean(0) for piece in pieces])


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

    def row(spec: str, peers: Peers, slow: Peers) -> Row:
        """The slow peers are timed on the first size alone."""
        peers |= slow if (cohort.size, cohort.dtype) == ("resnet", "float32") else {}
        return timer.row(spec, {name: call(peer) for name, peer in peers.items()})

    yield row(
        "median",
        {"NumPy sort": lambda: _sorted_mean(x, (n - 1) // 2)},
        {"ByzFL": lambda: byzfl.Median()(x), "Flower": lambda: flower.aggregate_median(results)},
    )
    yield row(
        "trimmed_mean(fraction=0.2)",
        {"NumPy sort": lambda: _sorted_mean(x, n // 5)},
        {"ByzFL": lambda: byzfl.TrMean(n // 5)(x)},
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
    for spec, mixer in (f"nnm(byzantine={f})", byzfl.NNM(f)), ("bucket", byzfl.Bucketing(2)):
        peer: Peers = {"ByzFL": lambda: byzfl.Median()(mixer(stacked).numpy())}  # noqa: B023
        yield row(f"{spec} | median", {}, peer)
    yield row("mean | adam(learning_rate=0.001)", {"torch": _adam(cohort)}, {})
