import math
from fractions import Fraction

import numpy as np
import pytest

from tests.harness import aggregate, refused


def model():
    rng = np.random.default_rng(0)
    normal = rng.normal(size=70_001)
    return {
        name: np.float32(x)
        for name, x in {
            "constant": np.full(40_000, -2.0),
            "few values": np.round(normal * 2),
            "hundred": normal[:100],
            "normal": normal,
            "one": [3.0],
            "rising": np.arange(50_000),
            "sparse": normal * (np.abs(normal) > 3),
            "striped": normal * (1 + 100 * (np.arange(normal.size) % 41 == 7)),
            "ties": [1.0, -2, 2, 2, 0, -2],
        }.items()
    }


@pytest.mark.parametrize("fraction", ["0.00001", "0.01", "0.07", "0.5", "0.9999", "1"])
def test_keeps_the_largest_of_each_tensor_and_the_first_of_ties(tmp_path, fraction):
    client = model()
    out = aggregate(tmp_path, f"top_k(fraction={fraction}) | sum", [client])
    kept = 0
    for name, x in client.items():
        largest = np.argsort(-np.abs(x), kind="stable")[: math.ceil(Fraction(fraction) * x.size)]
        expected = np.zeros_like(x)
        expected[largest] = x[largest]
        np.testing.assert_array_equal(out.value[name], expected, name)
        kept += largest.size
    bits = out.measured("avg_bitrate") * sum(x.size for x in client.values())
    assert 32 * kept < bits <= 48 * kept + 1e-6


@pytest.mark.parametrize("arguments", ["", "(fraction=0)", "(fraction=1.5)"])
def test_bad_fractions(tmp_path, arguments):
    assert "fraction" in refused(tmp_path, f"top_k{arguments} | sum", [[1]], status=2)
