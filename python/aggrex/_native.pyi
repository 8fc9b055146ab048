from collections.abc import Sequence
from os import PathLike
from typing import Any

version: str
default_executor: str

class State:
    """What the server carries from round to round. Immutable, and it pickles."""

    @property
    def rounds(self) -> int:
        """How many rounds have succeeded."""
    def save(self, path: str | PathLike[str]) -> None:
        """Writes the file that `--state` takes."""
    @staticmethod
    def load(path: str | PathLike[str]) -> State: ...
    @staticmethod
    def from_bytes(data: bytes) -> State: ...
    def __bytes__(self) -> bytes: ...

class Type:
    @property
    def unnamed(self) -> bool: ...

class Executor:
    def __init__(self, text: str, /) -> None: ...

class Pipeline:
    def __init__(
        self, spec: str, tensors: Type, buffers: Sequence[str], groups: Sequence[int], /
    ) -> None: ...
    def initialize(self) -> State: ...
    @property
    def encodes(self) -> bool: ...
    @property
    def interactive(self) -> bool: ...
    @property
    def learns(self) -> bool: ...
    @property
    def needs_ledger(self) -> bool: ...
    @property
    def spares_buffers(self) -> bool: ...
    @property
    def weighted(self) -> bool: ...

class Files:
    def read_state(self, pipeline: Pipeline, /) -> State: ...
    def close(self) -> None: ...

class Cohort:
    def __init__(
        self,
        clients: list[Any],
        ids: Sequence[str] | None,
        weights: Sequence[float] | None,
        reference: object,
        files: Files | None,
        state_dict: str,
    ) -> None: ...
    def later(
        self,
        clients: list[Any],
        ids: Sequence[str] | None,
        weights: Sequence[float] | None,
        files: Files | None,
        pipeline: Pipeline,
    ) -> Cohort: ...
    def set_start_rounds(self, rounds: Sequence[int], /) -> None: ...
    def copy_reference(self) -> None: ...
    def type(self, partial: bool, /) -> Type: ...
    def groups(self, tensors: Type, /) -> list[int]: ...
    def first_whole(self, pipeline: Pipeline, /) -> int | None: ...
    def stored_names(self, pipeline: Pipeline, /) -> list[tuple[str, str]]: ...

class Options:
    memory_budget: int
    def __init__(
        self,
        cohort: Cohort,
        is_base: bool,
        deltas: bool,
        seed: int | None,
        skip: bool,
        executor: Executor,
    ) -> None: ...

class Output:
    def arrays(self) -> dict[str, tuple[Any, str]]: ...

class Outcome:
    @property
    def state(self) -> State: ...
    def json(self) -> str: ...
    def summary(self) -> str: ...

class Round:
    def __init__(
        self, pipeline: Pipeline, state: State, options: Options, announce: bool, /
    ) -> None: ...
    def announcement(self) -> bytes: ...
    def add(self, cohort: Cohort, defer: bool, /) -> None: ...
    def add_message(
        self, message: bytes, name: str, vouched: bool, weight: float | None, defer: bool, /
    ) -> None: ...
    def finish(self, cohort: Cohort, files: Files | None, /) -> tuple[Output | None, Outcome]: ...
    def close(self) -> None: ...

def names(nesting: object, /) -> list[str]: ...
def normalize_spec(spec: str, /) -> str: ...
def parse_weights(
    source: str | PathLike[str], clients: list[Any], ids: Sequence[str], /
) -> list[float]: ...
def claim(
    clients: list[Any],
    base: object,
    state: object,
    output: object,
    report: object,
    state_dict: str,
    /,
) -> Files | None: ...
def encode(
    announcement: bytes,
    base: Cohort,
    model: object,
    client: str,
    weight: float | None,
    state: bytes | str | PathLike[str] | None,
    executor: Executor,
    /,
) -> tuple[bytes, bytes | None]: ...
def broadcast(
    codecs: str,
    model: Cohort,
    stateful: bool,
    state: State | None,
    full: bool,
    buffers: Sequence[str],
    seed: int | None,
    executor: Executor,
    /,
) -> tuple[bytes, State | None, Outcome]: ...
def receive(message: bytes, held: Cohort, executor: Executor, /) -> Output: ...
