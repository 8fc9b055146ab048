"""aggrex.flower on Flower's deployment runtime, and beside Flower's own strategies."""

import pickle
import types

import aggrex
import numpy as np
import pytest
from aggrex.flower import LegacyStrategy, Strategy, encode_mod
from flwr.app import (
    Array,
    ArrayRecord,
    ConfigRecord,
    Context,
    Error,
    Message,
    MetricRecord,
    RecordDict,
)
from flwr.common import FitRes, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import SimpleClientManager
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg, FedMedian
from flwr.supercore.task_identity import TaskIdentity

from tests.peers import flower_app
from tests.peers.flower_runtime import run_app


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flower")
    logs = run_app(flower_app.__file__, folder, nodes=2, RESULTS=str(folder / "results"))
    assert (folder / "results").exists(), logs
    return pickle.loads((folder / "results").read_bytes())


def test_a_real_run_trains_to_fedavgs_result(runs):
    for ours, theirs in zip(runs["mean"]["arrays"], runs["fedavg"]["arrays"], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-7)
    first, second = runs["mean"]["metrics"]
    assert second["loss"] == pytest.approx(runs["fedavg"]["metrics"][1]["loss"], rel=1e-5)
    assert second["loss"] < first["loss"] / 2 and second["aggrex.accepted"] == 2


def test_a_real_run_with_drive_trains_on_thirty_times_fewer_bytes(runs):
    ratios = {name: runs["fedavg"]["uplink"] / runs[name]["uplink"] for name in ("drive", "legacy")}
    print("fewer bytes uplink:", ratios)
    assert min(ratios.values()) >= 30
    first, second = runs["drive"]["metrics"]
    assert second["loss"] < first["loss"] * 0.6
    assert second["aggrex.drive.avg_bitrate"] == pytest.approx(1, abs=0.02)


def test_a_real_legacy_run_decodes_the_clients(runs):
    updates = [flower_app.train(node, *flower_app.START.values()) for node in (0, 1)]
    exact = np.average([u[0][0] for u in updates], axis=0, weights=[u[1] for u in updates])
    assert np.sum((runs["legacy"]["arrays"][0] - exact) ** 2) < 0.6 * np.sum(exact**2)
    assert runs["legacy"]["metrics"]["aggrex.accepted"] == [(1, 2)]


@pytest.fixture(autouse=True)
def identity():
    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


def record(**arrays):
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def content(arrays, examples=1, **metrics):
    return RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": examples, **metrics})})


def orders(strategy, base, count):
    grid = types.SimpleNamespace(get_node_ids=lambda: range(10, 10 + count))
    sent = strategy.configure_train(1, base, ConfigRecord(), grid)
    return sorted(sent, key=lambda message: message.metadata.dst_node_id)


def one_round(strategy, base, answers):
    sent = orders(strategy, base, len(answers))
    replies = [Message(a, reply_to=order) for a, order in zip(answers, sent, strict=True)]
    return strategy.aggregate_train(1, replies)


@pytest.mark.parametrize(("spec", "theirs"), [("mean", FedAvg), ("median", FedMedian)])
@pytest.mark.parametrize("configured", [True, False])
def test_agrees_with_flowers_strategy(spec, theirs, configured):
    def replies(strategy):
        rng = np.random.default_rng(0)
        base, *models = [record(z=rng.random((3, 4)).T, a=rng.random(())) for _ in range(6)]
        return [
            Message(content(model, i + 1, loss=float(i)), reply_to=order)
            for i, (model, order) in enumerate(zip(models, orders(strategy, base, 5), strict=True))
        ]

    ours = Strategy(spec)
    arrays, metrics = ours.aggregate_train(1, replies(ours if configured else FedAvg()))
    expected, expected_metrics = theirs().aggregate_train(1, replies(FedAvg()))
    assert list(arrays) == list(expected)
    for name in expected:
        np.testing.assert_allclose(arrays[name].numpy(), expected[name].numpy(), strict=True)
    assert metrics["loss"] == pytest.approx(expected_metrics["loss"])


