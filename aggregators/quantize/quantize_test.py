import numpy as np
import pytest

from tests.harness import aggregate, refused

X = np.random.default_rng(0).normal(size=20_011).astype(np.float32)


@pytest.mark.parametrize("bits", [1, 3, 8, 11, 16])
def test_nearest_level_of_each_group(tmp_path, bits):
    out = aggregate(tmp_path, f"quantize(bits={bits}, stochastic=false) | mean", [X])
    for start in range(0, X.size, 4096):
        x = X[start : start + 4096].astype(np.float64)
        step = np.ptp(x) / (2**bits - 1)
        levels = (out.value["x"][start : start + 4096] - x.min()) / step
        np.testing.assert_allclose(levels, np.round(levels), atol=0.02)
        assert np.abs(levels - (x - x.min()) / step).max() < 0.52
    assert out.measured("avg_bitrate") == pytest.approx(bits + 5 * 64 / X.size)


def test_a_constant_tensor_is_exact(tmp_path):
    x = np.full(100, 0.1, np.float32)
    assert aggregate(tmp_path, "quantize(bits=1) | mean", [x]).bits()["x"] == x.tobytes()


def test_the_adaptive_range_is_that_of_the_round_before(tmp_path):
    def run(*clients):
        spec = "quantize(bits=2, stochastic=false, range=adaptive) | sum"
        return aggregate(tmp_path, spec, clients, "--state", "state")

    # Positive minima show that the tally does not start from zero.
    assert run([2, 3.5], [3, 5]).value["x"].tolist() == [5, 8.5]
    second = run([-8, 3.2], [4.4, 7])
    assert (second.measured("range_lower"), second.measured("range_upper")) == (2, 5)
    assert second.value["x"].tolist() == [2 + 4, 3 + 5]
    assert second.measured("avg_bitrate") == 2
    third = run([0, 0])
    assert (third.measured("range_lower"), third.measured("range_upper")) == (-8, 7)


@pytest.mark.parametrize("codec", ["discretize(", "entropy(stochastic=false, "])
@pytest.mark.parametrize("step", [2**-27, 0.01, 3, 100])
def test_nearest_multiple(tmp_path, codec, step):
    out = aggregate(tmp_path, f"{codec}step={step}) | sum", [X])
    step = np.float32(step)
    np.testing.assert_array_equal(out.value["x"], np.round(X / step) * step)


def test_entropy_takes_the_bits_of_elias_gamma(tmp_path):
    codes = np.random.default_rng(1).geometric(0.01, 16_000) * (np.abs(X[:16_000]) > 2)
    codes[-3:] = 0
    codes[[0, 9000]] = -(2**29), 2**29
    codes[1:9000] = 0

    def gamma(values):
        return np.sum(2 * np.floor(np.log2(values)) + 1)

    (at,) = np.nonzero(codes)
    runs = np.diff([-1, *at, codes.size])
    out = aggregate(tmp_path, "entropy(step=1) | sum", [codes.astype(np.float32)])
    np.testing.assert_array_equal(out.value["x"], codes)
    bits = gamma(runs) + at.size + gamma(np.abs(codes[at]))
    assert out.measured("avg_bitrate") == pytest.approx(bits / codes.size, rel=1e-12)


@pytest.mark.parametrize("codec", ["discretize", "entropy"])
def test_codes_that_would_overflow_are_refused(tmp_path, codec):
    message = refused(tmp_path, f"{codec}(step=0.001) | sum", [{"a": [1], "b": [1e7]}])
    assert "'b'" in message and "c0" in message and "step" in message


def test_the_compressed_preset_spares_small_tensors(tmp_path):
    model = {"big": X / 1000, "small": X[:20_000] / 1000}
    out = aggregate(tmp_path, "compressed", [model], "--state", "state")
    assert out.bits()["small"] == model["small"].tobytes()
    assert 0 < np.abs(out.value["big"] - model["big"]).max() < np.ptp(model["big"]) / 255
    assert (out.measured("zeroing_norm"), out.measured("clipping_norm")) == (21, 1)


@pytest.mark.parametrize(
    "codec", ["quantize(bits=0)", "quantize(bits=17)", "discretize", "entropy(step=-1)"]
)
def test_bad_settings(tmp_path, codec):
    refused(tmp_path, f"{codec} | mean", [[1]], status=2)
