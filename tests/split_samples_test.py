"""Round files, messages, client state and broadcasts of format version 1 still open."""

import shutil

import numpy as np
import pytest

from tests.harness import load, run, save


@pytest.fixture(autouse=True)
def _beside_the_samples(tmp_path, monkeypatch):
    shutil.copytree(
        "tests/samples/split", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile
    )
    monkeypatch.chdir(tmp_path)


def test_a_round(tmp_path):
    # The second of error_feedback | top_k(fraction=0.5) | mean, for a client that has [3, 2] twice.
    run("aggregate", "--round", "round", "--state", "state", "-o", "out.safetensors", "message")
    assert load("out.safetensors")["x"].tolist() == [0, 4]
    options = "--round", "round", "--client", "a", "--client-state", "client-state"
    run("encode", *options, "-o", "again", save("in.safetensors", [3, 2]))
    assert (tmp_path / "again").read_bytes() == (tmp_path / "message").read_bytes()


def test_broadcasts():
    # 0, 1... 299 in full, and then their doubles as a difference under eden(bits=8).
    run("receive", "-o", "held.safetensors", "full-broadcast")
    assert load("held.safetensors")["x"].tolist() == list(range(300))
    run("receive", "-o", "held.safetensors", "broadcast")
    held = load("held.safetensors")["x"]
    np.testing.assert_allclose(held, 2 * np.arange(300), atol=4)
    run("broadcast", "--full", "--state", "broadcast-state", "-o", "again")
    run("receive", "-o", "new.safetensors", "again")
    np.testing.assert_array_equal(load("new.safetensors")["x"], held)
