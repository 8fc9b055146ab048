"""The client's side in Flower."""

from typing import cast

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from aggrex._errors import InputError
from aggrex._exchange import ClientState, encode
from aggrex.flower import _wire

_STATE_KEY = "aggrex.client-state"


def _only_arrays(content: RecordDict) -> tuple[str, _wire.Arrays]:
    if len(content.array_records) != 1:
        raise InputError(f"encoding needs one ArrayRecord, not {len(content.array_records)}")
    ((key, record),) = content.array_records.items()
    return key, _wire.record_views(record)


def _weight(content: RecordDict, key: str) -> float:
    for metrics in content.metric_records.values():
        if key in metrics:
            return cast(float, metrics[key])
    raise InputError(f"the reply has no metric {key!r} to weight it by")


def encode_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Sends the trained model as the encoded message that an aggrex strategy asks for.

    It serves both of Flower's APIs, and passes other messages through. What a codec keeps between
    rounds, such as the residual of error feedback, lives in `context.state`.
    """
    configs = message.content.config_records.values()
    config = next((record for record in configs if _wire.ROUND_KEY in record), None)
    if config is None:
        return call_next(message, context)
    announcement = cast(bytes, config[_wire.ROUND_KEY])
    weight_key = cast(str | None, config.get(_wire.WEIGHT_KEY))
    _, base = _only_arrays(message.content)

    reply = call_next(message, context)
    if reply.has_error():
        return reply
    key, model = _only_arrays(reply.content)
    kept = context.state.config_records.get(_STATE_KEY)
    state = ClientState(cast(bytes, kept["data"]) if kept else b"")
    encoded = encode(
        announcement,
        model,
        client=message.metadata.dst_node_id,
        weight=None if weight_key is None else _weight(reply.content, weight_key),
        base=base,
        client_state=state,
    )
    if state.data:
        context.state[_STATE_KEY] = ConfigRecord({"data": state.data})
    reply.content[key] = _wire.message_record(encoded)
    return reply
