"""`aggrex serve` as Python's gRPC sees it, with a client written from the manual."""

import os
import queue
import subprocess
from pathlib import Path

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_health.v1 import health_pb2, health_pb2_grpc

from server.tests.servers import Server

ROOT = Path(__file__).parents[2]
ENVIRONMENT = subprocess.check_output([ROOT / "third_party/conda/env.sh", "build"], text=True)
os.environ.setdefault("AGGREX_ENV", ENVIRONMENT.strip())

from tests.codecs.client import Client  # noqa: E402 (it loads a library from the environment)

FLOAT32 = 11


def frame_class():
    protoc = Path(os.environ["AGGREX_ENV"], "bin/protoc")
    described = subprocess.check_output([protoc, "-o/dev/stdout", "server/service.proto"], cwd=ROOT)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorSet.FromString(described).file[0])
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("aggrex.v1.Frame"))


Frame = frame_class()


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Server([0, 0], "--clients", 2) as server:
        plain = grpc.insecure_channel(f"127.0.0.1:{server.port}", [("grpc.enable_http_proxy", 0)])
        server.channel = server.enter_context(plain)
        yield server


def submit(server, name, values, signed=None, offset=0, edit=bytes, **fields):
    frames = queue.SimpleQueue()
    call = server.channel.stream_stream(
        "/aggrex.v1.Aggregation/Submit", Frame.SerializeToString, Frame.FromString
    )(iter(frames.get, None), timeout=60)
    base = Client(Path("run/round").read_bytes(), name).base
    try:
        frames.put(Frame(offer={"client": name.encode(), "base": base}))
        assert next(call).HasField("waiting") and next(call).invitation.start_round == 1
        client = Client(next(call).piece.data, signed or name)
        blocks = [np.array(values, "f4").tobytes()]
        message = edit(client.message(blocks, sides=(), dtype=FLOAT32, **fields))
        frames.put(Frame(piece={"data": message, "offset": offset, "last": True}))
        return next(call).receipt
    finally:
        frames.put(None)


def test_health(server):
    answer = health_pb2_grpc.HealthStub(server.channel).Check(health_pb2.HealthCheckRequest())
    assert answer.status == health_pb2.HealthCheckResponse.SERVING


def test_bad_messages_leave_the_round_whole(server):
    assert submit(server, "a", [1, 2], weight=3).weight == 3
    for cause, values, options in [
        ("bears the id 'c'", [9, 9], {"signed": "c"}),
        ("wrong size", [9, 9, 9], {}),
        ("'x' is missing|wrong size", [], {}),
        ("negative", [9, 9], {"weight": -1}),
        ("truncated", [9, 9], {"edit": lambda message: message[:-1]}),
        ("checksum", [9, 9], {"edit": lambda message: message[:12] + b"\1" + message[13:]}),
        ("larger than the limit", [9, 9], {"offset": 2**62}),
    ]:
        with pytest.raises(grpc.RpcError, match=cause) as refusal:
            submit(server, "b", values, **options)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert submit(server, "b", [5, 6]).round == 1
    assert server.model()["x"].tolist() == [2, 3]
