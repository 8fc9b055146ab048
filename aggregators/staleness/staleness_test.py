"""Staleness discounts through the command line."""

import numpy as np
import pytest

from tests.harness import aggregate, refused

STATE = ("--state", "state")
# In round 4 these are 0, 3 and 1 rounds behind.
STARTS = (*STATE, "--start-rounds", "4,1,3")
CLIENTS, WEIGHTS = [[8], [16], [-4]], np.array([1, 2, 3])


def reach_round_four(folder, spec):
    for _ in range(3):
        aggregate(folder, spec, CLIENTS, *STATE)


@pytest.mark.parametrize(("options", "exponent"), [("", 0.5), ("(exponent=2)", 2)])
def test_weights_are_discounted(tmp_path, options, exponent):
    spec = f"staleness{options} | mean"
    reach_round_four(tmp_path, spec)
    result = aggregate(tmp_path, spec, CLIENTS, *STARTS, weights=WEIGHTS)
    weights = WEIGHTS * np.array([1, 4, 2.0]) ** -exponent
    np.testing.assert_allclose(result.value["x"], np.average(CLIENTS, 0, weights), rtol=1e-6)
    np.testing.assert_allclose(result.report["total_weight"], weights.sum())
    assert (result.measured("stale_count"), result.measured("max_staleness")) == (2, 3)


@pytest.mark.parametrize(("reducer", "want"), [("mean", 10 / 3), ("median", 4)])
def test_updates_are_discounted(tmp_path, reducer, want):
    spec = f"staleness(exponent=1, normalize=false) | {reducer}"
    reach_round_four(tmp_path, spec)
    assert aggregate(tmp_path, spec, CLIENTS, *STARTS).value["x"] == np.float32(want)


def test_clients_too_far_behind_are_bad(tmp_path):
    spec = "staleness(exponent=0, max_rounds=2) | mean"
    reach_round_four(tmp_path, spec)
    assert "3 rounds behind" in refused(tmp_path, spec, CLIENTS, *STARTS)
    assert aggregate(tmp_path, spec, CLIENTS, *STARTS, "--bad-clients=skip").value["x"] == 2


def test_a_start_in_the_future_is_bad(tmp_path):
    assert "round 4" in refused(tmp_path, "staleness | mean", CLIENTS, *STARTS)


def test_stale_whole_models_are_refused(tmp_path):
    reach_round_four(tmp_path, "staleness | mean")
    assert "--deltas" in refused(tmp_path, "staleness | mean", CLIENTS, *STARTS, base=[1], status=2)


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ("staleness | median", "no weights"),
        ("staleness(exponent=-1) | mean", "exponent"),
        ("staleness(normalize=false) | drive | mean", "follow the codecs"),
        ("staleness | secure_sum(lower=-1, upper=1) | mean", "sum"),
        ('route(match="a", to="staleness | mean") | mean', "before route"),
    ],
)
def test_bad_specs(tmp_path, spec, named):
    assert named in refused(tmp_path, spec, [{"a": [1], "b": [2]}], *STATE, status=2)
