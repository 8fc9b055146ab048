"""Rounds at the server: all clients at once, or as they arrive."""

import operator
from collections.abc import Iterable

from aggrex import _native, _options
from aggrex._arrays import template_of
from aggrex._errors import UsageError
from aggrex._native import State
from aggrex._options import BadClients, Buffers, Model, Path, Weights
from aggrex._result import Result
from aggrex._round import Round, begin_announced, begin_plain, starting_state, value_of


class Process:
    """A pipeline for one model. It holds no state, so any number of threads may share it.

    Args:
        spec: the pipeline, such as "clip(norm=1) | mean", or "@FILE".
        like: a model with the tensors that every client must have. Without it, each round takes
            them from its base, or else from what most of its clients share.
        buffers: globs of more tensors to treat as running statistics; positions, for a list.
        executor: where the steps run, such as "threads(count=2)".
        state_dict: the key under which checkpoint files keep the model.
    """

    def __init__(
        self,
        spec: str,
        like: Model = None,
        *,
        buffers: Buffers = None,
        executor: str = _native.default_executor,
        state_dict: str = "",
    ) -> None:
        self.spec = _options.spec_text(spec)
        self._buffers = _options.globs(buffers)
        self._executor = _options.executor(executor)
        self._state_dict = state_dict
        self._like = like
        self._built: _native.Pipeline | None = None
        if like is not None:
            self._opened = _native.Cohort([], None, None, like, None, state_dict)
            self._bind(self._opened.type(False))

    @property
    def pipeline(self) -> _native.Pipeline:
        """The checked pipeline, whose attributes give its traits, such as `weighted`."""
        if self._built is None:
            raise UsageError("this needs the model's tensors: make the Process with like=MODEL")
        return self._built

    def initialize(self) -> State:
        """The state before the first round."""
        return self.pipeline.initialize()

    def next(
        self,
        state: State | Path | None,
        clients: Iterable[Model],
        weights: Weights = None,
        *,
        ids: Iterable[object] | None = None,
        base: Model = None,
        deltas: bool = False,
        seed: int | None = None,
        bad_clients: BadClients = "fail",
        partial: bool = False,
        start_rounds: Iterable[int] | None = None,
        output: Path | None = None,
        report: Path | None = None,
    ) -> Result:
        """Runs one round on clients that are read in place. See `aggregate` for the options."""
        clients = _options.client_list(clients)
        names = None if ids is None else list(map(str, ids))
        numbers = _options.weight_list(weights, names, clients)
        reference = self._like if base is None else base
        files = _native.claim(clients, base, state, output, report, self._state_dict)
        try:
            if self._like is None:
                cohort = _native.Cohort(clients, names, numbers, base, files, self._state_dict)
            else:
                cohort = self._open(base, files).later(
                    clients, names, numbers, files, self.pipeline
                )
            if start_rounds is not None:
                cohort.set_start_rounds(list(map(operator.index, start_rounds)))
            pipeline = self._pipeline_for(cohort, partial)
            options = self._round_options(cohort, base, deltas, seed, bad_clients)
            round_ = begin_plain(pipeline, starting_state(state, files, pipeline), options)
            round_.add(cohort, True)
            whole = cohort.first_whole(pipeline)
            template = template_of(reference if whole is None else clients[whole])
            tensors, outcome = round_.finish(cohort, files)
        finally:
            if files:
                files.close()
        return Result(value_of(tensors, template, cohort, pipeline), outcome)

    def start(
        self,
        state: State | Path | None,
        *,
        base: Model = None,
        deltas: bool = False,
        seed: int | None = None,
        bad_clients: BadClients = "fail",
        output: Path | None = None,
        report: Path | None = None,
        memory_budget: int | None = None,
    ) -> Round:
        """Begins a round whose clients arrive one at a time. A base in memory is copied.

        Past `memory_budget` bytes, the clients that a robust reducer keeps go to a temporary file.
        """
        return Round(self, state, base, deltas, seed, bad_clients, output, report, memory_budget)

    def prepare(
        self,
        state: State | Path | None,
        *,
        base: Model = None,
        deltas: bool = False,
        seed: int | None = None,
        bad_clients: BadClients = "fail",
        output: Path | None = None,
        report: Path | None = None,
        memory_budget: int | None = None,
    ) -> Round:
        """As `start`, for clients elsewhere: they `encode` with the round's `announcement`."""
        return Round(
            self,
            state,
            base,
            deltas,
            seed,
            bad_clients,
            output,
            report,
            memory_budget,
            start=begin_announced,
        )

    def _bind(self, tensors: _native.Type) -> None:
        self._built = _options.pipeline(self.spec, tensors, self._buffers)

    def _open(self, base: Model, files: _native.Files | None) -> _native.Cohort:
        """The round's reference, with no clients yet."""
        if base is not None:
            return _native.Cohort([], None, None, base, files, self._state_dict)
        if self._like is None:
            raise UsageError("clients that arrive one at a time need like=MODEL or base=MODEL")
        return self._opened

    def _pipeline_for(self, cohort: _native.Cohort, partial: bool) -> _native.Pipeline:
        if self._built and not partial:
            return self._built
        tensors = cohort.type(partial)
        groups = tuple(cohort.groups(tensors)) if partial else ()
        return _options.pipeline(self.spec, tensors, self._buffers, groups)

    def _round_options(
        self,
        cohort: _native.Cohort,
        base: Model,
        deltas: bool,
        seed: int | None,
        bad_clients: BadClients,
    ) -> _native.Options:
        skip = _options.skips(bad_clients)
        return _native.Options(
            cohort, base is not None, bool(deltas), _options.seed(seed), skip, self._executor
        )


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
    partial: bool = False,
    start_rounds: Iterable[int] | None = None,
    executor: str = _native.default_executor,
    state_dict: str = "",
    output: Path | None = None,
    report: Path | None = None,
) -> Result:
    """Runs one round. Arrays are read in place and never changed.

    Args:
        spec: the pipeline, such as "clip(norm=1) | mean", or "@FILE".
        clients: each a path, or any nesting of dicts, lists and tuples of arrays.
        weights: a list, or a dict or JSON file by id. By default, the files' `num_examples`.
        ids: the clients' names; by default their positions.
        base: the model that the clients trained from. The result is then the new model.
        like: a model with the tensors that every client must have.
        deltas: the clients are differences already.
        buffers: globs of more tensors to treat as running statistics; positions, for a list.
        state: the last `result.state`, or a file that is read if present and then replaced.
        seed: fixes the randomness of codecs.
        bad_clients: "fail" raises InputError; "skip" lists the client in `result.rejected`.
        partial: clients may hold only some of the tensors.
        start_rounds: for each client, the round whose base it trained from, if some are stale.
        executor: where the steps run, such as "threads(count=2)".
        state_dict: the key under which checkpoint files keep the model.
        output: a checkpoint to write the result to, instead of `result.value`.
        report: a file for `result.report`.
    """
    process = Process(spec, like, buffers=buffers, executor=executor, state_dict=state_dict)
    return process.next(
        state,
        clients,
        weights,
        ids=ids,
        base=base,
        deltas=deltas,
        seed=seed,
        bad_clients=bad_clients,
        partial=partial,
        start_rounds=start_rounds,
        output=output,
        report=report,
    )
