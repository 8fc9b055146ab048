"""The message format, against a client written from the manual and against hostile messages."""

import math
import struct

import numpy as np
import pytest

from tests.codecs import client as other
from tests.codecs.rounds import Split

RNG = np.random.default_rng(0)
UPDATE = {"a": RNG.normal(size=(3, 5000)).astype("f4"), "b": RNG.normal(size=2413).astype("f4")}
BASE = {name: np.zeros_like(x) for name, x in UPDATE.items()}


def join(split, spec, like=None):
    split.prepare(spec, "--seed", 5, like=like)
    return other.Client((split.folder / "round").read_bytes(), "mallory")


def aggregate(split, message, *more, status=0):
    (split.folder / "theirs").write_bytes(message)
    return split.aggregate(["theirs", *more], status=status)


@pytest.mark.parametrize(
    ("spec", "codec", "setting"),
    [
        ("eden(bits=1)", other.eden, 1),
        ("eden(bits=0.3)", other.eden, 0.3),
        ("eden(bits=2.5)", other.eden, 2.5),
        ("quantize(bits=10, stochastic=false)", other.quantize, 10),
        ("discretize(step=0.25)", other.discretize, 0.25),
        ("entropy(step=2, stochastic=false)", other.entropy, 2),
    ],
)
def test_a_client_written_from_the_manual_agrees(tmp_path, spec, codec, setting):
    split = Split(tmp_path, BASE)
    client = join(split, f"{spec} | mean")
    assert client.fingerprint(BASE) == client.base
    theirs = aggregate(split, client.message(client.blocks(UPDATE, codec, setting), weight=2))
    ours = split.encode("mallory", UPDATE)
    assert (tmp_path / "theirs").stat().st_size == ours.stat().st_size
    for name, x in split.aggregate([ours]).value.items():
        # It computes in float64, so a value on a border may take the neighbouring code.
        assert np.mean((theirs.value[name] - x) ** 2) < 1e-6
    assert theirs.report["accepted"] == [{"id": "mallory", "weight": 2}]


@pytest.mark.parametrize("least", [0.5, 3])
def test_top_k_positions_as_plane_and_list(tmp_path, least):
    split = Split(tmp_path, BASE)
    client = join(split, "top_k(fraction=1) | mean")
    out = aggregate(split, client.message(client.blocks(UPDATE, other.top_k, least)))
    for name, x in UPDATE.items():
        np.testing.assert_array_equal(out.value[name], x * (abs(x) >= least))


ONES = np.ones(2, "<f4").tobytes()


@pytest.mark.parametrize(
    ("codec", "block", "changes"),
    [
        ("identity", ONES, {"sides": [0, 1e300, 0]}),
        ("identity", ONES, {"sides": [0]}),
        ("identity", ONES, {"weight": -1}),
        ("identity", ONES, {"scale": 1e40}),
        ("identity", ONES, {"dtype": 200}),
        ("identity", ONES + ONES, {}),
        ("identity", struct.pack("<ff", 1, math.nan), {}),
        ("rotate", struct.pack("<ff", 1, math.inf), {}),
        ("quantize", struct.pack("<ffBB", 0, 3e38, 0, 255), {}),
        ("discretize(step=1)", struct.pack("<iB", 0, 200) + bytes(50), {}),
        ("entropy(step=1)", bytes(40), {}),
        ("top_k(fraction=1)", struct.pack("<IH", 2**32 - 1, 0), {}),
        ("top_k(fraction=1)", struct.pack("<IHB", 3, 65535, 3), {}),
        ("top_k(fraction=1)", struct.pack("<IHBf", 3, 1, 128, 1), {}),
    ],
)
def test_a_hostile_message_costs_only_its_client(tmp_path, codec, block, changes):
    split = Split(tmp_path)
    client = join(split, f"{codec} | mean", like=[0, 0])
    message = client.message([block], **{"weight": 1} | changes)
    assert "mallory" in aggregate(split, message, status=1)
    good = split.encode("good", [1, 2], "--weight", 1)
    out = aggregate(split, message, good, "--bad-clients", "skip")
    assert out.bits() == split.aggregate([good]).bits()
