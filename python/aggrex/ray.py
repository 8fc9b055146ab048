"""A round as a tree of Ray tasks, with the bits of `aggrex.aggregate`.

Tasks only turn their arguments into a partial, so Ray may run one again after its worker dies. The
driver alone adds privacy noise and writes files.
"""

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import ray

from aggrex import _native, _options
from aggrex._errors import Error, UsageError
from aggrex._exchange import partial
from aggrex._native import State
from aggrex._options import BadClients, Buffers, Model, Path, Weights, is_path
from aggrex._process import Process
from aggrex._result import Result

# A task's sum is five float32 copies of the model, so smaller tasks would send more than they read.
_LEAST_PER_TASK = 8
_TASKS_PER_CPU = 4


@dataclass(frozen=True)
class _Terms:
    """What all tasks of a round share."""

    announcement: bytes
    bad_clients: BadClients
    executor: str
    state_dict: str


# Clients and partials are arguments of their own, so that Ray places a task near them.
def _sum_models(
    terms: _Terms, base: Model, ids: list[str], weights: list[float] | None, *models: Model
) -> bytes:
    opened = _native.Cohort(list(models), ids, weights, base, None, terms.state_dict)
    skip = _options.skips(terms.bad_clients)
    return _native.partial(terms.announcement, [], opened, skip, _options.executor(terms.executor))


def _sum_partials(terms: _Terms, *partials: bytes) -> bytes:
    return partial(terms.announcement, partials, executor=terms.executor)


def _for_workers(model: Model) -> Model:
    """Workers have a working directory of their own."""
    return os.path.abspath(model) if is_path(model) else model


def _fetched(model: Model) -> Model:
    return ray.get(model) if isinstance(model, ray.ObjectRef) else model


def _runs(count: int, size: int) -> list[slice]:
    return [slice(first, first + size) for first in range(0, count, size)]


def _default_task_size(clients: int) -> int:
    tasks = _TASKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))
    return max(_LEAST_PER_TASK, -(-clients // tasks))


def _top_of_tree(level: list[Any], merge: Any, terms: Any, fan_in: int) -> list[bytes]:
    """Merges partials until at most `fan_in` are left, and fetches those."""
    while len(level) > fan_in:
        level = [merge.remote(terms, *level[run]) for run in _runs(len(level), fan_in)]
    try:
        return list(ray.get(level))
    except ray.exceptions.RayTaskError as error:
        # The other tasks run on: in Ray 2.61, cancelling one as it ends can abort this process.
        if isinstance(error.cause, Error):
            raise error.cause from None
        raise


def aggregate(
    spec: str,
    clients: Iterable[Model],
    weights: Weights = None,
    *,
    ids: Iterable[object] | None = None,
    base: Model = None,
    like: Model = None,
    deltas: bool = False,
    buffers: Buffers = None,
    state: State | Path | None = None,
    seed: int | None = None,
    bad_clients: BadClients = "fail",
    state_dict: str = "",
    output: Path | None = None,
    report: Path | None = None,
    clients_per_task: int | None = None,
    fan_in: int = 8,
    task_options: Mapping[str, Any] | None = None,
) -> Result:
    """Runs one round on the Ray cluster that `ray.init` has joined.

    A client, `base` or `like` may also be an object reference, and workers must be able to read a
    client that is a path. Without `base` or `like`, the first client gives the tensors. The other
    options are those of `aggrex.aggregate`, and:

    Args:
        clients_per_task: by default, enough for four tasks per CPU, and at least eight.
        fan_in: how many partials one task, or the driver, merges.
        task_options: for Ray's `options`, such as `max_retries`. A task has `num_cpus` threads.
    """
    models = _options.client_list(clients)
    names = list(map(str, range(len(models)) if ids is None else ids))
    numbers = _options.weight_list(weights, names, models)
    for what, given in ("ids", names), ("weights", numbers):
        if given is not None and len(given) != len(models):
            raise UsageError(f"there are {len(given)} {what} for {len(models)} clients")
    if len(set(names)) < len(names):
        raise UsageError("two clients have the same id")
    if operator.index(fan_in) < 2 or (clients_per_task is not None and clients_per_task < 1):
        raise UsageError("fan_in must be at least 2, and clients_per_task at least 1")
    if not ray.is_initialized():
        raise UsageError("call ray.init() first")
    # Refuses a file that is given twice, or that the round would overwrite.
    if files := _native.claim(models, None, state, output, report, state_dict):
        files.close()

    held = _fetched(base)
    example = held if held is not None else _fetched(models[0] if like is None else like)
    process = Process(spec, example, buffers=buffers, state_dict=state_dict)
    _native.check_foldable(process.pipeline)
    options = dict(task_options or {})
    executor = f"threads(count={max(1, int(options.get('num_cpus', 1)))})"
    leaf, merge = (ray.remote(task).options(**options) for task in (_sum_models, _sum_partials))

    with process.prepare(
        state,
        base=held,
        deltas=deltas,
        seed=seed,
        bad_clients=bad_clients,
        output=output,
        report=report,
    ) as round_:
        terms = ray.put(_Terms(round_.announcement, bad_clients, executor, state_dict))
        shared = base if isinstance(base, ray.ObjectRef) else ray.put(_for_workers(base))
        leaves = [
            leaf.remote(
                terms, shared, names[run], numbers and numbers[run], *map(_for_workers, models[run])
            )
            for run in _runs(len(models), clients_per_task or _default_task_size(len(models)))
        ]
        for top in _top_of_tree(leaves, merge, terms, fan_in):
            round_.add_partial(top)
        return round_.finish()
