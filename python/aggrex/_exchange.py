"""What crosses between processes: a client's message, a partial, and the server's broadcast."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, SupportsFloat

from aggrex import _native, _options
from aggrex._arrays import as_dict, template_of
from aggrex._errors import UsageError
from aggrex._native import State
from aggrex._options import BadClients, Buffers, Model, Path
from aggrex._result import Result


@dataclass
class ClientState:
    """What a client keeps between rounds, such as the residual of error feedback."""

    data: bytes = field(default=b"", repr=False)
    """The bytes of a `--client-state` file; empty before the first round."""


@dataclass(frozen=True)
class Broadcast:
    message: bytes = field(repr=False)
    state: State | None
    """For the next broadcast, if this one was stateful."""
    measurements: dict[str, dict[str, Any]]


def _opened(model: Model, state_dict: str = "") -> _native.Cohort:
    return _native.Cohort([], None, None, model, None, state_dict)


def encode(
    announcement: bytes,
    model: Model,
    *,
    client: object,
    weight: SupportsFloat | None = None,
    base: Model = None,
    client_state: ClientState | Path | None = None,
    executor: str = _native.default_executor,
    state_dict: str = "",
) -> bytes:
    """Gives a client's message for the server's `Round.add_message`, or `aggregate --round`.

    Args:
        announcement: the server's `Round.announcement`, or the bytes of a round file.
        model: the client's trained model, or its difference if the round takes those.
        client: the client's id.
        weight: its weight, for a pipeline that takes them.
        base: the model that it trained from, if the round has one.
        client_state: for a pipeline that keeps state at clients; updated on success.
        executor: where the steps run, such as "threads(count=2)".
        state_dict: the key under which checkpoint files keep the model.
    """
    message, kept = _native.encode(
        bytes(announcement),
        _opened(base, state_dict),
        model,
        str(client),
        None if weight is None else float(weight),
        client_state.data if isinstance(client_state, ClientState) else client_state,
        _options.executor(executor),
    )
    if isinstance(client_state, ClientState) and kept is not None:
        client_state.data = kept
    return message


def partial(
    announcement: bytes,
    inputs: Iterable[bytes],
    *,
    bad_clients: BadClients = "fail",
    executor: str = _native.default_executor,
) -> bytes:
    """Folds messages and partials into one partial, for `Round.add_partial` or another `partial`.

    Args:
        announcement: the server's `Round.announcement`, or the bytes of a round file.
        inputs: what `encode` and `partial` gave.
        bad_clients: "fail" raises InputError; "skip" passes the client on to the server's list.
        executor: where the steps run, such as "threads(count=2)".
    """
    if isinstance(inputs, bytes):
        raise UsageError("inputs must be a list of messages and partials, not one")
    return _native.partial(
        bytes(announcement),
        [bytes(memoryview(item)) if not isinstance(item, bytes) else item for item in inputs],
        _opened(None),
        _options.skips(bad_clients),
        _options.executor(executor),
    )


def broadcast(
    codecs: str,
    model: Model,
    *,
    stateful: bool = False,
    state: State | None = None,
    full: bool = False,
    buffers: Buffers = None,
    seed: int | None = None,
    executor: str = _native.default_executor,
) -> Broadcast:
    """Encodes a model for every client's `receive`.

    Args:
        codecs: a spec without a reducer, such as "quantize(bits=8)".
        model: what to send. With `full` and a state, None sends what receivers should hold by now.
        stateful: sends the difference from what receivers hold. Implied by `state`.
        state: the last broadcast's `state`.
        full: sends the model exactly, for a receiver that missed a broadcast.
        buffers: globs of more tensors to treat as running statistics; positions, for a list.
        seed: fixes the randomness of codecs.
        executor: where the steps run, such as "threads(count=2)".
    """
    opened = _opened(model)
    if buffers is None and not full and model is not None and opened.type(False).unnamed:
        raise _options.need_buffers()
    message, after, outcome = _native.broadcast(
        codecs,
        opened,
        stateful or state is not None,
        state,
        bool(full),
        _options.globs(buffers) or (),
        _options.seed(seed),
        _options.executor(executor),
    )
    return Broadcast(message, after, Result(None, outcome).measurements)


def receive(message: bytes, held: Model = None, *, executor: str = _native.default_executor) -> Any:
    """Decodes a broadcast, in the nesting and array type of `held`, or as a dict of NumPy arrays.

    `held` is what the last `receive` gave. A stateful broadcast after the first needs it.
    """
    output = _native.receive(bytes(message), _opened(held), _options.executor(executor))
    template = template_of(held)
    return as_dict(output) if template is None else output.fill(template)
