"""A round whose server sees only the clients' sum. Both ends take bytes and give bytes."""

import threading
from collections.abc import Iterable
from typing import SupportsFloat

from aggrex import _native, _options
from aggrex._errors import UsageError
from aggrex._native import State
from aggrex._options import Model, Path
from aggrex._process import Process
from aggrex._round import OpenRound


class MaskedRound(OpenRound):
    """The server of a pipeline with `secure_sum` or `distributed_dp`.

    Until it is `done`: send each client in `awaited` its `request`, `receive` the replies, and
    `advance`. Then `finish`. The keywords are those of `Process.start`.
    """

    _round: _native.MaskedRound

    def __init__(
        self,
        process: Process,
        state: State | Path | None,
        clients: Iterable[object],
        *,
        base: Model = None,
        deltas: bool = False,
        seed: int | None = None,
        output: Path | None = None,
        report: Path | None = None,
    ) -> None:
        ids = list(map(str, clients))

        def start(
            pipeline: _native.Pipeline, state: State, options: _native.Options
        ) -> _native.MaskedRound:
            return _native.MaskedRound(pipeline, state, options, ids)

        super().__init__(process, state, base, deltas, seed, "skip", output, report, start=start)

    @property
    def done(self) -> bool:
        return self._round.done()

    @property
    def wants_inputs(self) -> bool:
        """Whether this is the exchange in which clients need their models."""
        return self._round.wants_inputs()

    @property
    def awaited(self) -> list[str]:
        """The clients whose reply in this exchange is still out."""
        return self._round.awaited()

    def request(self, client: object) -> bytes:
        return self._round.request(str(client))

    def receive(self, client: object, reply: bytes) -> None:
        """A malformed, repeated or late reply raises InputError, and leaves no trace."""
        self._round.receive(str(client), bytes(reply))

    def advance(self) -> None:
        """Ends the exchange. Clients still awaited drop out; if too many, raises RoundError."""
        self._round.advance()


class MaskedClient:
    """One client in one masked round. It never gives out a value without masks.

    Args:
        min_clients: it leaves a round in which the server may open a sum of fewer.
        spec: if given, it leaves a round that runs another pipeline.
        saved: what `save` gave, to go on with that round.
        executor: where the masks are made.
    """

    def __init__(
        self,
        *,
        min_clients: int = 3,
        spec: str | None = None,
        saved: bytes = b"",
        executor: str = _native.default_executor,
    ) -> None:
        self._client = _native.MaskedClient(min_clients, spec or "", saved)
        self._executor = _options.executor(executor)
        self._lock = threading.Lock()

    @property
    def done(self) -> bool:
        with self._lock:
            return self._client.done()

    @property
    def wants_input(self) -> bool:
        """Whether the next request needs the model."""
        with self._lock:
            return self._client.wants_input()

    def respond(
        self,
        request: bytes,
        model: Model = None,
        *,
        weight: SupportsFloat | None = None,
        base: Model = None,
    ) -> bytes:
        """The reply to send. The other arguments are read only when input is wanted.

        A damaged, foreign or repeated request raises InputError and changes nothing. One that could
        expose a client raises RoundError, and ends this client's part.
        """
        with self._lock:
            if not self._client.wants_input():
                return self._client.respond(bytes(request))
            if model is None:
                raise UsageError("this request needs the client's model")
            number = None if weight is None else float(weight)
            opened = _native.Cohort([], None, None, base, None, "")
            return self._client.contribute(bytes(request), model, number, opened, self._executor)

    def save(self) -> bytes:
        """The client's secrets. Replace the last copy after every `respond`, even a failed one."""
        with self._lock:
            return self._client.save()
