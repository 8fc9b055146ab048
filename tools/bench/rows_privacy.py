"""Secure sums, their masks, and noise."""

import secrets
import time
from collections.abc import Iterator

import aggrex
import numpy as np
import torch
from flwr.common.secure_aggregation.ndarrays_arithmetic import parameters_addition
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

from tools.bench.cohort import Cohort
from tools.bench.interfaces import Interfaces
from tools.bench.timing import Row, Timing, call

PRIVATE = "dp_mean(clip=1, noise_multiplier=1, clients_per_round={}, delta=1e-6)"


def _masking_seconds(cohort: Cohort, spec: str, neighbours: int) -> float:
    """What one client takes to round and mask its model."""
    process = aggrex.Process(spec, like=cohort.base)
    names = [str(i) for i in range(neighbours + 1)]
    server = aggrex.MaskedRound(process, process.initialize(), names, deltas=True)
    clients = {name: aggrex.MaskedClient() for name in names}
    while not clients["0"].wants_input:
        for name in names:
            server.receive(name, clients[name].respond(server.request(name)))
        server.advance()
    times = []
    for name in names[:5]:
        start = time.perf_counter()
        clients[name].respond(server.request(name), cohort.base)
        times.append(time.perf_counter() - start)
    return min(times)


def _mask_rows(cohort: Cohort) -> Iterator[Row]:
    shapes = list(cohort.shapes.values())
    total = [np.zeros(shape, np.int64) for shape in shapes]
    seed = secrets.token_bytes(32)
    flower = call(lambda: parameters_addition(total, pseudo_rand_gen(seed, 2**32, shapes)))
    for bits, fields in (32, ", precision=22, max_weight=1"), (64, ""):
        spec = f"secure_sum(upper=8{fields}) | mean"
        seconds = _masking_seconds(cohort, spec, 54) - _masking_seconds(cohort, spec, 4)
        ours = {"Python": Timing(seconds / 50)}
        yield Row(f"A {bits}-bit mask, per neighbour", ours, {"Flower, 32 bits,": flower})


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    yield timer.row("secure_sum(upper=8) | mean")
    yield timer.row(PRIVATE.format(cohort.count))
    if (cohort.size, cohort.dtype) != ("resnet", "float32"):
        return
    yield from _mask_rows(cohort)
    ours = call(lambda: aggrex.aggregate(PRIVATE.format(1), [cohort.base], deltas=True))
    peers = {
        "NumPy's noise": call(lambda: np.random.default_rng().standard_normal(cohort.values, "f")),
        "torch's noise": call(lambda: torch.randn(cohort.values)),
    }
    yield Row("Noise: `dp_mean` of one client", {"Python": ours}, peers)
