"""The two ends of Flower's gRPC FedAvg, for tools/bench/server.py.

server ADDRESS CLIENTS ROUNDS MODEL OUT: prints each round's seconds.
client ADDRESS WEIGHT MODEL: answers every round with MODEL.

The server is Flower's own. The clients parse nothing and serialise their answer beforehand, which
favours Flower: 32 of its own clients and its server do not fit in 24 GB.
"""

import queue
import sys
import time
from typing import Any

import flwr
import grpc
from flwr.common import serde
from flwr.proto.transport_pb2 import ClientMessage
from safetensors.numpy import load_file, save_file


def _serve(address: str, clients: str, rounds: str, model: str, out: str) -> None:
    first = load_file(model)

    class Timed(flwr.server.strategy.FedAvg):
        def configure_fit(self, *args: Any, **kwargs: Any) -> Any:
            instructions = super().configure_fit(*args, **kwargs)  # Waits for the clients.
            self.start = time.perf_counter()
            return instructions

        def aggregate_fit(self, number: int, results: Any, failures: Any) -> Any:
            if failures:
                raise RuntimeError(failures)
            self.result = super().aggregate_fit(number, results, failures)
            print(time.perf_counter() - self.start, flush=True)
            return self.result

    strategy = Timed(
        fraction_evaluate=0,
        min_fit_clients=int(clients),
        min_available_clients=int(clients),
        initial_parameters=flwr.common.ndarrays_to_parameters([first[k] for k in sorted(first)]),
    )
    config = flwr.server.ServerConfig(num_rounds=int(rounds))
    flwr.server.start_server(server_address=address, config=config, strategy=strategy)
    arrays = flwr.common.parameters_to_ndarrays(strategy.result[0])
    save_file(dict(zip(sorted(first), arrays, strict=True)), out)


def _attend(address: str, weight: str, model: str) -> None:
    trained = [tensor for _, tensor in sorted(load_file(model).items())]
    status = flwr.common.Status(flwr.common.Code.OK, "")
    result = flwr.common.FitRes(
        status, flwr.common.ndarrays_to_parameters(trained), int(weight), {}
    )
    answer = ClientMessage(fit_res=serde.fit_res_to_proto(result)).SerializeToString()
    del trained, result
    answers: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
    options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(address, options) as channel:
        join = channel.stream_stream("/flwr.proto.FlowerService/Join", response_deserializer=len)
        for size in join(iter(answers.get, None)):
            # The only short instruction is the one to leave.
            leave = ClientMessage(disconnect_res={}).SerializeToString()
            answers.put(answer if size > 1000 else leave)


if __name__ == "__main__":
    (_serve if sys.argv[1] == "server" else _attend)(*sys.argv[2:])
