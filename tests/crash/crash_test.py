"""Kills, failing disks and rival runs. Each round adds one to the model and to the state's count of
rounds, so the two belong to one round exactly if they are equal."""

import itertools
import json
import os
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

from tests.harness import AGGREX, load, run, save

FAULTS = os.path.abspath(os.environ["FAULTS"])
CHANGES = "pwrite fsync rename unlink"
SIZE = 20_000


class Server:
    """A model that is its own base, as one file or as a folder of two shards, after one round."""

    def __init__(self, root, model="model.safetensors"):
        self.root = root
        self.sharded = not model.endswith(".safetensors")
        (root / "private").mkdir(parents=True)
        zeros = {name: np.zeros(SIZE, np.float32) for name in "ab"}
        if self.sharded:
            shards = {name: f"model-0000{i}-of-00002.safetensors" for i, name in enumerate("ab", 1)}
            (root / model).mkdir()
            (root / model / "model.safetensors.index.json").write_text(
                json.dumps({"weight_map": shards})
            )
            for name, shard in shards.items():
                save(root / model / shard, {name: zeros[name]})
            self.files = [f"{model}/{shard}" for shard in shards.values()]
        else:
            save(root / model, zeros)
            self.files = [model]
        save(root / "delta.safetensors", {name: value + 1 for name, value in zeros.items()})
        self.args = ["aggregate", "--deltas", "--base", model, "-o", model, "delta.safetensors"]
        self.args += ["--state", "private/state", "--report", "report.json"]
        self.next_round()

    def start(self, calls="", at=0, action=""):
        fault = {"FAULT_CALLS": calls, "FAULT_AT": str(at), "FAULT_ACTION": action}
        env = os.environ | fault | {"LD_PRELOAD": FAULTS}
        return subprocess.Popen(
            [AGGREX, *self.args], cwd=self.root, env=env, stderr=subprocess.PIPE, text=True
        )

    def paused(self, calls="pwrite", at=1):
        process = self.start(calls, at, "stop")
        assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
        return process

    def values(self):
        """What each file of the model holds; each must be whole."""
        found = [np.unique(np.concatenate(list(load(self.root / f).values()))) for f in self.files]
        return {value.item() for value in found}

    def snapshot(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def next_round(self):
        run(*self.args, cwd=self.root)
        number = json.loads((self.root / "report.json").read_text())["round"]
        assert self.values() == {number}
        assert not list(self.root.rglob(".*"))
        return number


def resume(process):
    process.send_signal(signal.SIGCONT)
    return process.communicate()[1], process.returncode


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.mark.parametrize("model", ["model.safetensors", "sharded"])
@pytest.mark.parametrize("action", ["kill", "fail"])
def test_a_fault_at_each_write_sync_and_rename(tmp_path, model, action):
    server, rounds, outcomes = Server(tmp_path, model), 1, []
    for at in itertools.count(1):
        before = server.snapshot()
        process = server.start(CHANGES, at, action)
        message = process.communicate()[1]
        if process.returncode == 0:
            break
        assert server.values() <= {rounds, rounds + 1}
        state = server.root / "private/state"
        counted = state.read_bytes() != before[state]
        if not counted:  # No output of a round is seen before the state counts it.
            assert all(path.read_bytes() == content for path, content in before.items())
        if action == "fail":
            assert process.returncode == 1
            assert "No space left on device" in message or "Input/output error" in message
            assert ("already the new file" in message) == counted
            assert counted or server.snapshot() == before
        rounds += counted + 1
        assert server.next_round() == rounds
        outcomes.append(counted)
    assert outcomes.count(False) > 10 and outcomes.count(True) > 5


def test_200_kills_at_random_instants(server):
    rng, rounds, kills = random.Random(4), 1, 0
    started = time.monotonic()
    server.start().communicate()
    duration = time.monotonic() - started
    rounds = server.next_round()
    while kills < 200:
        process = server.start()
        time.sleep(rng.uniform(0, duration))
        process.kill()
        process.communicate()
        kills += process.returncode == -signal.SIGKILL
        assert server.values() <= {rounds, rounds + 1}
        previous, rounds = rounds, server.next_round()
        assert rounds - previous in (1, 2)


def test_a_kill_at_each_step_of_recovery(server):
    for at in range(1, 9):
        rounds = server.next_round()
        server.start("rename", 2, "kill").communicate()
        server.start(CHANGES, at, "kill").communicate()
        assert server.next_round() == rounds + 2


def test_recovery_after_the_tree_is_moved_and_from_the_model_alone(tmp_path):
    Server(tmp_path / "old").start("rename", 2, "kill").communicate()
    moved = Path(shutil.copytree(tmp_path / "old", tmp_path / "new"))
    args = ["--deltas", "--base", "model.safetensors", "-o", "o.safetensors", "delta.safetensors"]
    assert "interrupted" in run("aggregate", *args, cwd=moved).stderr
    assert load(moved / "model.safetensors")["a"][0] == 2
    assert load(moved / "o.safetensors")["a"][0] == 3
    assert load(tmp_path / "old/model.safetensors")["a"][0] == 1


def test_a_planted_note_has_no_power_over_other_files(server):
    folder = server.root / "client"
    folder.mkdir()
    save(folder / "model.safetensors", [1])
    (folder / ".x.aggrex-commit").write_bytes(b"aggrex commit 1\0t\0+x\0-../model.safetensors\0\0")
    (server.root / ".model.safetensors.aggrex-new").touch()
    run("aggregate", "-o", "o.safetensors", "client", cwd=server.root)
    assert server.values() == {1}


@pytest.mark.parametrize("moment", [("pwrite", 1), ("rename", 1), ("rename", 2), ("unlink", 1)])
def test_two_runs_on_one_state(server, moment):
    first = server.paused(*moment)
    rival = ["-o", "other.safetensors", "--state", "private/../private/state", "delta.safetensors"]
    assert "another run" in run("aggregate", *rival, status=1, cwd=server.root).stderr
    assert resume(first)[1] == 0
    assert server.next_round() == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c(server, number):
    before = server.snapshot()
    process = server.paused()
    process.send_signal(number)
    message, status = resume(process)
    assert status == 1 and "interrupted" in message
    assert server.snapshot() == before


@pytest.mark.parametrize("change", ["shrink", "rewrite", "replace", "remove"])
def test_an_input_that_changes_mid_run(server, change):
    server.args += ["--bad-clients", "skip"]
    delta, before = server.root / "delta.safetensors", server.snapshot()
    content = before.pop(delta)
    process = server.paused()
    if change == "shrink":
        os.truncate(delta, len(content) // 2)
    elif change == "rewrite":
        delta.write_bytes(content[:-4] + bytes(4))
    else:
        delta.unlink()
        if change == "replace":
            delta.write_bytes(content)
    message, status = resume(process)
    assert status == 1 and "'delta.safetensors' changed while" in message
    delta.unlink(missing_ok=True)
    assert server.snapshot() == before


def test_a_read_error_is_no_reason_to_skip_a_client(server):
    shutil.copy(server.root / "delta.safetensors", server.root / "second.safetensors")
    server.args += ["second.safetensors", "--bad-clients", "skip", "--executor", "sequential"]
    before, failures = server.snapshot(), 0
    for at in itertools.count(1):
        process = server.start("pread", at, "fail")
        message = process.communicate()[1]
        if "Input/output error" in message:
            assert process.returncode == 1 and server.snapshot() == before
            failures += 1
        elif failures:
            break
        else:  # The loader's reads of the plugins come first.
            before = server.snapshot()
    assert failures > 10
    assert len(json.loads((server.root / "report.json").read_text())["accepted"]) == 2


def test_a_limit_on_file_size(server):
    before = server.snapshot()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE, SIZE))

    assert "File too large" in run(*server.args, status=1, cwd=server.root, preexec_fn=limit).stderr
    assert server.snapshot() == before
