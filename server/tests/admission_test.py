"""Whom a server lets in, when it closes a round, and which settings it refuses."""

import resource
from pathlib import Path

import numpy as np
import pytest

from server.tests.servers import Server, finish, until
from tests.harness import load, run, save


def test_a_client_counts_once_and_only_for_the_model_that_it_pulled():
    with Server([0, 0], "--clients", 2) as server:
        server.pull("one.npz")
        server.submit("a", [2, 4])
        assert "already counts in round 1" in server.submit("a", [2, 4])
        assert "contributed to round 1 already" in server.submit("a", [9, 9], status=1)
        assert server.status()["contributions"] == 1
        server.submit("b", [4, 8], "--base", "one.npz")
        assert server.model()["x"].tolist() == [3, 6]
        for pin in ("--base", "one.npz"), ("--round", 1):
            assert "already counts in round 1" in server.submit("a", [2, 4], *pin)
            assert "round 1 is over without it" in server.submit("c", [1, 1], *pin, status=1)
        foreign = save("foreign.safetensors", [5, 5])
        assert "not a model that" in server.submit("c", [1, 1], "--base", foreign, status=1)
        assert server.status()["contributions"] == 0


def test_bad_clients_cost_only_themselves():
    half = np.zeros(2, "f2")
    name = "../../x\nRound 9: \x1b[2J"
    with Server(half, "--clients", 2, "--max-weight", 3) as server:
        assert "'x'" in server.submit("nan", [np.nan, 0], status=1)
        assert "overflows float16" in server.submit("huge", [1e30, 0], status=1)
        assert "[3]" in server.submit("shape", [1, 2, 3], status=1)
        idle = save("n.safetensors", half, {"num_examples": "0"})
        assert "weight is zero" in server.submit("idle", idle, status=1)
        assert "256 bytes" in server.submit("n" * 300, idle, status=1)
        assert "does not mask" in server.submit("shy", half, "--masked-among", 3, status=1)
        assert "weight 3" in server.submit(name, [4, 8], "--weight", 1e9)
        server.submit(name, [0, 0], status=1)
        server.submit("nan", [0, 4])
        assert server.model()["x"].tolist() == [3, 7]
        assert server.weights(1) == {name: 3, "nan": 1}
        assert {"huge", "idle"} <= {client["id"] for client in server.report(1)["rejected"]}
        assert "\x1b" not in server.log() and "\nRound 9" not in server.log()
        assert {path.name for path in Path("run").rglob("*")} == {
            *("model.safetensors", "state", "journal", "round", "uploads", "reports", "1.json")
        }


def test_an_upload_past_the_limit_is_refused():
    with Server(np.zeros(10**6, "f4"), "--clients", 1, "--max-bytes", 2_100_000) as server:
        assert "limit of 2100000 bytes" in server.submit("a", np.ones(10**6, "f4"), status=1)
        server.submit("a", np.ones(10**6, "f2"))
        assert set(server.model()["x"]) == {1}


def test_a_deadline_waits_for_the_minimum():
    with Server([0], "--clients", 9, "--deadline", 1, "--min-clients", 2) as server:
        server.submit("a", [1])
        until(lambda: server.status()["seconds_to_deadline"] == 0)
        assert server.status()["round"] == 1
        server.submit("b", [3])
        assert server.model()["x"] == [2]
        for process in [server.send(name, [5], "--round", 2) for name in "ab"]:
            finish(process)
        server.pull("next.safetensors", "--round", 3)
        assert load("next.safetensors")["x"] == [5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--spec", "maen"], "did you mean"),
        (["--async", "--spec", "mean"], "needs a staleness stage"),
        (["--deadline", 5], "go together"),
        (["--deadline", 5, "--min-clients", 3], "from 1 to 2"),
        (["--broadcast", "mean"], "--broadcast"),
        (["--spec", "secure_sum(upper=1) | mean"], "clients"),
        (["--spec", "median", "--max-weight", 5], "nothing to cap"),
    ],
)
def test_wrong_settings_leave_no_run(options, message):
    common = "--listen", "127.0.0.1:0", "--insecure", "--dir", "run", "--clients", 2
    first = save("first.safetensors", [0])
    assert message in run("serve", *common, "--model", first, *options, status=2, timeout=60).stderr
    assert not list(Path().glob("run/*"))


def test_a_folder_and_a_port_have_one_server():
    def refused(folder, first, port=0, status=1):
        options = "--listen", f"127.0.0.1:{port}", "--insecure", "--clients", 1, "--model", first
        return run("serve", *options, "--dir", folder, status=status, timeout=60).stderr

    with Server([0], "--clients", 1) as server:
        assert "another server" in refused("run", "first.safetensors")
        assert "cannot listen" in refused("second", "first.safetensors", server.port)
    assert "another model" in refused("run", save("model.safetensors", [1]), status=2)
    assert "would be overwritten" in refused(".", "model.safetensors", status=2)


def test_behind_zero_a_client_that_is_not_finite_counts():
    with Server([0, 0], "--spec", "zero(norm=9) | mean", "--clients", 2) as server:
        server.submit("a", [np.nan, 1])
        server.submit("b", [2, 4])
        assert server.model()["x"].tolist() == [1, 2]


def test_a_full_disk_loses_nothing():
    with Server(np.zeros(10**5, "f4"), "--clients", 1) as server:
        unlimited = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (10**5, -1))
        client = server.send("a", np.ones(10**5, "f4"))
        until(lambda: "File too large" in server.log())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, unlimited)
        assert "the server has a fault" in finish(client)
        assert set(server.model()["x"]) == {1}
