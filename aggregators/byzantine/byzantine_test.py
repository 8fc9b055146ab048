"""The robust rules through the command line, against float64 oracles."""

import ml_dtypes
import numpy as np
import pytest

from aggregators.byzantine import oracles
from tests.harness import DTYPES, aggregate, refused

FLOATS = [name for name in DTYPES if name.startswith(("F", "BF"))]
RESISTANT = [
    "median",
    "trimmed_mean",
    "krum(byzantine=2)",
    "krum(byzantine=2, select=5)",
    "bulyan(byzantine=2)",
    "geometric_median",
    "nnm(byzantine=2) | median",
    "bucket(size=2) | median",
]


def ids(n):
    return [f"{i:04}" for i in range(n)]


def reduce(folder, spec, rows, *options, **kwargs):
    """A round in which the rows are in id order."""
    return aggregate(folder, spec, rows, "--ids", ",".join(ids(len(rows))), *options, **kwargs)


def normal(n, size, dtype=np.float32):
    return np.random.default_rng([n, size]).normal(size=(n, size)).astype(dtype)


def rules(n):
    """Each spec that n clients allow, with its oracle."""
    f = n // 5
    yield "median", oracles.median
    yield "trimmed_mean(fraction=0.2)", lambda x: oracles.trimmed_mean(x, f)
    yield "centered_clip(radius=1.5)", lambda x: oracles.centered_clip(x, 1.5)
    yield "geometric_median(start=mean)", lambda x: oracles.geometric_median(x, 5, start="mean")
    yield (
        "geometric_median(iterations=4, smoothing=0.1)",
        lambda x: oracles.geometric_median(x, 4, 0.1),
    )
    yield f"nnm(byzantine={f}) | median", lambda x: oracles.median(oracles.nnm(x, f))
    if n >= 3:
        yield f"krum(byzantine={f})", lambda x: oracles.krum(x, f)
        yield f"krum(byzantine={f}, select={n - f})", lambda x: oracles.krum(x, f, n - f)
        g = min(f, (n - 3) // 4)
        yield f"bulyan(byzantine={g})", lambda x: oracles.bulyan(x, g)


def check_rules(folder, rows, slack=1e-6):
    """Each result is within its dtype's rounding, and `slack` for float32 products."""
    info = ml_dtypes.finfo(rows.dtype)
    for spec, oracle in rules(len(rows)):
        got = reduce(folder, spec, rows).value["x"]
        assert got.dtype == rows.dtype
        np.testing.assert_allclose(
            got.astype(float),
            oracle(rows.astype(float)),
            rtol=float(info.eps),
            atol=float(info.smallest_subnormal) + (1e-12 if rows.dtype == float else slack),
            err_msg=spec,
        )


@pytest.mark.parametrize("n", [1, 2, 3, 4, 11, 32])
def test_rules_match_their_oracles(tmp_path, n):
    check_rules(tmp_path, normal(n, 17000 if n == 11 else 300))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_float_dtype(tmp_path, dtype):
    check_rules(tmp_path, normal(8, 270, DTYPES[dtype]))


def test_a_thousand_and_one_clients(tmp_path):
    check_rules(tmp_path, normal(1001, 3))


def test_ties_go_to_the_lower_id(tmp_path):
    rows = np.random.default_rng(1).integers(-1, 2, (12, 3)).astype(np.float32)
    for spec, choice in [
        ("krum(byzantine=2, select=3)", oracles.krum_choice(rows, 2, 3)),
        ("bulyan(byzantine=2)", oracles.bulyan_choice(rows, 2)),
    ]:
        backward = aggregate(tmp_path, spec, rows[::-1], "--ids", ",".join(ids(12)[::-1]))
        assert backward.measured("selected") == [ids(12)[i] for i in choice]
    check_rules(tmp_path, rows)


def test_cohorts_too_large_to_hold_a_block_of(tmp_path):
    rows = normal(520, 16384, float)
    assert np.array_equal(reduce(tmp_path, "median", rows).value["x"], oracles.median(rows))


def test_complex_tensors_are_reduced_part_by_part(tmp_path):
    rows = normal(5, 8)
    got = reduce(tmp_path, "median", rows.view(np.complex64)).value["x"]
    assert np.array_equal(got.view(np.float32), np.median(rows, 0))


@pytest.mark.parametrize("spec", RESISTANT)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_largest_values_move_nothing(tmp_path, spec, dtype):
    rows = normal(11, 2000, dtype) / 100 + 1000
    rows[0], rows[1] = 1e20, np.finfo(dtype).max * (-1) ** np.arange(2000)
    assert abs(reduce(tmp_path, spec, rows).value["x"] - 1000).max() < 0.05


@pytest.mark.parametrize("scale", [1e-30, 1, 1e25])
def test_scores_keep_their_digits_beside_a_common_part_and_an_attacker(tmp_path, scale):
    rows = ((normal(9, 20000) / 100 + 100) * scale).astype(np.float32)
    rows[4] = 1e38
    result = reduce(tmp_path, "krum(byzantine=2)", rows)
    scores = oracles.krum_scores(oracles.squared_distances(rows.astype(float)), 2)
    np.testing.assert_allclose(list(result.measured("scores").values()), scores, rtol=2e-7)
    assert np.array_equal(result.value["x"], rows[np.argmin(scores)])


@pytest.mark.parametrize("scale", [1e-2, 1e6])
def test_geometric_median_settles_where_the_pulls_cancel(tmp_path, scale):
    rows = normal(15, 400) * np.float32(scale)
    rows[:3] = 1e30
    offsets = rows.astype(float) - reduce(tmp_path, "geometric_median", rows).value["x"]
    pull = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True)).sum(0)
    assert np.linalg.norm(pull) < 1e-4


