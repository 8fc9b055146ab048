"""Turns options as users give them into the core's objects, and keeps those that cost to make."""

import functools
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, SupportsFloat

from aggrex import _native
from aggrex._errors import UsageError

Path = str | os.PathLike[str]
Model = Any
"""A path, or any nesting of dicts, lists and tuples of arrays."""
Buffers = str | Iterable[str | int] | None
Weights = Iterable[SupportsFloat] | Mapping[Any, SupportsFloat] | Path | None
BadClients = Literal["fail", "skip"]

executor = functools.lru_cache(maxsize=8)(_native.Executor)


def is_path(value: object) -> bool:
    return isinstance(value, str) or hasattr(value, "__fspath__")


def spec_text(spec: str) -> str:
    """The spec itself for "@FILE", so that it can key a cache."""
    return _native.normalize_spec(spec) if spec.startswith("@") else spec


def globs(buffers: Buffers) -> tuple[str, ...] | None:
    if buffers is None:
        return None
    return (buffers,) if isinstance(buffers, str) else tuple(map(str, buffers))


def seed(value: int | None) -> int | None:
    if value is not None and not 0 <= (value := operator.index(value)) < 2**64:
        raise UsageError(f"the seed must be from 0 to 2**64 - 1, not {value}")
    return value


def skips(bad_clients: BadClients) -> bool:
    if bad_clients not in ("fail", "skip"):
        raise UsageError(f"bad_clients must be 'fail' or 'skip', not {bad_clients!r}")
    return bad_clients == "skip"


def client_list(clients: Iterable[Model]) -> list[Model]:
    if type(clients) is not list:
        if isinstance(clients, Mapping) or is_path(clients):
            raise UsageError("clients must be a list of models, not one model")
        clients = list(clients)
    if not clients:
        raise UsageError("there are no clients")
    return clients


def weight_list(
    weights: Weights, ids: list[str] | None, clients: list[Model]
) -> list[float] | None:
    if weights is None:
        return None
    if isinstance(weights, list) or not isinstance(weights, str | os.PathLike | Mapping):
        return list(map(float, weights))
    ids = ids or list(map(str, range(len(clients))))
    if not isinstance(weights, Mapping):
        return _native.parse_weights(weights, clients, ids)
    by_id = {str(key): weight for key, weight in weights.items()}
    try:
        return [float(by_id[name]) for name in ids]
    except KeyError as missing:
        raise UsageError(f"there is no weight for client {missing}") from None


def need_buffers() -> UsageError:
    return UsageError(
        "these tensors have no names, so aggrex cannot tell which are running statistics, such as "
        "the variances of batch normalisation, which this pipeline would ruin: pass their "
        "positions as buffers=[...], or buffers=[] if there are none"
    )


@functools.lru_cache(maxsize=16)
def pipeline(
    spec: str, tensors: _native.Type, buffers: tuple[str, ...] | None, groups: tuple[int, ...] = ()
) -> _native.Pipeline:
    built = _native.Pipeline(spec, tensors, buffers or (), groups)
    if buffers is None and built.spares_buffers and tensors.unnamed:
        raise need_buffers()
    return built
