"""What every codec and every chain of codecs must do, in one process."""

import os

import numpy as np
import pytest

from tests.codecs.rounds import CODECS, model
from tests.harness import aggregate, refused

X = np.random.default_rng(0).standard_t(4, size=21_000).astype(np.float32)


def test_identity_gives_the_weighted_mean(tmp_path):
    v = np.float32([3, -6, 1.5])
    out = aggregate(tmp_path, "identity | mean", [v, 2 * v], weights=[1, 2])
    np.testing.assert_array_equal(out.value["x"], 5 * v / 3)


@pytest.mark.parametrize(
    ("spec", "per_block"),
    [
        ("counting | mean", 1),
        ("rotate | counting | quantize(bits=16) | sum", 1),
        # Nothing commutes from behind a selection, or through a stage that is not linear.
        ("top_k(fraction=1) | counting | mean", 5),
        ("counting | zero(norm=1e9) | mean", 10),
    ],
)
def test_a_commuting_stage_is_decoded_once(tmp_path, monkeypatch, spec, per_block):
    monkeypatch.setenv("AGGREX_PLUGIN_PATH", os.path.abspath("tests/codecs"))
    out = aggregate(tmp_path, spec, [X] * 5)
    assert out.measured("finishes") == 2 * per_block
    np.testing.assert_allclose(out.value["x"], X * (5 if "sum" in spec else 1), atol=2e-3)


@pytest.mark.parametrize("codecs", CODECS)
def test_reported_distortion_is_the_real_one(tmp_path, codecs):
    out = aggregate(tmp_path, f"{codecs} | mean", [X])
    error = np.mean((out.value["x"].astype(np.float64) - X) ** 2)
    assert out.measured("avg_distortion") == pytest.approx(error, rel=1e-3, abs=1e-12)


@pytest.mark.parametrize(
    "codecs",
    [
        "drive",
        "eden(bits=0.5)",
        "eden(bits=2)",
        "quantize(bits=1)",
        "rotate | quantize(bits=2)",
        "discretize(step=4, stochastic=true)",
        "entropy(step=100)",
    ],
)
def test_unbiased_errors_average_out(tmp_path, codecs):
    # Any bias would stay in the mean while the rest of the error falls 300-fold.
    x = X[:4096]
    out = aggregate(tmp_path, f"{codecs} | mean", [x] * 300, "--seed", 1)
    error = np.mean((out.value["x"] - x) ** 2)
    assert 300 * error == pytest.approx(out.measured("avg_distortion"), rel=0.1)


@pytest.mark.parametrize("size", [1, 3, 255, 256, 700, 4097, 16_385])
def test_rotation_is_undone_at_any_size(tmp_path, size):
    out = aggregate(tmp_path, "rotate | sum", [X[:size], X[-size:]])
    np.testing.assert_allclose(out.value["x"], X[:size] + X[-size:], atol=1e-5)


def test_rotation_spreads_an_outlier(tmp_path):
    x = np.float32([1000, *X[:4095]])
    plain, rotated = (
        aggregate(tmp_path, f"{codecs}quantize(bits=4) | mean", [x]).measured("avg_distortion")
        for codecs in ("", "rotate | ")
    )
    assert rotated < plain / 5


@pytest.mark.parametrize("codecs", CODECS)
def test_only_parameters_are_coded(tmp_path, codecs):
    base, client = model(1, 10), model(2, 10)
    client["weight"] = base["weight"]
    out = aggregate(tmp_path, f"{codecs} | mean", [client], base=base)
    for name in "bn.count", "bn.running_var", "mask":
        np.testing.assert_array_equal(out.value[name], client[name])
    # The infinity shares a block with it, but nothing that differs does.
    np.testing.assert_array_equal(out.value["weight"], base["weight"])


@pytest.mark.parametrize("codecs", CODECS)
@pytest.mark.parametrize("size", [2, 5000])
def test_a_nan_is_refused_by_name(tmp_path, codecs, size):
    good = {"a": X[:size], "b": np.float32([1, 2]), "c": X[:size]}
    message = refused(tmp_path, f"{codecs} | mean", [good, good | {"b": [1, np.nan]}, good])
    assert "c1" in message and "'b'" in message and "NaN" in message


def test_routes_take_their_own_codecs(tmp_path):
    client = {"a.bias": [1, 2, 3, 4], "a.weight": [0.3, 1.2], "b": [0.1]}
    spec = 'route(match="*.bias", to="top_k(fraction=0.5) | mean") | route(match="b", to="mean")'
    out = aggregate(tmp_path, f"{spec} | discretize(step=0.5) | mean", [client])
    assert {name: x.tolist() for name, x in out.value.items()} == {
        "a.bias": [0, 0, 3, 4],
        "a.weight": [0.5, 1],
        "b": [np.float32(0.1)],
    }


@pytest.mark.parametrize(
    ("codecs", "cause"),
    [
        ("drive | quantize", "last"),
        ("top_k(fraction=0.5) | drive(rotation=none)", "whole tensors"),
        ("error_feedback", "first"),
        ("rotate | error_feedback | drive", "first"),
        ("rotate | clip(norm=1) | drive", "side by side"),
    ],
)
def test_chains_that_cannot_work_are_refused(tmp_path, codecs, cause):
    assert cause in refused(tmp_path, f"{codecs} | mean", [[1]], status=2)