def test_weights_count_only_where_asked_for(tmp_path):
    rows, weights = normal(7, 20), [1, 2, 3, 0, 5, 1, 2]
    for spec in ["median", "krum", "geometric_median", "centered_clip(radius=1)", "nnm | median"]:
        assert "weights" in refused(tmp_path, spec, rows, weights=weights, status=2)
    spec = "geometric_median(weighted=true, start=mean)"
    want = oracles.geometric_median(rows.astype(float), 5, start="mean", weights=weights)
    got = reduce(tmp_path, spec, rows, weights=weights).value["x"]
    np.testing.assert_allclose(got, want, atol=1e-6)
    assert "weight is zero" in refused(tmp_path, spec, rows, weights=[0] * 7)


@pytest.mark.parametrize("spec", [*RESISTANT, "centered_clip(radius=2)"])
def test_a_nan_client_is_refused_or_skipped(tmp_path, spec):
    rows = [[1], [1.1], [np.nan], [0.9], [1.2], *[[1 + i / 64] for i in range(1, 8)]]
    message = refused(tmp_path, spec, rows)
    assert "c2.safetensors" in message and "'x'" in message
    result = aggregate(tmp_path, spec, rows, "--bad-clients", "skip")
    assert [client["id"] for client in result.report["rejected"]] == ["c2.safetensors"]
    assert 0.9 <= result.value["x"][0] <= 1.2


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        ("krum(byzantine=2)", 7),
        ("krum(byzantine=1, select=6)", 7),
        ("bulyan(byzantine=1)", 7),
        ("nnm(byzantine=3) | median", 7),
        ("bucket(size=2) | krum(byzantine=1)", 5),
    ],
)
def test_too_few_clients(tmp_path, spec, needed):
    assert f"needs at least {needed}" in refused(tmp_path, spec, normal(6, 2))


def test_skipped_clients_do_not_count_toward_the_least_number(tmp_path):
    rows = [[1], [2], [3], [4], [np.inf]]
    assert "there are 4" in refused(tmp_path, "krum(byzantine=1)", rows, "--bad-clients", "skip")


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        ("trimmed_mean(fraction=0.5)", "fraction"),
        ("krum(byzantine=-1)", "byzantine"),
        ("krum(select=0)", "select"),
        ("geometric_median(smoothing=0)", "smoothing"),
        ("geometric_median(iterations=0)", "iterations"),
        ("centered_clip", "radius"),
        ("bucket(size=0) | median", "size"),
        ("nnm | mean", "robust reducer"),
        ("nnm | clip(norm=1) | median", "robust reducer"),
    ],
)
def test_bad_specs(tmp_path, spec, named):
    assert named in refused(tmp_path, spec, normal(5, 2), status=2)


