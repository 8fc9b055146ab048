import numpy as np
import pytest

from tests.harness import aggregate, refused


def nmse(estimate, truth):
    truth = np.asarray(truth, np.float64)
    return np.sum((estimate - truth) ** 2) / np.sum(truth**2)


def flat(model):
    return np.concatenate([np.ravel(model[name]) for name in sorted(model)])


def test_ten_clients_at_half_a_million_lognormal_values(tmp_path):
    x = np.random.default_rng(0).lognormal(size=2**19).astype(np.float32)
    out = aggregate(tmp_path, "drive | mean", [x] * 10, "--seed", 1)
    assert nmse(out.value["x"], x) == pytest.approx(0.0571, rel=0.01)
    assert out.measured("avg_bitrate") == 1 + 32 / 4096


def two_hot(size, first, second):
    x = np.zeros(size, np.float32)
    x[[3, size - 2]] = first, second
    return {"x": x}


def small_tensors(sizes):
    rng = np.random.default_rng(1)
    return {f"t{n}": rng.lognormal(size=n).astype(np.float32) for n in sizes}


@pytest.mark.parametrize(
    "model",
    [
        two_hot(4096, 2, 1),
        two_hot(4096, 1, 0.99),
        two_hot(256, 1, 0.9),
        small_tensors([2, 3, 7, 30, 100]),
    ],
    ids=["two-hot", "nearly equal", "two-hot in the smallest piece", "small tensors"],
)
def test_error_falls_as_one_over_n(tmp_path, model):
    x = flat(model)
    # Padding takes its share of the error away.
    single = 0.571 * x.size / max(x.size, 256)
    for n in 10, 1000:
        out = aggregate(tmp_path, "drive | mean", [model] * n, "--seed", n)
        assert n * nmse(flat(out.value), x) == pytest.approx(
            single, rel=0.1 if x.size > 256 else 0.3
        )


def test_a_few_values_travel_uncoded(tmp_path):
    out = aggregate(tmp_path, "drive | mean", [[1.5, -2]])
    assert out.value["x"].tolist() == [1.5, -2]
    assert (out.measured("avg_bitrate"), out.measured("avg_distortion")) == (32, 0)


@pytest.mark.parametrize(
    ("bits", "expected"),
    # 1 / E[q^2] - 1, from Max's (1960) distortions; half the values at each neighbouring width.
    [(1, 0.571), (2, 0.133), (3, 0.0358), (4, 0.00959), (8, 4.12e-5), (0.5, 2.142), (1.5, 0.3166)],
)
def test_eden_reaches_the_lloyd_max_error(tmp_path, bits, expected):
    x = np.random.default_rng(2).lognormal(size=300_000).astype(np.float32)
    out = aggregate(tmp_path, f"eden(bits={bits}) | mean", [x] * 4, "--seed", 3)
    assert 4 * nmse(out.value["x"], x) == pytest.approx(expected, rel=0.04)
    assert out.measured("message_bytes") * 8 / x.size == pytest.approx(bits, rel=0.05)


def test_min_distortion(tmp_path):
    x = np.random.default_rng(3).normal(size=100_000).astype(np.float32)
    out = aggregate(tmp_path, "drive(scaling=min_distortion) | mean", [x], "--seed", 1)
    assert nmse(out.value["x"], x) == pytest.approx(1 - 2 / np.pi, rel=0.02)


@pytest.mark.parametrize("exponent", [-120, -70, 70, 115])
def test_scaling_by_a_power_of_two_changes_nothing_else(tmp_path, exponent):
    x = np.random.default_rng(4).normal(size=5000).astype(np.float32)
    plain = aggregate(tmp_path, "eden(bits=2) | mean", [x], "--seed", 1).value["x"]
    far = aggregate(tmp_path, "eden(bits=2) | mean", [np.ldexp(x, exponent)], "--seed", 1)
    np.testing.assert_allclose(np.ldexp(far.value["x"], -exponent), plain, atol=1e-5)


@pytest.mark.parametrize("scaling", ["unbiased", "min_distortion"])
def test_without_rotation_each_tensor_has_one_scale(tmp_path, scaling):
    model = small_tensors([5, 40_000, 21]) | {"zero": np.zeros(3, np.float32)}
    model["t40000"][::3] *= -1
    model["t21"][:2] = 0, -0.0
    out = aggregate(tmp_path, f"drive(scaling={scaling}, rotation=none) | sum", [model])
    for name, x in model.items():
        x = x.astype(np.float64)
        l1 = np.abs(x).sum()
        scale = l1 and (x @ x / l1 if scaling == "unbiased" else l1 / x.size)
        np.testing.assert_allclose(out.value[name], np.where(x < 0, -scale, scale), rtol=1e-6)
    assert out.measured("avg_bitrate") == pytest.approx(1 + 4 * 32 / flat(model).size)


def test_clipping_reaches_the_scale(tmp_path):
    x = np.random.default_rng(5).normal(size=4100).astype(np.float32)
    out = aggregate(tmp_path, "clip(norm=2) | eden(bits=8) | mean", [x])
    assert nmse(out.value["x"], 2 * x / np.linalg.norm(x)) < 1e-4


@pytest.mark.parametrize("bits", [0, 8.5, "nan"])
def test_rates_out_of_range(tmp_path, bits):
    assert "bits" in refused(tmp_path, f"eden(bits={bits}) | mean", [[1]], status=2)
