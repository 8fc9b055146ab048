"""aggrex.ray on a local cluster, against one process."""

import os
import signal
import tempfile

import aggrex
import numpy as np
import pytest

from tests.codecs.rounds import CODECS, model
from tests.harness import load, save

# Ray reads these when it is imported. The second keeps every socket on loopback.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
import aggrex.ray
import ray

BASE, *CLIENTS = map(model, range(8))
WEIGHTS = [1.5**i for i in range(7)]
TREE = {"clients_per_task": 2, "fan_in": 2}  # Four leaves, and two tasks that merge them.


@pytest.fixture(scope="module", autouse=True)
def _cluster():
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as folder:
        # That process asks cloud metadata addresses who hosts it, even with statistics off.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
        started = ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=200_000_000,
            _temp_dir=folder,
        )
        try:
            assert started.address_info["node_ip_address"] == "127.0.0.1"
            yield
        finally:
            ray.shutdown()


def everything(result):
    bits = {name: tensor.tobytes() for name, tensor in result.value.items()}
    return bits, result.report, bytes(result.state)


@pytest.mark.parametrize(
    "spec",
    [
        "sum",
        "mean",
        "dp_mean(clip=9, noise_multiplier=0, clients_per_round=7, delta=1e-5)",
        *(f"{codec} | mean" for codec in CODECS),
    ],
)
def test_gives_the_bits_of_one_process(spec):
    weights = WEIGHTS if spec.split()[-1] == "mean" else None
    options = {"base": BASE, "seed": 3, "state": aggrex.Process(spec, BASE).initialize()}
    expected = aggrex.aggregate(spec, CLIENTS, weights, **options)
    got = aggrex.ray.aggregate(spec, map(ray.put, CLIENTS), weights, **options, **TREE)
    assert everything(got) == everything(expected)


def test_paths_with_their_weights_and_a_state_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = "clip(adaptive={initial=100}) | mean | adam(learning_rate=0.1)"
    paths = [
        save(f"{i}.safetensors", c, {"num_examples": f"{i + 1}"}) for i, c in enumerate(CLIENTS)
    ]
    base = save("base.safetensors", BASE)
    for _ in range(2):
        aggrex.aggregate(spec, paths, base=base, state="one.state", output="one.safetensors")
        done = aggrex.ray.aggregate(spec, paths, base=base, state="state", output="ray.safetensors")
        for ours, theirs in ("ray.safetensors", "one.safetensors"), ("state", "one.state"):
            assert (tmp_path / ours).read_bytes() == (tmp_path / theirs).read_bytes()
    assert (done.report["round"], done.report["total_weight"]) == (2, 28)
    assert load("ray.safetensors")["mask"][1] == -np.inf


def test_a_killed_worker_changes_no_bit(tmp_path):
    died = tmp_path / "died"

    class Fatal:
        """An array that kills the first worker that reads it."""

        def __init__(self, array):
            self.array = array

        def __array__(self, *_, **__):
            if not died.exists():
                died.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return self.array

    clients = list(CLIENTS)
    clients[5] = ray.put(CLIENTS[5] | {"weight": Fatal(CLIENTS[5]["weight"])})
    options = {"base": BASE, "seed": 3}
    got = aggrex.ray.aggregate("drive | mean", clients, WEIGHTS, **options, **TREE)
    assert died.exists()
    assert everything(got) == everything(
        aggrex.aggregate("drive | mean", CLIENTS, WEIGHTS, **options)
    )


def test_noise_is_added_once():
    spec = "dp_mean(clip=1, noise_multiplier=2, clients_per_round=8, delta=1e-5)"
    zeros = [{"x": np.zeros(90_000, "f4")}] * 8
    noise = aggrex.ray.aggregate(spec, zeros, deltas=True, **TREE).value["x"]
    assert noise.std() == pytest.approx(2 / 8, rel=0.03)


def test_a_bad_client_fails_the_round_or_is_skipped(tmp_path):
    clients = [{"x": np.float32([i])} for i in (1, 2, 3, np.nan, 6)]
    with pytest.raises(aggrex.InputError, match=r"^client '3'.*NaN"):
        aggrex.ray.aggregate("mean", clients, output=tmp_path / "out.safetensors", **TREE)
    assert not list(tmp_path.iterdir())
    result = aggrex.ray.aggregate("mean", clients, bad_clients="skip", **TREE)
    assert result.value["x"] == 3 and [client["id"] for client in result.rejected] == ["3"]


@pytest.mark.parametrize(
    "spec, options, cause",
    [
        ("median", {}, "must see all clients"),
        ("mean", {"ids": "aabcdef"}, "same id"),
        ("mean", {"weights": [1]}, "1 weights for 7"),
        ("mean", {"fan_in": 1}, "at least 2"),
    ],
)
def test_wrong_usage(spec, options, cause):
    with pytest.raises(aggrex.UsageError, match=cause):
        aggrex.ray.aggregate(spec, CLIENTS, **options)
