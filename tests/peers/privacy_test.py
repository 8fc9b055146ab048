"""Epsilon against dp-accounting, and a masked round on Flower's own runtime."""

import itertools
import json
from pathlib import Path

import aggrex
import dp_accounting
import numpy as np
import pytest
from dp_accounting.pld import privacy_loss_distribution

from tests.peers.flower_runtime import run_app


def measured(multiplier, rate, rounds, delta):
    clients = [np.zeros(1, np.float32)]
    process = aggrex.Process(
        f"dp_mean(clip=1, noise_multiplier={multiplier}, clients_per_round={rate * 1e6}, "
        f"population=1000000, delta={delta})",
        like=clients[0],
        executor="sequential",
    )
    state = process.initialize()
    for _ in range(rounds):
        result = process.next(state, clients, deltas=True)
        state = result.state
    return result.measurements["dp_mean"]


@pytest.mark.parametrize(
    "multiplier, rate, rounds, delta",
    list(itertools.product([0.5, 1.1, 8], [0.001, 0.05, 0.5], [1, 200], [1e-5, 1e-9])),
)
def test_epsilon_lies_between_the_peer_s_bounds(multiplier, rate, rounds, delta):
    ours = measured(multiplier, rate, rounds, delta)
    for name, q in [("epsilon", 1), ("epsilon_if_sampled", rate)]:
        gaussian = dp_accounting.GaussianDpEvent(multiplier)
        accountant = dp_accounting.rdp.RdpAccountant()
        accountant.compose(dp_accounting.PoissonSampledDpEvent(q, gaussian), rounds)
        upper = accountant.get_epsilon(delta)
        optimistic = privacy_loss_distribution.from_gaussian_mechanism(
            multiplier,
            sampling_prob=q,
            pessimistic_estimate=False,
            use_connect_dots=False,
            value_discretization_interval=max(upper / rounds / 20, 1e-5)
            if rounds > 1
            else upper / 200,
        )
        lower = optimistic.self_compose(rounds).get_epsilon_for_delta(delta)
        assert lower <= ours[name] <= 1.01 * upper


def test_a_masked_flower_round_survives_a_dropout(tmp_path):
    out = tmp_path / "result.json"
    logs = run_app(Path(__file__).with_name("masked_flower_app.py"), tmp_path, 4, RESULT=str(out))
    assert out.exists(), logs
    result = json.loads(out.read_text())
    # Node i moves the model by i + 1 with weight 10 (i + 1); node 3 dies after sharing its keys.
    assert result["w"] == pytest.approx([100 + 14 / 6] * 3)
    assert result["steps"] == round(5 + 140 / 6)
    assert result["metrics"]["aggrex.secure_sum.masked"] == 1
    assert [client["weight"] for client in result["report"]["accepted"]] == [None] * 3
    assert len(result["report"]["rejected"]) == 1
    assert result["records"] == ["aggrex.masking"]
