"""Rounds, state and files, against the command line and NumPy."""

import concurrent.futures
import json
import os
import pickle
import signal
import threading

import aggrex
import numpy as np
import pytest

from tests import harness

ADAPTIVE = "clip(adaptive={initial=1}) | drive | mean"


def models(count, size=40_000):
    rng = np.random.default_rng(count)
    return [
        {"w": rng.standard_normal(size, np.float32), "steps": np.array(i)} for i in range(count)
    ]


def bits(model):
    return {name: array.tobytes() for name, array in model.items()}


def test_clipped_mean_against_numpy():
    base, *clients = models(4)
    result = aggrex.aggregate(
        "clip(norm=5) | mean", clients, weights=np.array([6, 4, 1]), base=base
    )
    deltas = [c["w"].astype(float) - base["w"] for c in clients]
    clipped = [5 * d / np.linalg.norm(d) for d in deltas]
    expected = base["w"] + np.average(clipped, axis=0, weights=[6, 4, 1])
    np.testing.assert_allclose(result.value["w"], expected, rtol=2e-7, atol=1e-8)
    assert result.measurements["clip"]["clipped_count"] == 3
    assert result.accepted[2] == {"id": "2", "weight": 1}
    assert "3 clients" in str(result)


def test_state_moves_between_python_pickle_and_the_command_line(tmp_path):
    base, *clients = models(4)
    options = {"base": base, "seed": 7, "ids": "abc"}
    process = aggrex.Process(ADAPTIVE, like=base)
    first = process.next(process.initialize(), clients, **options)
    second = process.next(pickle.loads(pickle.dumps(first.state)), clients, **options)
    assert second.state.rounds == 2 and bits(second.value) != bits(first.value)

    path = tmp_path / "state"
    first.state.save(path)
    flags = ["--state", path, "--seed", 7, "--ids", "a,b,c"]
    outcome = harness.aggregate(tmp_path, ADAPTIVE, clients, *flags, base=base)
    assert outcome.bits() == bits(second.value)
    assert outcome.report == second.report
    assert bytes(aggrex.State.load(path)) == bytes(second.state)

    third = aggrex.aggregate(ADAPTIVE, clients, state=path, **options)
    assert bits(third.value) == bits(process.next(second.state, clients, **options).value)
    assert aggrex.State.load(path).rounds == 3


def test_a_failed_round_leaves_its_files_and_frees_them(tmp_path):
    base, *clients = models(3)
    files = {name: tmp_path / f"{name}.safetensors" for name in ("state", "output", "report")}
    result = aggrex.aggregate(ADAPTIVE, clients, base=base, seed=1, **files)
    assert result.value is None
    assert json.loads(files["report"].read_text()) == result.report
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    process = aggrex.Process(ADAPTIVE, like=base)
    expected = process.next(process.initialize(), clients, base=base, seed=1)
    assert bits(harness.load(files["output"])) == bits(expected.value)
    with pytest.raises(aggrex.InputError) as held:
        process.next(files["state"], [clients[0], {}], base=base, output=files["output"])
    with process.start(files["state"], base=base), pytest.raises(aggrex.Error, match="state"):
        process.start(files["state"], base=base)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    assert process.next(files["state"], clients, base=base).state.rounds == 2, held


def test_streaming_reuses_buffers_and_gives_the_same_bits():
    base, *clients = models(12)
    process = aggrex.Process(ADAPTIVE, like=base)
    state = process.initialize()
    expected = process.next(state, clients, range(1, 12), base=base, seed=3)

    live = {name: array.copy() for name, array in base.items()}
    round_ = process.start(state, base=live, seed=3)
    for i, client in reversed(list(enumerate(clients))):
        live["w"][:] = np.nan
        with pytest.raises(aggrex.InputError, match="'bad'.*'w'"):
            round_.add(live, weight=1, client="bad")
        for name in live:
            live[name][...] = client[name]
        round_.add(live, weight=i + 1, client=i)
    live.clear()
    assert bits(round_.finish().value) == bits(expected.value)
    for late in (round_.finish, lambda: round_.add(base, 1)):
        with pytest.raises(aggrex.UsageError, match="over"):
            late()


