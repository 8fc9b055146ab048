"""A run of rounds as a framework's server drives it: a bad client never stops one."""

import collections
import math
from typing import Any

from aggrex import _native, _options
from aggrex._errors import InputError, UsageError
from aggrex._native import State
from aggrex._options import Buffers, Model, Path
from aggrex._process import Process
from aggrex._result import Result
from aggrex._round import Round, begin_announced, begin_plain


def checked_weight(weight: object) -> float:
    if isinstance(weight, str | bytes) or not hasattr(weight, "__float__"):
        raise InputError(f"its weight is a {type(weight).__name__}, not a number")
    number = float(weight)
    if not 0 <= number < math.inf:
        raise InputError(f"its weight is {number}")
    return number


class Server:
    """Each round is `begin`, an `add` per client, and `finish`. Not thread-safe.

    With a base, clients are added as they come. Without one, only the whole cohort shows which
    tensors are right, so they are held until `finish`.
    """

    def __init__(
        self,
        spec: str,
        state: State | Path | None,
        buffers: Buffers,
        seed: int | None,
        executor: str,
        partial: bool = False,
    ) -> None:
        self.spec = _native.normalize_spec(spec)
        self.state = state
        self.buffers = _options.globs(buffers)
        self.result: Result | None = None
        self.begun = False
        self._seed = _options.seed(seed)
        self._executor = executor
        self._partial = partial
        self._round: Round | None = None
        self._held: list[tuple[str, Model, float]] = []
        self._seen: collections.Counter[str] = collections.Counter()

    def begin(self, base: Model, deltas: bool = False, encode: bool = False) -> bytes | None:
        """With `encode`, gives the announcement if the pipeline has clients encode.

        The base must stay unchanged until `finish`.
        """
        self.abandon()
        self._base = base
        self._deltas = deltas
        announce = False
        if base is not None:
            self.process = self._process(base)
            if not self._partial:
                announce = encode and self.pipeline.encodes
                self._round = Round(
                    self.process,
                    self._starting_state(),
                    base,
                    deltas,
                    self._seed,
                    "skip",
                    start=begin_announced if announce else begin_plain,
                    copy_base=False,
                )
        self.begun = True
        return self._round.announcement if self._round and announce else None

    @property
    def pipeline(self) -> _native.Pipeline:
        return self.process.pipeline

    def add(self, client: str, update: Any, weight: float, defer: bool) -> None:
        """`update` is a model, a message, or an exception that says why the client is bad."""
        self._seen[client] += 1
        if self._seen[client] > 1:
            client = f"{client} (reply {self._seen[client]})"
            update = InputError("it has already replied in this round")
        if isinstance(update, bytes) and not (self._round and self.pipeline.encodes):
            update = InputError("it sent an encoded message, which this round did not ask for")
        if self._round is None:
            self._held.append((client, update, weight))
            return
        used = weight if self.pipeline.weighted else None
        if isinstance(update, bytes):
            self._round.add_message(update, client=client, weight=used, defer=defer)
        else:
            self._round.add(update, used, client, defer=defer)

    def finish(self) -> Result:
        """Raises InputError or RoundError if the clients that are left give no result."""
        self.result = None
        try:
            self.result = self._round.finish() if self._round else self._finish_held()
        finally:
            self.abandon()
        if not _options.is_path(self.state):
            self.state = self.result.state
        return self.result

    def abandon(self) -> None:
        if self._round:
            self._round.close()
        self._round = None
        self._held = []
        self._seen.clear()
        self.begun = False

    def _process(self, like: Model) -> Process:
        return Process(self.spec, like, buffers=self.buffers, executor=self._executor)

    def _starting_state(self) -> State | Path:
        if self.pipeline.interactive:
            raise UsageError("a secure sum would hide nothing here: the clients send plain models")
        return self.process.initialize() if self.state is None else self.state

    def _finish_held(self) -> Result:
        if not self._held:
            raise InputError("no client replied")
        ids, updates, weights = map(list, zip(*self._held, strict=True))
        if self._base is None:
            cohort = _native.Cohort(updates, ids, None, None, None, "")
            self.process = self._process(None)
            self.process._bind(cohort.type(self._partial))
        return self.process.next(
            self._starting_state(),
            updates,
            weights if self.pipeline.weighted else None,
            ids=ids,
            base=self._base,
            deltas=self._deltas,
            seed=self._seed,
            bad_clients="skip",
            partial=self._partial,
        )
