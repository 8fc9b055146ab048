"""What the two strategies share."""

import logging

from aggrex._errors import InputError, RoundError
from aggrex._native import State
from aggrex._options import Path
from aggrex._result import Result
from aggrex._server import Server
from aggrex.flower import _wire

log = logging.getLogger("flwr")


class Rounds:
    """The part of a strategy that runs aggrex's rounds."""

    _server: Server

    @property
    def state(self) -> State | Path | None:
        """What the next round starts from: pass it as `state` to a new strategy to resume."""
        return self._server.state

    @property
    def result(self) -> Result | None:
        """The last round's result, with its full report. None if that round gave none."""
        return self._server.result

    def _begin(self, base: _wire.Arrays, weight_key: str) -> dict[str, bytes | str]:
        """Gives the entries that the clients' config needs."""
        announcement = self._server.begin(base or None, encode=True)
        if announcement is None:
            return {}
        weighted = {_wire.WEIGHT_KEY: weight_key} if self._server.pipeline.weighted else {}
        return {_wire.ROUND_KEY: announcement, **weighted}

    def _finish(self, updates: list[tuple[str, object, float]]) -> Result | None:
        """None if the round gives no model; Flower then keeps the one that it has."""
        if not self._server.begun:
            self._server.begin(None)
        for client, update, weight in updates:
            self._server.add(client, update, weight, defer=True)
        try:
            result = self._server.finish()
        except (InputError, RoundError) as error:
            log.error("aggrex: the round gives no new model: %s", error)
            return None
        for rejected in result.rejected:
            log.warning("aggrex: left out client %s: %s", rejected["id"], rejected["reason"])
        return result


def metrics_of(result: Result) -> dict[str, float]:
    """The numbers among the measurements, as aggrex.STAGE.NAME, and the counts of clients."""
    metrics = {
        f"aggrex.{stage}.{name}": value
        for stage, measured in result.measurements.items()
        for name, value in measured.items()
        if isinstance(value, int | float)
    }
    if not result.private:
        metrics["aggrex.accepted"] = len(result.accepted)
        metrics["aggrex.rejected"] = len(result.rejected)
    return metrics