def test_threads_add_to_one_round():
    clients = models(64)
    round_ = aggrex.Process("mean", like=clients[0]).start(None)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(round_.add, clients, range(64)))
    result = round_.finish()
    assert len({client["id"] for client in result.accepted}) == 64
    assert bits(result.value) == bits(aggrex.aggregate("mean", clients, range(64)).value)


def test_a_forked_child_aggregates():
    clients = models(8, 400_000)
    options = {"executor": "threads(count=3)"}
    expected = bits(aggrex.aggregate("mean", clients, **options).value)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(bits(aggrex.aggregate("mean", clients, **options).value) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_ends_a_round_that_would_take_hours(tmp_path):
    # The timer's thread can only send the signal if the round has released the GIL.
    endless = np.broadcast_to(np.float32(1), 2**28)
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        aggrex.aggregate("mean", [endless] * 5000, state=tmp_path / "state")
    assert not list(tmp_path.iterdir())
    assert aggrex.aggregate("sum", [1.5, 2.0]).value == 3.5


def test_a_spec_file_is_read_each_time_and_weights_come_from_json(tmp_path):
    (tmp_path / "weights.json").write_text('{"b": 3, "a": 1}')
    for spec, expected in [("mean", 4.0), ("clip(norm=1) | mean", 1.0)]:
        (tmp_path / "spec").write_text(spec)
        options = {"weights": tmp_path / "weights.json", "ids": "ab", "deltas": True}
        assert aggrex.aggregate(f"@{tmp_path}/spec", [1.0, 5.0], **options).value == expected


def test_unnamed_tensors_need_buffers_before_a_codec():
    base = [np.ones(5000, np.float32), np.full(5000, 0.05, np.float32)]
    client = [base[0] * 2, np.linspace(0, 0.01, 5000, dtype=np.float32)]
    with pytest.raises(aggrex.UsageError, match=r"buffers=\[\]"):
        aggrex.aggregate("drive | mean", [client], base=base)
    value = aggrex.aggregate("drive | mean", [client], base=base, buffers=[1]).value
    np.testing.assert_allclose(value[1], client[1], atol=1e-8)


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("maen", {}, "mean"),
        ("clip(norm=1) | mean", {}, "deltas"),
        (ADAPTIVE, {"deltas": True}, "state"),
        ("mean", {"weights": [1]}, "1 weights for 2 clients"),
        ("mean", {"weights": {0: 1}}, "no weight for client '1'"),
        ("mean", {"ids": ["a"]}, "1 ids for 2 clients"),
        ("mean", {"bad_clients": "ignore"}, "'fail' or 'skip'"),
        ("mean", {"seed": -1}, "seed"),
        ("mean", {"executor": "thread"}, "threads"),
    ],
)
def test_wrong_usage(spec, options, message):
    with pytest.raises(aggrex.UsageError, match=message):
        aggrex.aggregate(spec, models(2), **options)


def test_one_model_is_not_a_cohort():
    with pytest.raises(aggrex.UsageError, match="list of models"):
        aggrex.aggregate("mean", models(1)[0])


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_large_clients_one_at_a_time_and_results_that_outlive_later_rounds(dtype):
    rng = np.random.default_rng(0)
    clients = rng.integers(-99, 99, (10, 1_100_003)).astype(dtype)
    bad = clients[0].copy()
    bad[-1] = np.nan
    process, results = aggrex.Process("sum", like=clients[0]), []
    for count in 10, 9, 2:
        round_ = process.start(None, bad_clients="skip")
        for client in bad, *clients[:count]:
            round_.add(client)
        results.append((count, round_.finish()))
    for count, result in results:
        assert [client["id"] for client in result.rejected] == ["0"]
        np.testing.assert_array_equal(result.value, clients[:count].sum(0, "f8"))


def test_forked_children_draw_seeds_of_their_own():
    def seed():
        return aggrex.aggregate("drive | mean", [np.ones(9, "f4")], deltas=True).report["seed"]

    seed()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, str(seed()).encode())
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    assert int(os.read(reader, 99)) != seed()
