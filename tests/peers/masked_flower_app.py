"""One masked round of four nodes, for privacy_test.py."""

import json
import os
from pathlib import Path

import numpy as np
from aggrex.flower import MaskingMod, Strategy
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp(mods=[MaskingMod()])
server = ServerApp()


def record(w, steps):
    return ArrayRecord({"w": Array(np.asarray(w)), "steps": Array(np.asarray(steps))})


@client.train()
def train(message, context):
    size = context.node_config["partition-id"] + 1
    if size == 4:
        raise RuntimeError("this node dies")
    arrays = message.content["arrays"]
    trained = record(arrays["w"].numpy() + size, arrays["steps"].numpy() + 10 * size)
    metrics = MetricRecord({"num-examples": 10 * size, "loss": 0.5})
    return Message(RecordDict({"arrays": trained, "metrics": metrics}), reply_to=message)


class Watching(Strategy):
    def aggregate_train(self, server_round, replies):
        replies = list(replies)
        self.records = {name for r in replies if r.has_content() for name in r.content}
        return super().aggregate_train(server_round, replies)


@server.main()
def main(grid, context):
    strategy = Watching(
        "secure_sum(lower=-8, upper=8) | mean",
        fraction_evaluate=0,
        min_train_nodes=4,
        min_available_nodes=4,
    )
    result = strategy.start(grid, record(np.full(3, 100, np.float32), 5), num_rounds=1)
    outcome = {name: array.numpy().tolist() for name, array in result.arrays.items()}
    outcome["metrics"] = dict(result.train_metrics_clientapp[1])
    outcome["report"] = strategy.result.report
    outcome["records"] = sorted(strategy.records)
    Path(os.environ["RESULT"]).write_text(json.dumps(outcome))
