"""sum and mean against exact rational arithmetic."""

import itertools
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tests.harness import DTYPES, aggregate, refused

FLOATS = [t for name, t in DTYPES.items() if name[0] == "F" or name == "BF16"]
INTEGERS = [t for name, t in DTYPES.items() if name[0] in "UI"]


def exact_means(clients, weights):
    weights = [Fraction(w) for w in weights]
    total = sum(weights)
    columns = zip(*(c.tolist() for c in clients), strict=True)
    return [
        sum(w * Fraction(x) for w, x in zip(weights, xs, strict=True)) / total for xs in columns
    ]


def every_finite(dtype):
    size = np.dtype(dtype).itemsize
    values = np.arange(256**size, dtype=f"u{size}").view(dtype)
    with np.errstate(invalid="ignore"):
        return values[np.isfinite(values.astype(np.float32))]


@pytest.mark.parametrize("dtype", FLOATS)
def test_mean_is_the_nearest_float_to_the_exact_mean(tmp_path, dtype):
    rng = np.random.default_rng(0)
    clients = [rng.normal(size=531).astype(dtype) for _ in range(19)]
    weights = rng.uniform(0.1, 900, 19)
    got = aggregate(tmp_path, "mean", clients, weights=weights).value["x"]
    assert got.dtype == dtype
    exact = exact_means([c.astype(np.float64) for c in clients], weights)
    if got.itemsize > 2:
        np.testing.assert_array_equal(got, np.array([float(x) for x in exact], dtype))
    else:
        grid = every_finite(dtype).astype(np.float64)
        nearest = [grid[np.abs(grid - float(x)).argmin()] for x in exact]
        np.testing.assert_array_equal(got.astype(np.float64), nearest)


@pytest.mark.parametrize("dtype", [t for t in FLOATS if np.dtype(t).itemsize <= 2])
def test_narrow_floats_are_rounded_once_and_ties_go_to_even(tmp_path, dtype):
    values = every_finite(dtype)
    values = np.sort(values[values.astype(np.float32) > 0].astype(np.float32)).astype(dtype)
    low, high = values[:-1], values[1:]
    even = np.where(low.view(f"u{low.itemsize}") % 2 == 0, low, high)
    assert aggregate(tmp_path, "mean", [low, high]).bits()["x"] == even.tobytes()
    # Past the tie by far less than a float32 step, which rounding twice would lose.
    nudged = aggregate(tmp_path, "mean", [low, high], weights=[2**22, 2**22 + 1])
    assert nudged.bits()["x"] == high.tobytes()


@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, np.complex64])
@pytest.mark.parametrize("with_base", [False, True])
def test_a_shared_tensor_comes_out_bit_for_bit(tmp_path, dtype, with_base):
    size = np.dtype(dtype).itemsize
    shared = np.frombuffer(np.random.default_rng(1).bytes(4000 * size), dtype).copy()
    if dtype not in INTEGERS:
        with np.errstate(invalid="ignore"):
            shared[~np.isfinite(shared)] = 0
        shared[0] = -0.0
    base = {"x": np.ones_like(shared), "y": [5]} if with_base else None
    clients = [{"x": shared, "y": [i]} for i in range(3)]
    got = aggregate(tmp_path, "mean", clients, weights=[0.1, 700, 1 / 3], base=base)
    assert got.bits()["x"] == shared.tobytes()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("weights", [[1, 1, 1, 1], [0.1, 3, 1e-38, 0.7], [1e38, 1e38, 0, 1e-38]])
def test_integer_mean_is_exact(tmp_path, dtype, weights):
    rng, info = np.random.default_rng(2), np.iinfo(dtype)
    counters = [rng.integers(info.min, info.max, 200, dtype, endpoint=True) for _ in weights]
    for counter in counters:
        counter[:2] = info.min, info.max
    got = aggregate(tmp_path, "mean", [{"x": [1], "n": c} for c in counters], weights=weights)
    assert got.value["n"].dtype == dtype
    assert got.value["n"].tolist() == [round(x) for x in exact_means(counters, weights)]


@pytest.mark.parametrize(
    "counts, mean", [((10, 20), 15), ((2**53 + 1,) * 2, 2**53 + 1), ((1, 2), 2), ((2, 3), 2)]
)
def test_counters_beside_floats(tmp_path, counts, mean):
    clients = [{"x": [1], "n": np.int64(n)} for n in counts]
    got = aggregate(
        tmp_path, "clip(norm=0.5) | mean", clients, base={"x": [0], "n": np.int64(1)}
    ).value
    assert (got["n"].dtype, got["n"].shape, got["n"].item(), got["x"].item()) == (
        np.int64,
        (),
        mean,
        0.5,
    )


def test_bools_get_the_weighted_vote(tmp_path):
    clients = [{"x": [1], "b": np.array(b, bool)} for b in ([1, 1, 0], [1, 0, 0], [0, 0, 1])]
    assert aggregate(tmp_path, "mean", clients, weights=[2, 1, 1]).value["b"].tolist() == [
        True,
        False,
        False,
    ]


def test_integer_sums_are_exact_and_overflow_is_an_error(tmp_path):
    big = [np.array([2**63 - 1, 3]), np.array([2**63 - 1, 4]), np.array([-(2**63), 5])]
    assert aggregate(tmp_path, "sum", big).value["x"].tolist() == [2**63 - 2, 12]
    assert "'x' overflows int64" in refused(tmp_path, "sum", big[:2])
    assert "overflows bool" in refused(tmp_path, "sum", [{"x": [1], "b": np.array([True])}] * 2)


