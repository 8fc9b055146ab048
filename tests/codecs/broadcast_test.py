"""broadcast and receive."""

import numpy as np
import pytest

from tests.codecs.rounds import model
from tests.harness import load, run, save


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def broadcast(value, *options, status=0):
    source = [] if value is None else [save("model.safetensors", value, {"format": "pt"})]
    return run("broadcast", *options, "-o", "message", *source, status=status).stderr


def receive(name="held", *options, status=0):
    done = run("receive", *options, "-o", f"{name}.safetensors", "message", status=status)
    return done.stderr if status else load(f"{name}.safetensors")


def bits(value):
    return {name: np.asarray(x).tobytes() for name, x in value.items()}


def test_a_stateless_broadcast_codes_the_parameters(tmp_path):
    sent = model(1, 100_000)
    broadcast(sent, "--spec", "rotate | quantize(bits=8)")
    assert (tmp_path / "message").stat().st_size < 102_000
    got = receive()
    for name, x in sent.items():
        exact = name.startswith("bn")
        np.testing.assert_allclose(got[name], x, rtol=0, atol=0 if exact else 0.08)
        assert got[name].dtype == x.dtype
    assert b'"format":"pt"' in (tmp_path / "held.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("spec", "rounds", "limit"),
    [
        ("drive", 20, 1e-3),
        ("top_k(fraction=0.25)", 8, 1e-3),
        ("quantize(bits=4, range=adaptive)", 6, 1e-3),
        ("quantize(bits=1)", 20, 0.3),
    ],
)
def test_receivers_follow_a_moving_model_without_drift(spec, rounds, limit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000).astype(np.float32)
    for number in range(rounds):
        x += rng.normal(scale=0.01, size=x.size)
        broadcast(x, "--spec", spec, "--state", "state", "--seed", number)
        held = receive()
    assert np.mean((held["x"] - x) ** 2) < limit
    broadcast(None, "--full", "--state", "state")
    assert bits(receive("new")) == bits(held)


def test_a_receiver_that_missed_a_round_is_told_and_catches_up():
    options = "--spec", "eden(bits=3)", "--state", "state"
    broadcast(model(1), *options)
    first = receive("late")
    receive()
    for seed in 2, 3:
        broadcast(model(seed), *options)
        receive()
    assert "missed" in receive("late", status=1)
    assert "--full" in receive("new", status=1)
    assert bits(load("late.safetensors")) == bits(first)

    broadcast(None, "--full", "--state", "state")
    receive("late")
    broadcast(model(4), *options)
    assert bits(receive("next", "--base", "late.safetensors")) == bits(receive())


def test_a_full_broadcast_is_exact_and_starts_afresh():
    sent = model(1) | {"zero": np.float32([-0.0])}
    broadcast([1, 2], "--spec", "drive", "--state", "state")
    assert "--full" in broadcast(sent, "--spec", "drive", "--state", "state", status=1)
    broadcast(sent, "--full", "--state", "state")
    assert bits(receive()) == bits(sent)
    broadcast(sent, "--spec", "quantize(bits=1)", "--state", "state")
    np.testing.assert_array_equal(receive()["weight"], sent["weight"])


@pytest.mark.parametrize("options", [["--full"], ["--spec", "drive"]])
def test_a_damaged_broadcast_writes_nothing(tmp_path, options):
    broadcast(model(1), *options)
    data = (tmp_path / "message").read_bytes()
    altered = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in (900, len(data) - 40)]
    for damaged in [data[:-1], data[1:], b"", *altered]:
        (tmp_path / "message").write_bytes(damaged)
        assert "message" in receive(status=1)
        assert not list(tmp_path.glob("*held*"))


@pytest.mark.parametrize(
    "spec",
    ["drive | mean", "clip(norm=1) | drive", "error_feedback | drive", "quantize(range=adaptive)"],
)
def test_specs_that_make_no_sense_here_are_refused(tmp_path, spec):
    broadcast([1], "--spec", spec, status=2)
    assert not (tmp_path / "message").exists()
