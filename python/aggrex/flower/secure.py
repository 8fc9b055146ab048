"""Masked rounds over Flower's message API.

Each of the protocol's four exchanges is a training message. Only the third carries the model and
reaches the client's own code.
"""

from collections.abc import Iterable
from typing import cast

from flwr.app import ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from aggrex import _errors, _options
from aggrex._result import Result
from aggrex._server import Server
from aggrex.flower import _wire
from aggrex.flower._mod import _only_arrays, _weight
from aggrex.flower._rounds import log
from aggrex.secure import MaskedClient, MaskedRound

_KEY = "aggrex.masking"
"""The record that holds a request in a message, and the secrets in a client's context."""


class Masking:
    """The server's side, for a strategy."""

    def __init__(self, server: Server, timeout: float) -> None:
        self._server = server
        self._timeout = timeout
        self._round: MaskedRound | None = None
        self.begun = False

    def applies(self, base: _wire.Arrays) -> bool:
        return bool(base) and self._server._process(base).pipeline.interactive

    def begin(
        self, base: _wire.Arrays, orders: Iterable[Message], grid: Grid, weight_key: str
    ) -> list[Message]:
        """Exchanges keys, and gives the training orders of the clients that are left."""
        self._close()
        self.begun = True
        self._server.result = None
        self._grid = grid
        contents = {str(order.metadata.dst_node_id): order.content for order in orders}
        process = self._server._process(base)
        state = process.initialize() if self._server.state is None else self._server.state
        weighted = {_wire.WEIGHT_KEY: weight_key} if process.pipeline.weighted else {}
        try:
            round_ = MaskedRound(process, state, contents, base=base, seed=self._server._seed)
            self._round = round_
            self._exchange(round_, first=True)
            self._exchange(round_)
        except _errors.RoundError as error:
            self._fail(error)
            return []
        return [_order(round_, client, contents[client], **weighted) for client in round_.awaited]

    def finish(self, replies: Iterable[Message]) -> Result | None:
        """None if the round gives no model; Flower then keeps the one that it has."""
        self.begun = False
        if self._round is None:
            return None
        try:
            _receive(self._round, replies)
            self._exchange(self._round)
            result = self._round.finish()
        except (_errors.InputError, _errors.RoundError) as error:
            self._fail(error)
            return None
        self._close()
        self._server.result = result
        if not _options.is_path(self._server.state):
            self._server.state = result.state
        return result

    def _exchange(self, round_: MaskedRound, first: bool = False) -> None:
        orders = [_order(round_, client, RecordDict(), first=first) for client in round_.awaited]
        _receive(round_, self._grid.send_and_receive(orders, timeout=self._timeout))

    def _fail(self, error: Exception) -> None:
        log.error("aggrex: the round gives no new model: %s", error)
        self._close()

    def _close(self) -> None:
        if self._round:
            self._round.close()
        self._round = None


def _order(round_: MaskedRound, client: str, content: RecordDict, **more: str | bool) -> Message:
    request = ConfigRecord({"request": round_.request(client), **more})
    return Message(RecordDict({**content, _KEY: request}), int(client), MessageType.TRAIN)


def _receive(round_: MaskedRound, replies: Iterable[Message]) -> None:
    for reply in replies:
        client = reply.metadata.src_node_id
        try:
            if reply.has_error():
                raise _errors.InputError(f"it replied with an error: {reply.error.reason!r}")
            record = reply.content.array_records.get(_KEY)
            masked = _wire.update_in(record) if record else None
            if not isinstance(masked, bytes):
                raise _errors.InputError("its ClientApp lacks aggrex.flower.MaskingMod")
            round_.receive(client, masked)
        except _errors.InputError as error:
            log.warning("aggrex: client %s drops out: %s", client, error)
    round_.advance()


class MaskingMod:
    """A client mod that sends the trained model and its weight under masks, or not at all.

    It refuses to train for a server that does not mask, and drops the reply's metrics. Between
    exchanges the round's secrets live in `context.state`, on the client's SuperNode.

    Args:
        min_clients: refuse a round in which the server may open a sum of fewer.
        spec: if given, refuse a round that runs another pipeline.
    """

    def __init__(self, *, min_clients: int = 3, spec: str | None = None) -> None:
        self._min_clients = min_clients
        self._spec = spec

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if message.metadata.message_type.partition(".")[0] != MessageType.TRAIN:
            return call_next(message, context)
        if _KEY not in message.content.config_records:
            return _refusal(message, "this client trains only in masked rounds")
        order = cast(ConfigRecord, message.content.pop(_KEY))
        # Taken out, so that a failure below leaves no copy to answer from a second time.
        kept = context.state.pop(_KEY, None)
        saved = cast(bytes, kept["secrets"]) if kept and not order.get("first") else b""
        client = MaskedClient(min_clients=self._min_clients, spec=self._spec, saved=saved)
        model = base = weight = None
        trains = client.wants_input
        if trains:
            _, base = _only_arrays(message.content)
            trained = call_next(message, context)
            if trained.has_error():
                return trained
            _, model = _only_arrays(trained.content)
            if _wire.WEIGHT_KEY in order:
                weight = _weight(trained.content, cast(str, order[_wire.WEIGHT_KEY]))
        try:
            reply = client.respond(cast(bytes, order["request"]), model, weight=weight, base=base)
        except _errors.Error as error:
            log.error("aggrex: %s", error)
            # Once there is a model, the cause may tell something of it or of its weight.
            return _refusal(message, "its own log has the cause" if trains else str(error))
        if not client.done:
            context.state[_KEY] = ConfigRecord({"secrets": client.save()})
        return Message(RecordDict({_KEY: _wire.message_record(reply)}), reply_to=message)


def _refusal(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
