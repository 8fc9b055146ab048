"""The masking mod and strategy, with Flower's messages handed over in this process."""

import numpy as np
import pytest
from aggrex.flower import MaskingMod, Strategy
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity

SECURE = "secure_sum(upper=8, dropouts=0.3) | mean"


def train(message, context):
    assert len(message.content.config_records) == 1
    moved = message.content["arrays"]["w"].numpy() + context.node_config["move"]
    metrics = MetricRecord({"num-examples": context.node_config["weight"]})
    content = RecordDict({"arrays": ArrayRecord({"w": Array(moved)}), "metrics": metrics})
    return Message(content, reply_to=message)


class Nodes:
    def __init__(self, mod, weights=(1, 1, 1, 1, 1), silent=()):
        self.mod, self.silent, self.replies = mod, silent, []
        self.contexts = {
            node: Context(1, node, {"move": node, "weight": weight}, RecordDict(), {})
            for node, weight in enumerate(weights, 1)
        }

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, timeout=None):
        awake = [m for m in messages if m.metadata.dst_node_id not in self.silent]
        replies = [self.mod(m, self.contexts[m.metadata.dst_node_id], train) for m in awake]
        self.replies += replies
        return replies

    def run(self, spec, rounds=1):
        start = ArrayRecord({"w": Array(np.zeros(2, np.float32))})
        arrays = Strategy(spec, fraction_evaluate=0).start(self, start, rounds).arrays
        return arrays["w"].numpy()[0] if arrays else None

    def errors(self):
        return {reply.error.reason for reply in self.replies if reply.has_error()}


@pytest.fixture(autouse=True)
def identity():
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


def test_rounds_go_on_past_a_silent_node_and_leave_no_secrets():
    nodes = Nodes(MaskingMod(), silent=[5])
    assert nodes.run(SECURE, rounds=2) == 5
    assert not any(context.state for context in nodes.contexts.values())


def test_too_many_silent_nodes_leave_the_model_as_it_is():
    assert Nodes(MaskingMod(), silent=[3, 4, 5]).run(SECURE) is None


def test_a_refusal_does_not_tell_the_weight():
    nodes = Nodes(MaskingMod(), weights=[1, 1, 1, 1, 7654321])
    assert nodes.run(SECURE) == 2.5
    assert nodes.errors() == {"its own log has the cause"}


@pytest.mark.parametrize(
    "mod, spec, reason",
    [
        (MaskingMod(), "mean", "only in masked rounds"),
        (MaskingMod(min_clients=5), SECURE, "at least 5"),
        (MaskingMod(spec="secure"), SECURE, "demands"),
    ],
)
def test_clients_refuse_less_than_they_demand(mod, spec, reason):
    nodes = Nodes(mod)
    assert nodes.run(spec) is None
    assert all(reply.has_error() for reply in nodes.replies)
    assert all(reason in error for error in nodes.errors())
