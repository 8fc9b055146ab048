"""clip, zero and the robust preset against NumPy in float64."""

import math

import numpy as np
import pytest

from tests.harness import aggregate, refused


def flat(model):
    return np.concatenate([model[name].astype(np.float64).ravel() for name in sorted(model)])


def random_clients(count):
    rng = np.random.default_rng(0)
    sizes = {"a": 40000, "b": 7, "bn.running_var": 5}
    return [
        {k: np.float32(rng.normal(size=n) * 0.002 * (i + 1)) for k, n in sizes.items()}
        for i in range(count)
    ]


def test_clip_acts_on_the_unweighted_difference_from_the_base(tmp_path):
    base, *clients = random_clients(10)
    weights = np.arange(1, 10) * 100
    differences = np.array([flat(c) - flat(base) for c in clients])
    norms = np.linalg.norm(differences, axis=1)
    expected = flat(base) + (weights * np.minimum(1, 2 / norms)) @ differences / weights.sum()
    got = aggregate(tmp_path, "clip(norm=2) | mean", clients, weights=weights, base=base)
    np.testing.assert_allclose(flat(got.value), expected, atol=2e-9, rtol=0)
    assert 0 < got.measured("clipped_count") == (norms > 2).sum() < 9


@pytest.mark.parametrize("order", [1, 2, np.inf])
def test_a_zeroed_client_keeps_its_weight(tmp_path, order):
    clients = random_clients(4)
    norms = [np.linalg.norm(flat(c), order) for c in clients]
    got = aggregate(
        tmp_path, f"zero(norm={(norms[1] + norms[2]) / 2}, order={order}) | mean", clients
    )
    np.testing.assert_array_equal(
        flat(got.value), np.float32((flat(clients[0]) + flat(clients[1])) / 4)
    )
    assert got.measured("zeroed_count") == 2


@pytest.mark.parametrize(
    "dtype, size",
    [(np.float32, 5e37), (np.float32, 1e-30), (np.float64, 1e300), (np.float64, 1e-200)],
)
def test_norms_neither_overflow_nor_vanish(tmp_path, dtype, size):
    bound = min(1, size)
    got = aggregate(tmp_path, f"clip(norm={bound}) | sum", [np.array([3 * size, 4 * size], dtype)])
    np.testing.assert_allclose(got.value["x"], [0.6 * bound, 0.8 * bound], rtol=2e-7)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_only_zero_absorbs_a_client_that_is_not_finite(tmp_path, poison):
    clients = [[1, 1], [2, 2], [poison, 9]]
    got = aggregate(tmp_path, "zero(norm=100) | clip(norm=50) | mean", clients)
    assert (got.value["x"].tolist(), got.measured("zeroed_count"), got.report["rejected"]) == (
        [1, 1],
        1,
        [],
    )
    assert "'c2.safetensors': tensor 'x'" in refused(tmp_path, "clip(norm=50) | mean", clients)


def test_a_frozen_tensor_survives_clipping_bit_for_bit(tmp_path):
    frozen = np.float32([-0.0, 0.0, 1e-40, 0.1])
    clients = [{"frozen": frozen, "x": [i * 10]} for i in range(3)]
    got = aggregate(tmp_path, "clip(norm=1) | mean", clients, base={"frozen": frozen, "x": [0]})
    assert got.bits()["frozen"] == frozen.tobytes()


def test_the_robust_preset_follows_both_quantiles_across_rounds(tmp_path):
    values = np.array([0.5, 2, 3, 30])
    zero_estimate, clip_estimate = 10, 1
    for number in (1, 2, 3):
        got = aggregate(tmp_path, "robust", [[v] for v in values], "--state", "state")
        kept = np.where(values > 2 * zero_estimate + 1, 0, values)
        assert got.report["round"] == number
        assert got.measured("zeroing_norm") == pytest.approx(2 * zero_estimate + 1)
        assert got.value["x"].item() == pytest.approx(np.minimum(kept, clip_estimate).mean())
        zero_estimate *= 10 ** -((values <= zero_estimate).mean() - 0.98)
        clip_estimate *= math.exp(-0.2 * ((kept <= clip_estimate).mean() - 0.8))


@pytest.mark.parametrize(
    "stage, cause",
    [
        ("clip", "either norm= or adaptive"),
        ("clip(norm=1, adaptive={})", "either norm= or adaptive"),
        ("clip(norm=-1)", "must be positive"),
        ("clip(adaptive={target_quantile=2})", "from 0 to 1"),
        ("clip(adaptive={initial=0})", "must be positive"),
        ("clip(adaptive={})", "--state"),
        ("zero(norm=1, order=3)", "1, 2 or inf"),
    ],
)
def test_bad_settings(tmp_path, stage, cause):
    assert cause in refused(tmp_path, f"{stage} | mean", [[1]], status=2)
