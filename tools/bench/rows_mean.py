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
from tools.bench.interfaces import Interfaces
from tools.bench.timing import Row, call, process

NORM = 0.1


def torch_mean(cohort: Cohort, clip: bool = False) -> Model:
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


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    has_numpy = cohort.dtype == "float32"
    peers = {
        "one read": timer.cc("mean", mode="read"),
        "torch loop": call(lambda: torch_mean(cohort)),
    }
    if has_numpy:
        peers["Flower"] = call(lambda: _flower_mean(cohort))
    yield timer.row("mean", peers)

    peers = {"torch loop": call(lambda: torch_mean(cohort, clip=True))}
    if has_numpy and cohort.size != "gpt2":
        # ByzFL clips in place, so each call gets a smaller bound, to have something to clip.
        stacked, bounds = cohort.stacked.clone(), (NORM * 0.999**i for i in itertools.count())
        peers["ByzFL"] = call(lambda: byzfl.Average()(byzfl.Clipping(next(bounds))(stacked)))
        peers["Flower"] = call(lambda: _flower_mean(cohort, clip=True))
    yield timer.row(f"clip(norm={NORM}) | mean", peers)
    yield timer.row("zero(norm=100) | mean")

    script = [sys.executable, Path(__file__).with_name("file_script.py")]
    peers = {
        f"{library} script": process(*script, library, cohort.folder / "peer", *cohort.files)
        for library in (["numpy", "torch"] if has_numpy else ["torch"])
    }
    mean = timer.shell("mean")
    yield Row("`mean`, whole process", {"Shell": mean}, peers)
    coded = timer.shell(f"clip(norm={NORM}) | drive | mean", "--base", cohort.base_file)
    yield Row("`clip | drive | mean`, with a base", {"Shell": coded}, {"our `mean`": mean})
