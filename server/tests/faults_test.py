"""Servers that are killed, and clients that stall, vanish or miss their answer."""

import random
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from server.tests.servers import Proxy, Server, finish, until
from tests.harness import load, run, save

MASKED = "secure_sum(lower=-64, upper=64, dropouts=0.3) | mean"
MIDWAY = 100_000  # Bytes into the upload of one of these models.


def full(value):
    return np.full(100_000, value, "f4")


def test_fifty_kills_lose_nothing_and_repeat_nothing():
    """Client i adds one to row i, so the model counts what each has contributed."""
    done = threading.Event()

    def work(row):
        chance, receipts, killed, number = random.Random(row), [], 0, 1
        base, trained = f"base{row}.safetensors", f"trained{row}.safetensors"
        while not done.is_set():
            number = int(server.pull(base, "--round", number).stdout)
            counts = load(base)["x"].copy()
            counts[row] += 1
            arguments = str(row), save(trained, counts), "--base", base
            if chance.random() < 0.3:
                doomed = server.send(*arguments)
                time.sleep(chance.uniform(0.02, 0.12))
                doomed.kill()
                killed += doomed.wait() == -9
            _, answer = server.send(*arguments).communicate(timeout=60)
            if counted := re.search(r"counts in round (\d+)", answer):
                receipts.append(int(counted[1]))
            else:
                assert "is over without it" in answer
            while not done.is_set() and not Path(f"run/reports/{number}.json").exists():
                time.sleep(0.01)
        return receipts, killed

    first = np.zeros((4, 50_000), "f4")
    with Server(first, "--spec", "sum", "--clients", 3) as server, ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(work, row) for row in range(4)]
        try:
            chance = random.Random(0)
            for _ in range(50):
                time.sleep(chance.uniform(0, 0.4))
                server.kill()
                server.start(wait=False)
        finally:
            done.set()
        receipts, killed = zip(*(worker.result() for worker in workers), strict=True)
        # What is in the open round counts once others fill it.
        number = int(server.pull("last.safetensors").stdout)
        for extra in range(3 - server.status()["contributions"]):
            server.submit(f"extra{extra}", "last.safetensors")

        counts = server.model()["x"]
        for row, rounds in enumerate(receipts):
            assert set(counts[row]) == {len(rounds)}
            assert rounds == [n for n in range(1, number + 1) if str(row) in server.weights(n)]
        assert number > 1
        print(
            number, "rounds;", sum(map(len, receipts)), "receipts;", sum(killed), "clients killed"
        )


@pytest.mark.parametrize("clients", [1, 2])
def test_a_retry_after_a_lost_answer_counts_once(clients):
    with Server(full(0), "--spec", "sum", "--clients", clients) as server:
        proxy = Proxy(server, MIDWAY, mute=True)
        client = server.send("a", full(1), via=proxy)
        until(lambda: server.status()["contributions"] or server.status()["round"] == 2)
        server.kill()
        server.start()
        proxy.mend()
        assert "already counts in round 1" in finish(client)
        if clients == 2:
            server.submit("b", full(0))
        assert set(server.model()["x"]) == {1}
        assert server.status()["contributions"] == 0


def test_a_client_killed_mid_upload_leaves_no_trace():
    with Server(full(0), "--clients", 2) as server:
        # The first piece must pass whole, though the proxy may hold back 64 KiB before its mark.
        proxy = Proxy(server, 2**18 + 2**16 + 20_000)
        victim = server.send("a", full(9), via=proxy)
        until(lambda: any(path.stat().st_size for path in Path("run/uploads").iterdir()))
        server.submit("b", full(1))
        victim.kill()
        until(lambda: server.status()["uploads"] == 0)
        assert len(list(Path("run/uploads").iterdir())) == 1
        server.submit("a", full(3))
        assert set(server.model()["x"]) == {2}


