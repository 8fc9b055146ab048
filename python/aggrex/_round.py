"""Rounds in progress, whose clients arrive one at a time."""

import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, SupportsFloat

from aggrex import _native
from aggrex._arrays import as_dict, template_of
from aggrex._errors import UsageError
from aggrex._native import State
from aggrex._options import BadClients, Model, Path, is_path
from aggrex._result import Result

if TYPE_CHECKING:
    from aggrex._process import Process


def value_of(
    output: _native.Output | None,
    template: object | None,
    cohort: _native.Cohort,
    pipeline: _native.Pipeline,
) -> Any:
    if output is None:
        return None
    if template is not None:
        return output.fill(template)
    return as_dict(output, cohort.stored_names(pipeline))


def starting_state(
    state: State | Path | None, files: _native.Files | None, pipeline: _native.Pipeline
) -> State:
    if pipeline.needs_ledger and not is_path(state):
        raise UsageError("a privacy budget needs its ledger on disk: pass state=PATH")
    if isinstance(state, State):
        return state
    if state is None:
        if pipeline.learns:
            raise UsageError(
                "this pipeline learns from round to round, so it needs state: pass state=PATH, or "
                "use a Process and hand each result.state to the next round"
            )
        return pipeline.initialize()
    if files is None or not is_path(state):
        raise TypeError(f"state must be a State or a path, not a {type(state).__name__}")
    return files.read_state(pipeline)


def begin_plain(
    pipeline: _native.Pipeline, state: State, options: _native.Options
) -> _native.Round:
    return _native.Round(pipeline, state, options, False)


def begin_announced(
    pipeline: _native.Pipeline, state: State, options: _native.Options
) -> _native.Round:
    return _native.Round(pipeline, state, options, True)


class OpenRound:
    """What every kind of round in progress has: its reference model, its files and its end.

    A state file stays locked until `finish` or `close`. As a context manager, it closes itself.
    """

    def __init__(
        self,
        process: "Process",
        state: State | Path | None,
        base: Model,
        deltas: bool,
        seed: int | None,
        bad_clients: BadClients,
        output: Path | None = None,
        report: Path | None = None,
        memory_budget: int | None = None,
        *,
        start: Callable[[_native.Pipeline, State, _native.Options], Any] = begin_plain,
        copy_base: bool = True,
    ) -> None:
        self._positions = itertools.count()
        self._follows_client = False
        self._ending = threading.Lock()
        self._files = _native.claim([], base, state, output, report, process._state_dict)
        try:
            self._empty = process._open(base, self._files)
            if copy_base and base is not None and not is_path(base):
                # Training often goes on in the base's own arrays.
                self._empty.copy_reference()
            self._pipeline = process._pipeline_for(self._empty, False)
            self._template = template_of(process._like if base is None else base)
            options = process._round_options(self._empty, base, deltas, seed, bad_clients)
            if memory_budget is not None:
                options.memory_budget = memory_budget
            state = starting_state(state, self._files, self._pipeline)
            self._round = start(self._pipeline, state, options)
        except BaseException:
            if self._files:
                self._files.close()
            raise

    def finish(self) -> Result:
        """Ends the round and gives its result."""
        with self._ending:
            try:
                tensors, outcome = self._round.finish(self._empty, self._files)
            finally:
                if self._files:
                    self._files.close()
        return Result(value_of(tensors, self._template, self._empty, self._pipeline), outcome)

    def close(self) -> None:
        """Gives the round up, unless it has finished. No file changes."""
        with self._ending:
            self._round.close()
            if self._files:
                self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Round(OpenRound):
    """A round from `Process.start` or `Process.prepare`. Several threads may add clients at once.

    Under bad_clients="fail" a bad client raises InputError, but the round may go on without it.
    """

    _round: _native.Round

    @property
    def announcement(self) -> bytes:
        """What a client's `encode` needs: the bytes of the command line's round file."""
        return self._round.announcement()

    def add(
        self,
        update: Model,
        weight: SupportsFloat | None = None,
        client: object = None,
        *,
        start_round: int | None = None,
        defer: bool = False,
    ) -> None:
        """Adds a client, whose buffers the caller may reuse on return.

        With `defer`, it is read in `finish` instead, which is faster and copies nothing; it must
        then stay unchanged until that returns.
        """
        position = next(self._positions)
        ids = [str(position if client is None else client)]
        weights = None if weight is None else [float(weight)]
        cohort = self._empty.later([update], ids, weights, None, self._pipeline)
        if start_round is not None:
            cohort.set_start_rounds([start_round])
        self._round.add(cohort, defer)
        if not self._follows_client and cohort.first_whole(self._pipeline) is not None:
            self._template = template_of(update)
            self._follows_client = True

    def add_message(
        self,
        message: bytes,
        *,
        client: object = None,
        weight: SupportsFloat | None = None,
        defer: bool = False,
    ) -> None:
        """Adds what a client's `encode` gave.

        A message holds its client's id and weight. Where the transport knows the sender, pass
        `client`, and `weight` if that is known too: a message that claims others is bad.
        """
        position = next(self._positions)
        name = str(position if client is None else client)
        known = None if weight is None else float(weight)
        self._round.add_message(bytes(message), name, client is not None, known, defer)

    def add_partial(self, partial: bytes) -> None:
        """Adds what `aggrex.partial` gave, which is read in `finish`.

        One that is foreign, or repeats a client, raises InputError under "skip" too.
        """
        self._round.add_partial(bytes(partial), str(next(self._positions)))
