"""A stored privacy ledger still counts."""

import shutil
from pathlib import Path

import pytest

from tests.harness import aggregate

SPEC = "dp_mean(clip=1, noise_multiplier=0.7, clients_per_round=1, population=100, delta=1e-5)"


def test_the_sample_of_119_rounds_goes_on(tmp_path):
    shutil.copyfile(Path(__file__).parent / "samples/ledger.state", tmp_path / "state")
    done = aggregate(tmp_path, SPEC, [[1]], "--state", "state")
    # TensorFlow Privacy's value for 120 rounds, and the closed form without sampling.
    assert done.measured("epsilon_if_sampled") == pytest.approx(3.2391922)
    assert done.measured("epsilon") == pytest.approx(195.2, abs=0.1)
