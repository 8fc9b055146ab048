"""Masked rounds, against the same pipelines in one process."""

import aggrex
import numpy as np
import pytest
from aggrex.secure import MaskedClient, MaskedRound

MEAN = "secure_sum(lower=-8, upper=8, dropouts=0.3) | mean"


def run(spec, models, weights=None, leaves=None, state=None, base=None, **options):
    """Client i leaves before exchange leaves[i]. Each is saved and restored between exchanges."""
    process = aggrex.Process(spec, like=models[0])
    saved = [b""] * len(models)
    state = process.initialize() if state is None else state
    ids = range(len(models))
    with MaskedRound(process, state, ids, base=base, deltas=base is None, **options) as server:
        for exchange in range(4):
            assert not server.done and server.wants_inputs == (exchange == 2)
            for i in map(int, server.awaited):
                if (leaves or {}).get(i) != exchange:
                    client = MaskedClient(saved=saved[i])
                    weight = weights and weights[i]
                    server.receive(
                        i, client.respond(server.request(i), models[i], weight=weight, base=base)
                    )
                    saved[i] = client.save()
            server.advance()
        return server.finish()


def vectors(*values):
    return [np.array([value], np.float32) for value in values]


def model(seed):
    rng = np.random.default_rng(seed)
    return {
        "w": rng.normal(size=(3, 9000)).astype(np.float32) * 3,
        "half": rng.normal(size=7).astype(np.float16),
        "bn.running_var": rng.uniform(size=5),
        "steps": rng.integers(-(2**58), 2**58, 2),
        "empty": np.zeros(0, np.float32),
    }


@pytest.mark.parametrize(
    "spec",
    [
        MEAN,
        "secure_sum(upper=1, precision=12, dropouts=0.3) | sum",
        f"zero(norm=30) | clip(norm=700) | {MEAN} | adam(learning_rate=0.1)",
        f"rotate | {MEAN}",
        f'route(match="half", to="secure_sum(upper=1, dropouts=0.3) | mean") | {MEAN}',
        "secure(dropouts=0.3)",
    ],
)
def test_a_masked_round_gives_the_bits_of_a_plain_one(spec):
    base, *models = map(model, range(13))
    weights = None if spec.endswith("sum") else [0.5 + 100 * i for i in range(12)]
    masked = run(spec, models, weights, {0: 0, 1: 1, 2: 2, 3: 3}, base=base, seed=1)
    process = aggrex.Process(spec, like=base)
    plain = process.next(
        process.initialize(),
        models[3:],
        weights and weights[3:],
        ids=range(3, 12),
        base=base,
        seed=1,
    )
    for name in base:
        assert masked.value[name].tobytes() == plain.value[name].tobytes(), name
    assert bytes(masked.state) == bytes(plain.state)
    assert masked.report["total_weight"] == plain.report["total_weight"]
    assert masked.accepted == [{"id": str(i), "weight": None} for i in range(3, 12)]
    assert [client["id"] for client in masked.rejected] == ["0", "1", "2"]
    for stage, measured in plain.measurements.items():
        expected = measured | ({"masked": 1} if "masked" in measured else {})
        assert masked.measurements[stage] == ({} if stage == "rotate" else expected)
    assert "hides nothing" not in str(masked)


@pytest.mark.parametrize("form", ["bitwidth=7", "modulus=16", "modulus=7", "lower=-3, upper=50"])
def test_integer_forms(form):
    clients = list(np.random.default_rng(0).integers(0, 128, (4, 20000)))
    spec = f"secure_sum({form}) | sum"
    assert (run(spec, clients).value == aggrex.aggregate(spec, clients, deltas=True).value).all()


def test_clients_that_arrive_one_at_a_time_are_counted_and_checked():
    round_ = aggrex.Process(MEAN, like=vectors(0)[0]).start(None, deltas=True)
    for update in vectors(*[9] * 40, *[0] * 40):
        round_.add(update)
    result = round_.finish()
    assert result.value == [4]
    assert result.measurements["secure_sum"]["secure_upper_clipped_count"] == 40

    round_ = aggrex.Process("secure_sum(bitwidth=2) | sum", like=np.array([0])).start(None)
    with pytest.raises(aggrex.InputError, match="outside"):
        round_.add(np.array([4]))
    round_.add(np.array([3]))
    assert round_.finish().value == [3]


def test_one_dropout_is_survived_and_three_are_not():
    spec, clients = "secure_sum(lower=-8, upper=8, threshold=3) | mean", vectors(1, 2, 3, 4, 5)
    assert run(spec, clients, leaves={4: 2}).value == [2.5]
    with pytest.raises(aggrex.RoundError, match="too many clients dropped out"):
        run(spec, clients, leaves={2: 2, 3: 2, 4: 2})


