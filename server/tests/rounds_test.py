"""What a server computes."""

import shutil
import signal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from server.tests.servers import Server, finish
from tests.harness import load, run, save

SAMPLE = Path("tests/samples/server").absolute()


def model(seed):
    random = np.random.default_rng(seed)
    return {
        "w": random.normal(size=(300, 250)).astype("f4"),
        "half": random.normal(size=70).astype(ml_dtypes.bfloat16),
        "mask": np.array([0, -np.inf], "f4"),
        "bn.running_var": random.uniform(1, 2, 8).astype("f4"),
        "steps": np.array(seed, "i8"),
        "none": np.zeros((0, 3), "f4"),
    }


def bits(path):
    return {name: tensor.tobytes() for name, tensor in load(path).items()}


def difference(trained, base):
    out = np.zeros(base.shape, "i8" if base.dtype == "i8" else "f4")
    return np.subtract(trained, base, out=out, where=trained != base, dtype=out.dtype)


def aggregate(spec, base, clients, *options):
    """The same round on files; returns the bits."""
    files = [save(f"{name}.safetensors", tensors) for name, tensors in clients.items()]
    options = "--ids", ",".join(clients), "--seed", 7, "--state", "state", "--base", base, *options
    run("aggregate", "--spec", spec, *options, "-o", "want.safetensors", *files)
    return bits("want.safetensors")


@pytest.mark.parametrize(
    ("spec", "count", "options"),
    [
        ("mean", 10, ()),
        ("clip(norm=50) | drive | mean | adam(learning_rate=0.1)", 3, ()),
        ("quantize(bits=4) | clip(adaptive={initial=9}) | mean", 2, ("--memory", 0)),
        ("eden(bits=2) | krum(byzantine=0)", 3, ()),
        ("secure_sum(lower=-9, upper=9) | mean", 3, ()),
    ],
)
def test_rounds_have_the_bits_of_aggregate(spec, count, options):
    options = "--spec", spec, "--clients", count, "--seed", 7, "--rounds", 2, *options
    with Server(model(0), *options, "--linger", 60) as server:
        for number in 1, 2:
            assert server.pull("base.safetensors", "--round", number).stdout == f"{number}\n"
            clients = {f"c{i}": model(100 * number + i) for i in range(count)}
            # Half of them have no copy of the base.
            held = [("--base", "base.safetensors"), ()]
            for process in [
                server.send(name, clients[name], "--weight", i + 0.5, *held[i % 2])
                for i, name in enumerate(clients)
            ]:
                assert f"counts in round {number}" in finish(process)
            weights = ["--weights", ",".join(str(i + 0.5) for i in range(count))]
            want = aggregate(spec, "base.safetensors", clients, *weights * ("krum" not in spec))
            assert bits("run/model.safetensors") == want
            assert f"Round {number}: {count} clients" in server.log()
        server.pull("last.safetensors", "--round", 9)
        assert bits("last.safetensors") == want
        assert server.status()["phase"] == "finished"
        assert "last round is over" in server.submit("late", model(1), status=1)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert not list(Path("run/uploads").iterdir())


@pytest.mark.parametrize("codec", ["", "drive | "])
def test_asynchronous_rounds_discount_stale_clients(codec):
    spec = f"staleness(exponent=1, max_rounds=1) | {codec}mean"
    with Server(model(0), "--spec", spec, "--async", "--clients", 2, "--seed", 7) as server:
        for number, starts in (1, {"a": 1, "b": 1}), (2, {"a": 2, "c": 1}), (3, {"b": 2, "c": 3}):
            server.pull(f"{number}.safetensors")
            deltas = {}
            for seed, (name, start) in enumerate(starts.items()):
                trained, base = model(10 * number + seed), load(f"{start}.safetensors")
                server.submit(name, trained, "--base", f"{start}.safetensors")
                deltas[name] = {k: difference(v, base[k]) for k, v in trained.items()}
            options = "--deltas", "--start-rounds", ",".join(map(str, starts.values()))
            want = aggregate(spec, f"{number}.safetensors", deltas, *options)
            assert bits("run/model.safetensors") == want
        assert server.weights(3) == {"b": 0.5, "c": 1}
        assert "max_rounds" in server.submit("d", model(1), "--base", "1.safetensors", status=1)
        assert "needs --base" in server.submit("d", model(1), status=2)


def test_a_coded_broadcast_keeps_clients_in_step():
    with Server(model(0), "--clients", 1, "--broadcast", "eden(bits=6)") as server:
        server.pull("held.safetensors")
        for number in 1, 2, 3:
            server.submit("a", model(number), "--base", "held.safetensors")
            assert "coded difference" in server.pull("held.safetensors").stderr
            assert "coded" not in server.pull(f"{number}.safetensors").stderr
            assert bits("held.safetensors") == bits(f"{number}.safetensors")
            error = load("held.safetensors")["w"] - model(number)["w"]
            assert 0 < error.std() < 0.06
            assert Path("run/broadcast").stat().st_size < error.nbytes / 4
            if number == 1:
                server.kill()
                server.start()
        assert "here already" in server.pull("held.safetensors").stderr


def test_a_client_keeps_its_residual():
    spec = "error_feedback | top_k(fraction=0.5) | mean"
    with Server([0, 0], "--spec", spec, "--clients", 1) as server:
        assert "--client-state" in server.submit("a", [3, 2], status=2)
        server.submit("a", [3, 2], "--client-state", "kept")
        server.submit("a", [6, 2], "--client-state", "kept")
        assert server.model()["x"].tolist() == [3, 4]


def test_a_folder_of_format_version_1_resumes():
    # From [0, 0], round 1 had a = [2, 4] and b = [4, 8]; round 2 has a = [5, 5] with weight 3.
    shutil.copytree(SAMPLE, "run", copy_function=shutil.copyfile)
    with Server(None, "--clients", 2, "--rounds", 2, "--linger", 0) as server:
        assert "already counts in round 1" in server.submit("b", [4, 8], "--round", 1)
        server.submit("b", [1, 1])
        assert server.process.wait(60) == 0
        assert server.model()["x"].tolist() == [4, 4]
