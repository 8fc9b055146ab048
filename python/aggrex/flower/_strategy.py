"""The strategy for Flower's message API."""

import collections
from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from aggrex import _native
from aggrex._errors import InputError
from aggrex._native import State
from aggrex._options import Buffers, Path
from aggrex._server import Server, checked_weight
from aggrex.flower import _wire
from aggrex.flower._rounds import Rounds, log, metrics_of
from aggrex.flower.secure import Masking


def _layout(content: RecordDict) -> frozenset[tuple[str, int | None]]:
    """Metrics can be averaged over the replies that agree in this."""
    (metrics,) = content.metric_records.values()
    return frozenset((k, len(v) if isinstance(v, list) else None) for k, v in metrics.items())


class Strategy(Rounds, FedAvg):
    """Flower's FedAvg with an aggrex pipeline in place of its average.

    Args:
        spec: the pipeline, such as "clip(norm=1) | drive | mean".
        state: a State to resume from, or a file that is read if present and replaced each round.
        buffers: globs of more tensors to treat as running statistics; positions, for a list.
        seed: fixes the randomness of codecs.
        executor: where the steps run, such as "threads(count=2)".
        exchange_timeout: under a secure sum, the seconds to wait for each exchange of keys.
        **options: those of FedAvg, such as `fraction_train`.
    """

    def __init__(
        self,
        spec: str = "mean",
        *,
        state: State | Path | None = None,
        buffers: Buffers = None,
        seed: int | None = None,
        executor: str = _native.default_executor,
        exchange_timeout: float = 300,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._server = Server(spec, state, buffers, seed, executor)
        self._masking = Masking(self._server, exchange_timeout)
        self._names: list[str] = []

    def summary(self) -> None:
        log.info("\t├──> aggrex: %s", self._server.spec)
        super().summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self.fraction_train == 0:
            return []
        self._names = list(arrays)
        base = _wire.record_views(arrays)
        if self._masking.applies(base):
            orders = super().configure_train(server_round, arrays, config, grid)
            return self._masking.begin(base, orders, grid, self.weighted_by_key)
        added = self._begin(base, self.weighted_by_key)
        return super().configure_train(
            server_round, arrays, ConfigRecord({**config, **added}), grid
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        if self._masking.begun:
            masked = self._masking.finish(replies)
            if masked is None:
                return None, None
            return _wire.to_record(masked.value, self._names), MetricRecord({**metrics_of(masked)})
        replies = list(replies)
        if not replies:
            self._server.abandon()
            return None, None
        result = self._finish([self._update(reply) for reply in replies])
        if result is None:
            return None, None
        metrics = MetricRecord()
        if not result.private:
            accepted = {client["id"] for client in result.accepted}
            good = {}
            for reply in reversed(replies):  # Of a node's replies, the first counts.
                good[str(reply.metadata.src_node_id)] = reply
            metrics = self._average([good[client].content for client in sorted(accepted)])
        metrics.update(metrics_of(result))
        return _wire.to_record(result.value, self._names or result.value), metrics

    def _weight(self, content: RecordDict) -> float:
        records = list(content.metric_records.values())
        if len(records) != 1 or self.weighted_by_key not in records[0]:
            raise InputError(f"its reply needs one MetricRecord, with {self.weighted_by_key!r}")
        return checked_weight(records[0][self.weighted_by_key])

    def _update(self, reply: Message) -> tuple[str, object, float]:
        client = str(reply.metadata.src_node_id)
        try:
            if reply.has_error():
                raise InputError(f"it replied with an error: {reply.error.reason!r}")
            records = list(reply.content.array_records.values())
            if len(records) != 1:
                raise InputError(f"its reply has {len(records)} ArrayRecords instead of one")
            return client, _wire.update_in(records[0]), self._weight(reply.content)
        except InputError as error:
            return client, error, 0.0

    def _average(self, contents: list[RecordDict]) -> MetricRecord:
        """The clients' own metrics, over the largest group that reports the same ones."""
        groups = collections.defaultdict(list)
        for content in contents:
            groups[_layout(content)].append(content)
        alike = max(groups.values(), key=len, default=[])
        if len(alike) < len(contents):
            log.warning("aggrex: %d clients' metrics differ in kind", len(contents) - len(alike))
        if not any(map(self._weight, alike)):
            return MetricRecord()
        return self.train_metrics_aggr_fn(alike, self.weighted_by_key)
