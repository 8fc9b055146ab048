"""secure_sum and modular_clip in one process, against Python's exact integers and fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.harness import aggregate, refused, run, save

BOUNDED = "secure_sum(lower=-8, upper=8)"


def ints(*values, dtype=np.int32):
    return [np.array(value, dtype) for value in values]


@pytest.mark.parametrize(
    "spec, clients, expected",
    [
        ("secure_sum(bitwidth=2)", [3, 3, 3], 9),
        ("secure_sum(max_input=5)", [5, 0, 4], 9),
        ("secure_sum(modulus=8)", [-1, 12, 7], 2),
        ("secure_sum(modulus=7)", [-1, 12, 7], 4),
        ("secure_sum(modulus=1)", [5, 6], 0),
        ("secure_sum(modulus=4, symmetric=true)", [3, 2], -2),
        ("secure_sum(lower=4, upper=20)", [3, 21, 10], 34),
        ("secure_sum(upper=2)", [-5, -1], -3),
        ("modular_clip(lower=-3, upper=3)", [-3, 3, 5], -1),
        ("modular_clip(lower=0, upper=8) | secure_sum(bitwidth=3)", [-1, 15, 3], 1),
    ],
)
def test_integer_forms(tmp_path, spec, clients, expected):
    result = aggregate(tmp_path, f"{spec} | sum", ints(*clients)).value["x"]
    assert (result.dtype, result) == (np.int32, expected)


@pytest.mark.parametrize("executor", ["sequential", "subrounds(count=3)"])
def test_sums_wider_than_64_bits_do_not_wrap(tmp_path, executor):
    modulus = 2**63 - 25
    clients = ints(*[modulus - i for i in range(1, 8)], dtype=np.int64)
    done = aggregate(
        tmp_path, f"secure_sum(modulus={modulus}) | sum", clients, "--executor", executor
    )
    assert done.value["x"] == modulus - 28
    assert done.measured("secure_sum_bits") == 66


def test_a_sum_that_does_not_fit_its_dtype_is_refused(tmp_path):
    clients = ints(200, 200, dtype=np.uint8)
    assert "'x'" in refused(tmp_path, "secure_sum(bitwidth=8) | sum", clients)


@pytest.mark.parametrize("value", [-1, 16])
@pytest.mark.parametrize("form", ["bitwidth=4", "max_input=15"])
def test_a_value_out_of_range_makes_its_client_bad(tmp_path, form, value):
    spec, clients = f"secure_sum({form}) | sum", ints(15, value, 1)
    message = refused(tmp_path, spec, clients)
    assert "c1.safetensors" in message and "[0, 15]" in message
    assert aggregate(tmp_path, spec, clients, "--bad-clients=skip").value["x"] == 16


def test_each_route_has_its_own_settings(tmp_path):
    spec = 'route(match="a", to="secure_sum(modulus=4) | sum") | secure_sum(bitwidth=8) | sum'
    clients = [{"a": x, "b": x} for x in ints(3, 3)]
    assert aggregate(tmp_path, spec, clients).value == {"a": 2, "b": 6}


def test_heavy_weights_neither_wrap_nor_clamp(tmp_path):
    done = aggregate(tmp_path, f"{BOUNDED} | mean", [[7.5]] * 10, weights=[60000] * 10)
    assert done.value["x"] == [7.5]
    assert done.measured("secure_upper_clipped_count") == 0 and "clamped" not in done.summary


def test_clamping_is_counted_by_client_and_shown(tmp_path):
    clients = [np.full(40000, x, np.float32) for x in (9, 11, -20, 0)]
    done = aggregate(tmp_path, f"{BOUNDED} | mean", clients)
    assert (done.value["x"] == 2).all()
    assert done.measured("secure_upper_clipped_count") == 2
    assert done.measured("secure_lower_clipped_count") == 1
    assert "clamped values of 3 of 4 clients to [-8, 8]" in done.summary


def test_the_report_says_that_nothing_was_hidden(tmp_path):
    done = aggregate(tmp_path, f"{BOUNDED} | sum", [[1], [2]])
    assert done.measured("masked") == 0
    assert "hides nothing" in done.summary and "hides nothing" in str(done.report["notes"])


@pytest.mark.parametrize("lower, upper", [(-8, 8), (0, 3), (1000, 1001), (-7, -2)])
@pytest.mark.parametrize("weights", [None, [1, 2**20, 0, 0.37, 555.5], [0.2] * 5])
def test_floats_are_within_the_grid_s_error(tmp_path, lower, upper, weights):
    clients = np.random.default_rng(0).uniform(lower - 1, upper + 1, (5, 20000))
    clients[:, 0] = 0
    spec = f"secure_sum(lower={lower}, upper={upper}) | {'mean' if weights else 'sum'}"
    result = aggregate(tmp_path, spec, list(clients), weights=weights).value["x"]
    clamped = clients.clip(lower, upper)
    expected = np.average(clamped, 0, weights) if weights else clamped.sum(0)
    rounding = (upper - lower) / (2**32 - 1) * 5 / 2 / sum(weights or [1])
    np.testing.assert_allclose(result, expected, rtol=1e-15, atol=2 * rounding)
    assert (result[0] == 0) == (lower <= 0 <= upper)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64, np.int8])
def test_integers_beside_floats_are_exact(tmp_path, dtype):
    limits = np.iinfo(dtype)
    counters = np.random.default_rng(1).integers(limits.min, limits.max, (3, 50), dtype, True)
    counters[:, :4] = [[limits.min, limits.max, 0, 2], [limits.min, limits.max, 1, 3], [0] * 4]
    for weights in ([2**20, 0.25, 77], [3, 3, 0]):
        clients = [{"w": [1], "n": row} for row in counters]
        result = aggregate(tmp_path, f"{BOUNDED} | mean", clients, weights=weights).value["n"]
        exact = [Fraction(w) for w in weights]
        means = [
            sum(w * int(n) for w, n in zip(exact, column, strict=True)) / sum(exact)
            for column in counters.T
        ]
        assert result.tolist() == [round(mean) for mean in means]
    thirds = counters // 4
    result = aggregate(tmp_path, f"{BOUNDED} | sum", [{"w": [1], "n": row} for row in thirds])
    assert (result.value["n"] == thirds.sum(0)).all()


def test_bounds_apply_to_differences_from_the_base(tmp_path):
    base, a, b = ({"w": [w], "n": np.int64(n)} for w, n in [(100, 10), (101, 20), (120, 30)])
    done = aggregate(tmp_path, f"{BOUNDED} | mean", [a, b], base=base)
    assert done.value == {"w": [104.5], "n": 25}


def test_weights_out_of_range(tmp_path):
    spec, clients = "secure_sum(upper=8, max_weight=10) | mean", [[1], [3]]
    assert "above max_weight=10" in refused(tmp_path, spec, clients, weights=[1, 11])
    assert "too small" in refused(tmp_path, spec, clients, weights=[1e-9, 3e-9])
    assert "weight" in refused(tmp_path, spec, clients, weights=[0, 0])
    lenient = f"{spec}(no_nan_division=true)"
    assert aggregate(tmp_path, lenient, clients, weights=[0, 0]).value["x"] == [0]
    for scale in (1e-9, 1e15):
        spec = f"secure_sum(upper=8, max_weight={3 * scale}) | mean"
        assert aggregate(tmp_path, spec, clients, weights=[scale, 3 * scale]).value["x"] == [2.5]


def test_message_files_are_refused(tmp_path):
    like = save(tmp_path / "like.safetensors", [1])
    options = ["--spec", f"{BOUNDED} | mean", "--like", like, "--deltas", "-o", tmp_path / "round"]
    assert "secure_sum" in run("prepare", *options, status=2).stderr
    assert not (tmp_path / "round").exists()


def test_the_width_follows_from_precision_weights_and_cohort(tmp_path):
    spec = "secure_sum(upper=1, precision=16, max_weight=1000) | mean"
    done = aggregate(tmp_path, spec, [[0.5]] * 3)
    assert done.measured("secure_sum_bits") == (3 * 1000 * (2**16 - 1)).bit_length()


def test_the_preset_learns_its_bounds(tmp_path):
    clients, state = [[0.1], [0.2], [0.6]], ("--state", "state")
    first = aggregate(tmp_path, "secure(dropouts=0.3)", clients, *state)
    second = aggregate(tmp_path, "secure(dropouts=0.3)", clients, *state)
    assert first.value["x"] == pytest.approx([0.3], abs=1e-7)
    assert first.measured("secure_upper_threshold") == 100
    assert second.measured("secure_upper_threshold") == pytest.approx(100 * math.exp(-0.05))
    assert "zero" not in first.report["spec"] and "dropouts=0.3" in first.report["spec"]


@pytest.mark.parametrize(
    "spec, dtype, cause",
    [
        ("secure_sum", np.int32, "exactly one"),
        ("secure_sum(bitwidth=4, modulus=3)", np.int32, "exactly one"),
        ("secure_sum(lower=0)", np.int32, "exactly one"),
        ("secure_sum(bitwidth=63)", np.int32, "1 to 62"),
        ("secure_sum(modulus=0)", np.int32, "positive"),
        ("secure_sum(upper=0.5)", np.int32, "whole bounds"),
        ("secure_sum(bitwidth=8)", np.float32, "integer tensors"),
        ("secure_sum(lower=1, upper=1)", np.float32, "below upper"),
        ("secure_sum(upper=inf)", np.float32, "finite"),
        ("secure_sum(upper=1, min_clients=1)", np.float32, "hides nothing"),
        ("secure_sum(upper=1, dropouts=0.5)", np.float32, "dropouts"),
        ("modular_clip(lower=2, upper=2)", np.int32, "below upper"),
        ("modular_clip(lower=0, upper=2)", np.float32, "integer tensors"),
    ],
)
def test_bad_configs(tmp_path, spec, dtype, cause):
    assert cause in refused(tmp_path, f"{spec} | sum", ints(1, dtype=dtype), status=2)