def test_the_report_names_the_trimmed(tmp_path):
    rows = normal(100, 50)
    rows[7] += 100
    result = reduce(tmp_path, "trimmed_mean(fraction=0.29)", rows)
    assert result.measured("trimmed_per_side") == 29
    assert "0007" in result.measured("trimmed") and len(result.measured("trimmed")) < 20
    ranks = rows.argsort(0).argsort(0)
    shares = ((ranks < 29) | (ranks >= 71)).mean(1)
    np.testing.assert_allclose(list(result.measured("scores").values()), shares)


def test_buckets_follow_the_seed_and_hold_each_client_once(tmp_path):
    rows, seen = normal(11, 30), []
    for seed in [1, 1, 2]:
        result = reduce(tmp_path, "bucket(size=3) | median", rows, "--seed", seed)
        buckets = [list(map(int, name.split("+"))) for name in result.measured("buckets")]
        assert sorted(map(len, buckets)) == [2, 3, 3, 3]
        assert sorted(np.concatenate(buckets)) == list(range(11))
        want = np.median([rows[bucket].astype(float).mean(0) for bucket in buckets], 0)
        np.testing.assert_allclose(result.value["x"], want, atol=1e-6)
        seen.append(buckets)
    assert seen[0] == seen[1] != seen[2]


@pytest.mark.parametrize("spec", ["median", "krum", "bucket | nnm | geometric_median"])
def test_counters_take_the_lower_median(tmp_path, spec):
    counts = [2**62 + 1, 3, 2**62 + 2, 2**62]
    rows = [{"x": [n % 7], "n": np.int64(n), "on": np.bool_(n > 2**62)} for n in counts]
    value = reduce(tmp_path, spec, rows).value
    assert value["n"] == 2**62 and not value["on"]


def test_whole_models_come_out_unrounded(tmp_path):
    rows, base = normal(7, 500) / 1000, normal(1, 500)[0] * 1000
    assert np.array_equal(
        reduce(tmp_path, "median", rows, base=base).value["x"], np.median(rows, 0)
    )
    chosen = reduce(tmp_path, "krum", rows, base=base).value["x"]
    assert any(np.array_equal(chosen, row) for row in rows)


def test_bounds_come_first(tmp_path):
    rows, base = normal(9, 300), normal(1, 300)[0]
    rows[0], rows[1] = np.nan, 1e38
    deltas = rows.astype(float) - base
    deltas[:2] = 0
    deltas *= 3 / np.maximum(np.linalg.norm(deltas, axis=1, keepdims=True), 3)
    for spec, oracle in rules(9):
        if "trimmed" in spec or "start=mean" in spec:
            got = reduce(tmp_path, f"zero(norm=100) | clip(norm=3) | {spec}", rows, base=base)
            np.testing.assert_allclose(got.value["x"], base + oracle(deltas), atol=1e-6)


def test_codecs_are_decoded_for_each_client(tmp_path):
    rows = normal(7, 5000) / 10 + normal(1, 5000)
    rows[3] *= -50
    result = reduce(tmp_path, "drive | krum(byzantine=1, select=6)", rows, "--seed", 1)
    assert "0003" not in result.measured("selected")
    honest = np.delete(rows, 3, 0).mean(0)
    assert ((result.value["x"] - honest) ** 2).sum() / (honest**2).sum() < 0.571 / 6 * 1.2


def test_centered_clip_follows_its_last_result(tmp_path):
    centre = 0
    for number in range(3):
        rows = normal(6 + number, 40) + 3
        centre = oracles.centered_clip(rows.astype(float), 8, centre)
        result = reduce(tmp_path, "centered_clip(radius=8)", rows, "--state", "state")
        np.testing.assert_allclose(result.value["x"], centre, atol=1e-6)


def test_centered_clip_keeps_variances_positive(tmp_path):
    base = {"w": [0], "bn.running_var": [1]}
    for shift in [0, 100]:
        rows = [{"w": [shift], "bn.running_var": [0.01]}] * 3
        spec = "centered_clip(radius=2)"
        base = reduce(tmp_path, spec, rows, "--state", "state", base=base).value
        np.testing.assert_allclose(base["bn.running_var"], 0.01, rtol=1e-5)
