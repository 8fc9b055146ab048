"""The strategy for Flower's legacy API."""

from typing import Any

from flwr.common import FitIns, FitRes, Parameters, Scalar
from flwr.server.client_manager import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import FedAvg

from aggrex import _native, _options
from aggrex._errors import InputError
from aggrex._native import State
from aggrex._options import Buffers, Path
from aggrex._server import Server, checked_weight
from aggrex.flower import _wire
from aggrex.flower._rounds import Rounds, metrics_of


def _views(parameters: Parameters) -> _wire.Arrays:
    return _wire.views((str(position), data) for position, data in enumerate(parameters.tensors))


def _update(client: str, reply: FitRes) -> tuple[str, object, float]:
    try:
        weight = checked_weight(reply.num_examples)
        if reply.parameters.tensor_type == _wire.MESSAGE_TYPE:
            return client, b"".join(reply.parameters.tensors), weight
        return client, _views(reply.parameters), weight
    except InputError as error:
        return client, error, 0.0


class LegacyStrategy(Rounds, FedAvg):
    """flwr.server.strategy.FedAvg with an aggrex pipeline in place of its average.

    The arguments are those of `Strategy`. This API's tensors have no names, so a pipeline with a
    codec or a server step needs `buffers`: the positions of running statistics, or [].
    """

    def __init__(
        self,
        spec: str = "mean",
        *,
        state: State | Path | None = None,
        buffers: Buffers = None,
        seed: int | None = None,
        executor: str = _native.default_executor,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._server = Server(spec, state, buffers, seed, executor)

    def __repr__(self) -> str:
        return f"LegacyStrategy({self._server.spec!r})"

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        added = self._begin(_views(parameters), "num_examples")
        if (
            parameters.tensors
            and self._server.buffers is None
            and self._server.pipeline.spares_buffers
        ):
            self._server.abandon()
            raise _options.need_buffers()
        return [
            (client, FitIns(order.parameters, {**order.config, **added}))
            for client, order in super().configure_fit(server_round, parameters, client_manager)
        ]

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, dict[str, Scalar]]:
        if not results or (failures and not self.accept_failures):
            self._server.abandon()
            return None, {}
        # As for FedAvg, a caller that has no proxies may pass None.
        ids = [str(getattr(proxy, "cid", position)) for position, (proxy, _) in enumerate(results)]
        replies = [(client, reply) for client, (_, reply) in zip(ids, results, strict=True)]
        result = self._finish([_update(client, reply) for client, reply in replies])
        if result is None:
            return None, {}
        metrics: dict[str, Scalar] = {}
        if self.fit_metrics_aggregation_fn and not result.private:
            first = dict(reversed(replies))
            good = [first[client["id"]] for client in result.accepted]
            metrics = self.fit_metrics_aggregation_fn([(r.num_examples, r.metrics) for r in good])
        tensors = [_wire.to_npy(result.value[str(i)]) for i in range(len(result.value))]
        return Parameters(tensors, _wire.NUMPY_TYPE), {**metrics, **metrics_of(result)}