def test_sum_with_a_base_adds_the_differences(tmp_path):
    clients = [{"x": [x], "n": np.int32(n)} for x, n in [(11, 101), (13, 104)]]
    got = aggregate(tmp_path, "sum", clients, base={"x": [10], "n": np.int32(100)}).value
    assert (got["x"].item(), got["n"].item()) == (14, 105)
    whole = aggregate(tmp_path, "sum", [np.uint8([3]), np.uint8([9])], base=np.uint8([5]))
    assert whole.value["x"].tolist() == [7]


def test_half_precision_is_summed_wide(tmp_path):
    large, small = np.float16([60000]), np.float16([2**-24])
    assert aggregate(tmp_path, "mean", [large] * 2, weights=[1000] * 2).value["x"] == large
    assert aggregate(tmp_path, "mean", [small] * 4).value["x"] == small


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_result_that_does_not_fit_is_an_error(tmp_path, dtype):
    largest = np.array([ml_dtypes.finfo(dtype).max], dtype)
    assert aggregate(tmp_path, "sum", [largest, largest, -largest]).value["x"] == largest
    assert f"'x' overflows {np.dtype(dtype).name}" in refused(tmp_path, "sum", [largest] * 2)


def test_cancelling_values_give_the_same_bits_in_every_order(tmp_path):
    for clients in itertools.permutations([[1e8], [1], [-1e8]]):
        assert aggregate(tmp_path, "mean", clients).value["x"] == np.float32(0.33333334)


def test_small_coordinates_keep_their_digits_beside_large_ones(tmp_path):
    rng = np.random.default_rng(3)
    scale = 10.0 ** rng.uniform(-30, 30, 700)
    clients = [(rng.uniform(1, 2, 700) * scale).astype(np.float32) for _ in range(9)]
    exact = np.float32([float(x) for x in exact_means(clients, [1] * 9)])
    np.testing.assert_array_equal(aggregate(tmp_path, "mean", clients).value["x"], exact)


def test_zero_total_weight(tmp_path):
    clients = [[1, 2], [3, 4]]
    assert "total weight is zero" in refused(tmp_path, "mean", clients, weights=[0, 0])
    assert aggregate(tmp_path, "mean", clients, weights=[0, 5]).value["x"].tolist() == [3, 4]
    spec = "mean(no_nan_division=true)"
    assert aggregate(tmp_path, spec, clients, weights=[0, 0]).value["x"].tolist() == [0, 0]
    assert aggregate(tmp_path, spec, clients, weights=[0, 0], base=[7, 8]).value["x"].tolist() == [
        7,
        8,
    ]


def test_mean_refuses_integers_alone_and_sum_refuses_weights(tmp_path):
    assert "needs float tensors" in refused(tmp_path, "mean", [np.int32([1])] * 2, status=2)
    assert "takes no weights" in refused(tmp_path, "sum", [[1], [2]], weights=[1, 2], status=2)


def test_huge_late_clients_that_cancel_give_the_same_bits_as_early_ones(tmp_path):
    """They raise the bins, after the first eight clients were added without being split."""
    x = np.random.default_rng(3).normal(size=(10, 300)).astype(np.float32) * 2.0**-12
    x[8], x[9] = 2.0**20, -(2.0**20)
    weights = [*range(3, 11), 5, 5]
    late = aggregate(tmp_path, "mean", x, weights=weights).value["x"]
    early = aggregate(tmp_path, "mean", x[::-1], weights=weights[::-1]).value["x"]
    assert late.tobytes() == early.tobytes()
    want = np.average(x[:8].astype(np.float64), 0, weights[:8]) * sum(weights[:8]) / sum(weights)
    np.testing.assert_allclose(late, want, rtol=0, atol=2.0**-26)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_runs_of_like_coordinates_beside_the_borders_of_bins(tmp_path, dtype):
    """The kernel guesses a coordinate's bins from its neighbours. Shuffling them defeats that."""
    rng = np.random.default_rng(2)
    size = 20_000
    levels = rng.choice([-67, -28, -26, -5, 12, 14, 54], size // 500).repeat(500)
    x = rng.normal(size=(19, size)) * 2.0**levels
    x[rng.random(x.shape) < 1e-4] *= 2.0**41
    x[:, rng.random(size) < 1e-3] = -0.0
    x[17] *= 2.0**-45  # What is left after cancelling, so its digits show where the bins end.
    x[9:17], x[18] = -x[:8], -x[8]
    x, weights = x.astype(dtype), [*range(1, 10), *range(1, 9), 3, 9]
    got = aggregate(tmp_path, "mean", x, weights=weights).value["x"]
    order = rng.permutation(size)
    shuffled = aggregate(tmp_path, "mean", x[::-1, order], weights=weights[::-1]).value["x"]
    assert shuffled.tobytes() == got[order].tobytes()
    wide = x.astype(np.float64)
    exact = wide[17] * 3 / sum(weights)
    slack = abs(wide).max(0) * 2.0**-39 + abs(exact) * float(ml_dtypes.finfo(dtype).eps)
    assert (abs(got - exact) <= slack).all()
