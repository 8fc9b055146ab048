"""Whole rounds through codecs: every client is encoded, decoded and added."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import srrcomp
import torch

from tools.bench.cohort import Cohort
from tools.bench.interfaces import Interfaces
from tools.bench.timing import Row, Timing, call

# The peers run fastest on pieces that stay in the cache.
PIECE = 2**18
# They are timed on one client, or about so many of its values, and that is scaled to the cohort.
MOST_VALUES = 2**22
EDEN = srrcomp.Eden(gpuacctype="torch")
RNG = np.random.default_rng(0)

RoundTrip = Callable[[torch.Tensor], Any]


def _eden(bits: int, x: torch.Tensor) -> Any:
    return EDEN.decompress(EDEN.compress(x, bits, seed=1))


def _quantize_numpy(tensor: torch.Tensor) -> Any:
    x = tensor.numpy()
    lower = x.min()
    step = (x.max() - lower) / 255
    levels = x - lower
    levels /= step
    levels += RNG.random(x.size, np.float32)
    return levels.astype(np.uint8) * step + lower


def _quantize_torch(x: torch.Tensor) -> Any:
    lower, upper = x.aminmax()
    step = (upper - lower) / 255
    codes = (x - lower).div_(step).add_(torch.rand_like(x)).to(torch.uint8)
    return codes.float().mul_(step).add_(lower)


def _top_k_numpy(fraction: float, tensor: torch.Tensor) -> Any:
    x = tensor.numpy()
    magnitudes, rank = np.abs(x), x.size - math.ceil(fraction * x.size)
    kept = np.flatnonzero(magnitudes >= np.partition(magnitudes, rank)[rank])
    out = np.zeros_like(x)
    out[kept] = x[kept]
    return out


def _top_k_torch(fraction: float, x: torch.Tensor) -> Any:
    kept = x.abs().topk(math.ceil(fraction * x.numel()), sorted=False).indices
    return torch.zeros_like(x).scatter_(0, kept, x[kept])


def _entropy_numpy(step: float, tensor: torch.Tensor) -> Any:
    """Writes the bits but does not read them back, which NumPy cannot do without a Python loop."""
    x = tensor.numpy()
    codes = np.floor(x / np.float32(step) + RNG.random(x.size, np.float32))
    at = np.flatnonzero(codes != 0)
    if at.size:
        runs, kept = np.diff(at, prepend=-1), codes[at].astype(np.int64)
        run_bits, bits = (2 * np.frexp(v.astype(np.float32))[1] - 1 for v in (runs, kept))
        words = (runs << 1 | (kept < 0)) << bits | np.abs(kept)
        ends = np.cumsum(run_bits + 1 + bits)
        words <<= -ends & 31
        for part, back in (words & 0xFFFFFFFF, 0), (words >> 32, 1):
            np.bincount((ends + 31 >> 5) - back, part).astype(np.uint32)
    return codes * np.float32(step)


def _peer(cohort: Cohort, round_trip: RoundTrip, by_tensor: bool = False) -> Timing:
    tensors, size = [], 0
    for tensor in cohort.clients[0].values():
        if size < MOST_VALUES:
            tensors.append(tensor.flatten()[:MOST_VALUES])
            size += tensors[-1].numel()
    parts = tensors if by_tensor else torch.cat(tensors).split(PIECE)
    totals = [np.zeros(part.numel(), np.float32) for part in parts]

    def run() -> None:
        for total, part in zip(totals, parts, strict=True):
            decoded = round_trip(part.float())
            total += decoded.numpy() if isinstance(decoded, torch.Tensor) else decoded

    return Timing(call(run).seconds * cohort.count * cohort.values / size)


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    def row(codec: str, peers: dict[str, RoundTrip], by_tensor: bool = False) -> Row:
        timings = {name: _peer(cohort, peer, by_tensor) for name, peer in peers.items()}
        return timer.row(f"{codec} | mean", timings)

    yield row("drive", {"srrcomp": partial(_eden, 1)})
    yield row("eden(bits=4)", {"srrcomp": partial(_eden, 4)})
    yield row("quantize(bits=8)", {"NumPy": _quantize_numpy, "torch": _quantize_torch})
    for share in 0.01, 0.1:
        peers: dict[str, RoundTrip] = {
            "NumPy": partial(_top_k_numpy, share),
            "torch": partial(_top_k_torch, share),
        }
        yield row(f"top_k(fraction={share})", peers, by_tensor=True)
    # About 8% and 70% of the codes are not zero.
    for step in 0.1, 0.008:
        yield row(f"entropy(step={step})", {"NumPy": partial(_entropy_numpy, step)})