def test_bad_clients_are_left_out_and_reported():
    def w(*values):
        return record(w=np.float32(values))

    cut = w(1, 1)
    cut["w"].data = cut["w"].data[:-1]
    bad = [
        Error(1, "crashed"),
        content(w(np.nan, 1), loss=99.0),
        content(w(1)),
        content(record(v=np.float32([1, 1]))),
        content(cut),
        content(ArrayRecord({"w": Array("uint8", (3,), "aggrex.message", b"abc")})),
        content(w(1, 1), -1),
        content(w(1, 1), [1]),
        RecordDict({"arrays": w(1, 1)}),
        RecordDict({"m": MetricRecord({"num-examples": 1})}),
    ]
    good = [
        content(w(1, 1), 3, loss=1.0),
        content(w(5, 5), 1, loss=5.0),
        content(w(2, 2), loss=[1]),
    ]
    strategy = Strategy("clip(norm=100) | mean")
    arrays, metrics = one_round(strategy, w(0, 0), bad + good)
    assert list(arrays["w"].numpy()) == [2, 2]
    assert metrics["loss"] == 2 and metrics["aggrex.clip.clipped_count"] == 0
    assert (metrics["aggrex.accepted"], metrics["aggrex.rejected"]) == (3, len(bad))
    assert sorted(int(c["id"]) for c in strategy.result.rejected) == list(range(10, 10 + len(bad)))
    assert one_round(strategy, w(0, 0), bad) == (None, None)
    assert one_round(Strategy("krum(byzantine=1)"), w(0, 0), good) == (None, None)


def test_optimiser_state_resumes(tmp_path):
    def step(strategy, value):
        answers = [content(record(w=np.float32([value])))] * 2
        return one_round(strategy, record(w=np.float32([0])), answers)[0]["w"].numpy()[0]

    spec = "mean | sgd(momentum=0.5)"
    running = Strategy(spec)
    assert step(running, 4) == step(Strategy(spec, state=tmp_path / "state"), 4) == 4
    saved = pickle.loads(pickle.dumps(running.state))
    for resumed in (running, Strategy(spec, state=saved), Strategy(spec, state=tmp_path / "state")):
        assert step(resumed, 1) == 3


def test_the_mod_keeps_error_feedback_in_the_context():
    strategy = Strategy(
        "error_feedback | top_k(fraction=0.5) | mean", min_train_nodes=1, min_available_nodes=1
    )
    context = Context(1, 10, {}, RecordDict(), {})
    target = np.linspace(1, 2, 8192, dtype=np.float32)
    model = record(w=np.zeros_like(target))
    for step in (target, 0):

        def app(message, _, step=step):
            trained = record(w=message.content["arrays"]["w"].numpy() + step)
            return Message(content(trained), reply_to=message)

        (order,) = orders(strategy, model, 1)
        model, _ = strategy.aggregate_train(1, [encode_mod(order, context, app)])
        assert np.count_nonzero(model["w"].numpy()) == (4096 if step is target else 8192)
    np.testing.assert_allclose(model["w"].numpy(), target, rtol=1e-6)


def test_the_legacy_strategy_agrees_with_fedavg_and_skips_a_bad_client():
    rng = np.random.default_rng(0)
    models = [[rng.random(i + 1, np.float32) for i in range(12)] for _ in range(3)]
    results = [
        (None, FitRes(None, ndarrays_to_parameters(model), i + 1, {}))
        for i, model in enumerate([models[0][:-1], *models])
    ]
    ours, metrics = LegacyStrategy().aggregate_fit(1, results, [])
    theirs, _ = legacy.FedAvg().aggregate_fit(1, results[1:], [])
    for a, b in zip(parameters_to_ndarrays(ours), parameters_to_ndarrays(theirs), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-6, strict=True)
    assert metrics == {"aggrex.accepted": 3, "aggrex.rejected": 1}


def test_the_legacy_strategy_needs_buffers_for_a_codec():
    parameters = ndarrays_to_parameters([np.zeros(3)])
    with pytest.raises(aggrex.UsageError, match="buffers="):
        LegacyStrategy("drive | mean").configure_fit(1, parameters, SimpleClientManager())
