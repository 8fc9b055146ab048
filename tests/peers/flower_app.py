"""A Flower app that fits a wide linear model under several strategies. flower_test.py runs it."""

import os
import pickle
from pathlib import Path

import numpy as np
from aggrex.flower import LegacyStrategy, Strategy, encode_mod
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerConfig
from flwr.server.workflow import DefaultWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.supercore.inflatable.inflatable_object import get_all_nested_objects

START = {"weight": np.zeros((1000, 2000), np.float32), "bias": np.zeros(2000, np.float32)}


def train(partition, weight, bias):
    """One gradient step on the node's data. Gives the arrays, the examples and the prior loss."""
    rng = np.random.default_rng(partition)
    x = rng.standard_normal((40 + 60 * partition, 1000), np.float32)
    error = x @ weight + bias - np.tile(x, 2)
    trained = [weight - x.T @ error / 2000, bias - error.sum(0) / 2000]
    return trained, len(x), float(np.mean(error**2))


class LegacyClient(NumPyClient):
    def __init__(self, context):
        self.partition = context.node_config["partition-id"]

    def fit(self, parameters, config):
        trained, examples, loss = train(self.partition, *parameters)
        return trained, examples, {"loss": loss}


def record(arrays):
    return ArrayRecord({name: Array(array) for name, array in zip(START, arrays, strict=True)})


client = ClientApp(mods=[encode_mod])
server = ServerApp()


@client.train()
def on_train(message, context):
    if "arrays" not in message.content:
        return ClientApp(lambda context: LegacyClient(context).to_client())(message, context)
    arrays = message.content["arrays"].to_numpy_ndarrays()
    trained, examples, loss = train(context.node_config["partition-id"], *arrays)
    metrics = MetricRecord({"num-examples": examples, "loss": loss})
    return Message(RecordDict({"arrays": record(trained), "metrics": metrics}), reply_to=message)


@server.main()
def main(grid, context):
    uplink = []
    exchange = grid.send_and_receive

    def metered(*args, **kwargs):
        replies = list(exchange(*args, **kwargs))
        # A message travels as these objects.
        parts = [part for reply in replies for part in get_all_nested_objects(reply).values()]
        uplink.append(sum(len(part.deflate()) for part in parts))
        return replies

    grid.send_and_receive = metered
    runs = {}
    for name, strategy in {
        "fedavg": FedAvg(fraction_evaluate=0),
        "mean": Strategy("mean", fraction_evaluate=0),
        "drive": Strategy("drive | mean", fraction_evaluate=0),
    }.items():
        uplink.clear()
        result = strategy.start(grid, record(START.values()), num_rounds=2)
        runs[name] = {
            "arrays": result.arrays.to_numpy_ndarrays(),
            "metrics": [dict(metrics) for metrics in result.train_metrics_clientapp.values()],
            "uplink": sum(uplink) / 2,
        }

    uplink.clear()
    start = ndarrays_to_parameters(list(START.values()))
    strategy = LegacyStrategy(
        "drive | mean", buffers=[], fraction_evaluate=0, initial_parameters=start
    )
    legacy = LegacyContext(context, ServerConfig(num_rounds=1), strategy)
    DefaultWorkflow()(grid, legacy)
    runs["legacy"] = {
        "arrays": legacy.state.array_records["parameters"].to_numpy_ndarrays(),
        "metrics": legacy.history.metrics_distributed_fit,
        "uplink": sum(uplink),
    }
    Path(os.environ["RESULTS"]).write_bytes(pickle.dumps(runs))
