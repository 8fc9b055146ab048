"""The Python package: beside NVFlare's running sum and Flower's strategies."""

import ctypes
import itertools
import logging
import re
import time
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aggrex
import numpy as np
from aggrex.flower import Strategy
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, FedMedian, Krum
from flwr.supercore.task_identity import TaskIdentity
from nvflare.app_common.aggregators.weighted_aggregation_helper import (
    WeightedAggregationHelper,
)

from tools.bench.cohort import Cohort
from tools.bench.interfaces import Interfaces
from tools.bench.timing import Row, Timing, call

_NEW_SIZES = itertools.count(600_000, 2000)


def _one_at_a_time(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    clients = cohort.clients
    process = aggrex.Process("mean", like=clients[0])

    def ours(defer: bool) -> object:
        round_ = process.start(None, deltas=True)
        for client, weight in zip(clients, cohort.weights, strict=True):
            round_.add(client, weight, defer=defer)
        return round_.finish()

    def nvflare() -> object:
        total = WeightedAggregationHelper()
        for client, weight in zip(clients, cohort.weights, strict=True):
            total.add(client, weight, "site", 0)
        return total.get_result()

    each = {"Python": call(lambda: ours(defer=False)), "C++": timer.cc("mean", mode="each")}
    peers = {"NVFlare": call(nvflare)}
    yield Row("`mean`, one at a time", each, peers)
    yield Row("The same with `defer=True`", {"Python": call(lambda: ours(defer=True))}, peers)


def _resident_mib(field: str) -> float:
    (kib,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kib) / 1024


def _flower_round(strategy: FedAvg, cohort: Cohort, records: list[ArrayRecord]) -> Timing:
    """configure_train and aggregate_train, with the memory that they need beside the replies."""
    grid: Any = types.SimpleNamespace(get_node_ids=lambda: range(2, 2 + cohort.count))
    timings: list[Timing] = []
    # A model of a new size empties aggrex's stock of buffers, which would hide what a round needs.
    aggrex.aggregate("mean", [np.zeros(next(_NEW_SIZES), np.float32)])
    while sum(timing.seconds for timing in timings) < 0.5 and len(timings) < 20:
        replies = [
            Message(
                # FedMedian empties the records that it is given.
                RecordDict(
                    {"a": ArrayRecord(dict(record)), "m": MetricRecord({"num-examples": w})}
                ),
                reply_to=Message(RecordDict(), node, "train"),
            )
            for node, record, w in zip(grid.get_node_ids(), records, cohort.weights, strict=True)
        ]
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, start = _resident_mib("VmRSS"), time.perf_counter()
        strategy.configure_train(1, records[0], ConfigRecord(), grid)
        model, _ = strategy.aggregate_train(1, replies)
        timings.append(Timing(time.perf_counter() - start, _resident_mib("VmHWM") - before))
        if model is None:
            raise RuntimeError("the strategy gave no model")
        del model
    return Timing(min(timings).seconds, max(timing.peak_mib or 0 for timing in timings))


def _flower_rows(cohort: Cohort) -> Iterator[Row]:
    logging.getLogger("flwr").setLevel(logging.ERROR)
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    records = [ArrayRecord({n: Array(t) for n, t in client.items()}) for client in cohort.clients]
    pairs: list[tuple[str, FedAvg]] = [("mean", FedAvg()), ("median", FedMedian())]
    if cohort.count >= 5:
        pairs.append(("krum(byzantine=1)", Krum(num_malicious_nodes=1)))
    for spec, strategy in pairs:
        ours = _flower_round(Strategy(spec), cohort, records)
        theirs = _flower_round(strategy, cohort, records)
        name = f"{type(strategy).__name__} ({theirs.peak_mib:.0f} MiB)"
        yield Row(f"`{spec}`, `aggregate_train`", {"Python": ours}, {name: theirs})


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    yield from _one_at_a_time(cohort, timer)
    if cohort.dtype == "float32" and cohort.size in ("resnet", "small"):
        yield from _flower_rows(cohort)
