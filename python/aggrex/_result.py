"""What a round gives."""

import functools
import json
from typing import Any, TypedDict, cast

from aggrex import _native


class Accepted(TypedDict):
    id: str
    weight: float | None


class Rejected(TypedDict):
    id: str
    reason: str


class Result:
    """The aggregate and the report of one round. `str(result)` is the command line's summary."""

    def __init__(self, value: Any, outcome: _native.Outcome) -> None:
        self.value = value
        """In the clients' nesting and array type. None if it was written to `output`."""
        self._outcome = outcome

    @property
    def state(self) -> _native.State:
        """The state for the next round."""
        return self._outcome.state

    @functools.cached_property
    def report(self) -> dict[str, Any]:
        """All that `--report` writes."""
        return cast(dict[str, Any], json.loads(self._outcome.json()))

    @property
    def measurements(self) -> dict[str, dict[str, Any]]:
        """By stage, then by name."""
        return cast(dict[str, dict[str, Any]], self.report["measurements"])

    @property
    def accepted(self) -> list[Accepted]:
        return cast(list[Accepted], self.report["accepted"])

    @property
    def rejected(self) -> list[Rejected]:
        return cast(list[Rejected], self.report["rejected"])

    @property
    def diagnostics(self) -> dict[str, Any] | None:
        """Under differential privacy, what was measured without noise: for the operator alone."""
        return self.report.get("diagnostics")

    @property
    def private(self) -> bool:
        """Whether only `value` and `measurements` may be published."""
        return self.diagnostics is not None

    def __str__(self) -> str:
        return self._outcome.summary()
