"""The mean and clipping, in memory and on files."""

import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import byzfl
import torch
from flwr.server.strategy.aggregate import aggregate
from flwr.supercore.differential_privacy import clip_inputs_inplace

from tools.bench.cohort import Cohort, Model
from tools.bench.timing import Row, call, command_line, in_memory, process

NORM = 0.1


def _torch_mean(cohort: Cohort, clip: bool = False) -> Model:
    total = {
        name: torch.zeros(shape, dtype=getattr(torch, cohort.dtype))
        for name, shape in cohort.shapes.items()
    }
    weight_sum = sum(cohort.weights)
    for client, weight in zip(cohort.clients, cohort.weights, strict=True):
        share = weight / weight_sum
        if clip:
            norm = (
                float(torch.stack([t.flatten().dot(t.flatten()) for t in client.values()]).sum())
                ** 0.5
            )
            share *= min(1.0, NORM / norm)
        torch._foreach_add_(list(total.values()), list(client.values()), alpha=share)
    return total


def _flower_mean(cohort: Cohort, clip: bool = False) -> object:
    if clip:
        for arrays in cohort.arrays:
            clip_inputs_inplace(arrays, 1e9)  # It works in place, and multiplies by 1 all the same.
    return aggregate(
        [(arrays, int(w)) for arrays, w in zip(cohort.arrays, cohort.weights, strict=True)]
    )


def rows(cohort: Cohort) -> Iterator[Row]:
    has_numpy = cohort.dtype == "float32"
    peers = {
        "one read": in_memory(cohort, "mean", mode="read"),
        "torch loop": call(lambda: _torch_mean(cohort)),
    }
    if has_numpy:
        peers["Flower"] = call(lambda: _flower_mean(cohort))
    yield Row("`mean`", "C++", in_memory(cohort, "mean"), peers)
    yield Row("`mean`, one at a time", "C++", in_memory(cohort, "mean", mode="each"))

    peers = {"torch loop": call(lambda: _torch_mean(cohort, clip=True))}
    if has_numpy:
        # ByzFL clips in place, so each call gets a smaller bound, to have something to clip.
        stacked, bounds = cohort.stacked.clone(), (NORM * 0.999**i for i in itertools.count())
        peers["ByzFL"] = call(lambda: byzfl.Average()(byzfl.Clipping(next(bounds))(stacked)))
        peers["Flower"] = call(lambda: _flower_mean(cohort, clip=True))
    yield Row("`clip | mean`", "C++", in_memory(cohort, f"clip(norm={NORM}) | mean"), peers)

    script = [sys.executable, Path(__file__).with_name("file_script.py")]
    peers = {
        f"{library} script": process(*script, library, cohort.folder / "peer", *cohort.files)
        for library in (["numpy", "torch"] if has_numpy else ["torch"])
    }
    mean = command_line(cohort, "mean")
    yield Row("`mean`", "shell", mean, peers)
    coded = command_line(cohort, f"clip(norm={NORM}) | drive | mean", base=True)
    yield Row("`clip | drive | mean`, with a base", "shell", coded, {"our mean": mean})