def until_inputs(spec, like, count=4):
    server = MaskedRound(aggrex.Process(spec, like=like), None, range(count), deltas=True)
    clients = [MaskedClient() for _ in range(count)]
    while not server.wants_inputs:
        for i, client in enumerate(clients):
            server.receive(i, client.respond(server.request(i)))
        server.advance()
    return server, clients


def test_a_vector_is_packed_to_the_width_of_the_sum_and_shows_nothing():
    zeros = np.zeros(100_000, np.float32)
    server, clients = until_inputs("secure_sum(upper=1, precision=16) | sum", zeros, count=5)
    reply = np.frombuffer(clients[0].respond(server.request(0), zeros), np.uint8)
    assert 0 < reply.size - 19 * zeros.size / 8 < 300
    counts = np.bincount(reply, minlength=256)
    assert ((counts - counts.mean()) ** 2 / counts.mean()).sum() < 450


@pytest.mark.parametrize(
    "value, weight, cause",
    [
        ([np.nan], 1, "NaN"),
        ([1, 2], 1, "shape|float32"),
        ([1], 2e6, "max_weight"),
        ([1], -1, "weight"),
    ],
)
def test_a_bad_client_sends_nothing_and_costs_only_itself(value, weight, cause):
    server, clients = until_inputs(MEAN, *vectors(0))
    with pytest.raises(aggrex.InputError, match=cause):
        clients[0].respond(server.request(0), np.array(value, np.float32), weight=weight)
    with pytest.raises(aggrex.InputError, match="'0'"):
        server.receive(0, b"rubbish")
    while not server.done:
        for i in (1, 2, 3):
            server.receive(i, clients[i].respond(server.request(i), *vectors(i)))
        server.advance()
    result = server.finish()
    assert result.value == [2] and "cut short" in result.rejected[0]["reason"]


def test_a_client_holds_the_server_to_its_demands():
    server = MaskedRound(aggrex.Process(MEAN, like=vectors(0)[0]), None, range(10), deltas=True)
    request = server.request(0)
    assert MaskedClient(min_clients=7, spec=MEAN.replace(" ", "")).respond(request)
    with pytest.raises(aggrex.RoundError, match="at least 8 clients"):
        MaskedClient(min_clients=8).respond(request)
    with pytest.raises(aggrex.RoundError, match="demands"):
        MaskedClient(spec="secure").respond(request)

    plain = aggrex.Process("mean", like=vectors(0)[0]).prepare(None).announcement
    with pytest.raises(aggrex.UsageError, match="nothing would be masked"):
        MaskedClient().respond(len(plain).to_bytes(8, "little") + plain)


@pytest.mark.parametrize(
    "spec, count, error, cause",
    [
        ("mean", 3, aggrex.UsageError, "nothing would be masked"),
        (f'route(match="half", to="mean") | {MEAN}', 3, aggrex.UsageError, "without a mask"),
        (
            f'route(match="half", to="secure_sum(upper=1) | mean") | {MEAN}',
            3,
            aggrex.UsageError,
            "agree",
        ),
        (MEAN, 2, aggrex.RoundError, "would expose"),
        (MEAN, 5000, aggrex.RoundError, "lower max_weight"),
    ],
)
def test_rounds_that_could_not_hide_or_could_wrap_do_not_start(spec, count, error, cause):
    with pytest.raises(error, match=cause):
        MaskedRound(aggrex.Process(spec, like=model(0)), None, range(count), deltas=True)


def test_distributed_noise_is_in_the_sum_and_nothing_else_comes_out(tmp_path):
    spec = (
        "clip(norm=1000) | distributed_dp(clip=300, noise_multiplier=0.01, clients_per_round=10, "
        "delta=1e-5, max_epsilon=15000)"
    )
    clients, ledger = [np.ones(40000, np.float32)] * 10, tmp_path / "ledger"
    result = run(spec, clients, leaves={0: 2}, state=ledger)
    assert result.value.mean() == pytest.approx(0.9, abs=0.01)
    assert result.value.std() == pytest.approx(0.3 * np.sqrt(9 / 8), rel=0.03)
    assert result.diagnostics == {} and not result.measurements.get("clip")
    with pytest.raises(aggrex.RoundError, match="budget is spent"):
        run(spec, clients, state=ledger)
    with pytest.raises(aggrex.UsageError, match="ledger on disk"):
        run(spec, clients)