@pytest.mark.parametrize("limit", ["--stall", "--max-time"])
def test_a_stalled_client_gives_way(limit):
    with Server(full(0), "--clients", 1, "--max-transfers", 1, limit, 1) as server:
        proxy = Proxy(server, MIDWAY)
        slow = server.send("slow", full(9), "--retry", 0, via=proxy)
        assert proxy.tripped.wait(60)
        server.submit("quick", full(1))
        assert re.search("Dropped a slow client.*Round 1", server.log(), re.DOTALL)
        assert server.weights(1) == {"quick": 1}
        finish(slow, 1)


@pytest.mark.parametrize("spec", ["staleness | mean", "staleness | discretize(step=1) | mean"])
def test_an_asynchronous_upload_outlives_its_round(spec):
    with Server(full(0), "--async", "--spec", spec, "--clients", 1) as server:
        big = np.arange(100_000, dtype="f4")
        proxy = Proxy(server, MIDWAY)
        slow = server.send("slow", big, "--base", "first.safetensors", via=proxy)
        assert proxy.tripped.wait(60)
        server.submit("quick", full(1), "--base", "first.safetensors")
        proxy.release()
        assert ("Trying again" in finish(slow)) == ("discretize" in spec)
        np.testing.assert_array_equal(server.model()["x"], big + 1)


def test_sigterm_keeps_what_was_acknowledged_under_the_old_settings():
    with Server([0], "--spec", "clip(norm=2) | mean", "--clients", 2) as server:
        server.submit("a", [8])
        waiting = server.spawn("pull", *server.at(), "--round", 2, "-o", "two.safetensors")
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        assert "gave up" in server.submit("b", [4], "--retry", 0.2, status=1)
        server.options[1] = "clip(norm=100) | mean"
        server.start()
        server.submit("b", [4])
        finish(waiting)
        assert load("two.safetensors")["x"] == [2]
        assert server.status()["spec"] == "clip(norm=100) | mean"


def test_a_round_that_fails_keeps_its_contributions():
    with Server([0], "--spec", "krum(byzantine=0)", "--clients", 2) as server:
        server.submit("a", [1])
        server.send("b", [2], "--retry", 0)
        assert server.process.wait(60) != 0
        assert "round 1: krum" in server.log()
        server.options[3] = 3
        server.start()
        server.submit("c", [9])
        assert server.weights(1).keys() == {"a", "b", "c"}


def start_masked(server, healthy, stalled):
    """Returns when the `stalled` clients hang in the upload of their masked vectors."""
    proxies = {i: Proxy(server, MIDWAY) for i in stalled}
    clients = {i: server.send(str(i), full(i), via=proxies.get(i)) for i in [*healthy, *stalled]}
    assert all(proxy.tripped.wait(60) for proxy in proxies.values())
    return clients, proxies


def test_a_masked_round_survives_three_dropouts_of_ten():
    with Server(full(0), "--spec", MASKED, "--clients", 10) as server:
        clients, _ = start_masked(server, range(7), [7, 8, 9])
        assert server.status()["phase"] == "masking"
        for i in 7, 8, 9:
            clients.pop(i).kill()
        for client in clients.values():
            assert "Trying again" not in finish(client)
        files = [save(f"{i}.safetensors", full(i)) for i in clients]
        options = "--spec", MASKED, "--base", "first.safetensors", "-o", "want.safetensors"
        run("aggregate", *options, *files)
        assert server.model()["x"].tobytes() == load("want.safetensors")["x"].tobytes()
        assert {client["id"] for client in server.report(1)["rejected"]} == {"7", "8", "9"}


@pytest.mark.parametrize("fault", ["kill", "dropouts"])
def test_a_masked_round_that_is_lost_starts_over(fault):
    with Server(full(0), "--spec", MASKED, "--clients", 4) as server:
        clients, proxies = start_masked(server, [1, 2], [3, 6])
        if fault == "kill":
            server.kill()
            server.start()
        for proxy in proxies.values():
            proxy.mend()
        for client in clients.values():
            assert re.search("Trying again.*counts in round 1", finish(client), re.DOTALL)
        assert ("starts over with fresh keys" in server.log()) == (fault == "dropouts")
        np.testing.assert_allclose(server.model()["x"], 3, atol=1e-6)
        assert "already counts" in server.submit("1", full(1), "--round", 1)
