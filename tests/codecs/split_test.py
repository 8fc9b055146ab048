"""prepare, encode and aggregate --round."""

import shutil

import numpy as np
import pytest

from tests.codecs.rounds import CODECS, Split, model
from tests.harness import aggregate, save

X = np.random.default_rng(0).normal(size=300_000).astype(np.float32)


@pytest.mark.parametrize(
    "spec",
    [f"{codecs} | mean" for codecs in CODECS]
    + [
        "mean",
        "zero(norm=100) | clip(norm=5) | drive | mean",
        "quantize | clip(norm=5) | mean",
        'route(match="h*", to="drive | mean") | quantize | mean',
    ],
)
def test_the_split_round_gives_the_bits_of_one_process(tmp_path, spec):
    base, clients, weights = model(1), [model(2), model(3)], [3, 0.5]
    whole = aggregate(
        tmp_path, spec, clients, "--seed", 7, "--ids", "a,bb", weights=weights, base=base
    )
    split = Split(tmp_path, base)
    split.prepare(spec, "--seed", 7)
    messages = [
        split.encode(name, client, "--weight", weight, "--client-state", f"{name}.state")
        for name, client, weight in zip(["a", "bb"], clients, weights, strict=True)
    ]
    out = split.aggregate(messages[::-1])
    assert out.bits() == whole.bits()
    assert out.report["measurements"] == whole.report["measurements"]
    if spec != "mean" and "route" not in spec:
        assert out.measured("message_bytes") == np.mean([m.stat().st_size for m in messages])


@pytest.mark.parametrize("spec", ["compressed", "quantize(range=adaptive) | mean"])
def test_state_moves_as_in_one_process(tmp_path, spec):
    split = Split(tmp_path)
    for number in 1, 2, 3:
        client = X[:21_000] * number
        whole = aggregate(tmp_path, spec, [client], "--seed", 7, "--ids", "a", "--state", "whole")
        split.prepare(spec, "--seed", 7, "--state", "state", like=client)
        message = split.encode("a", client)
        out = split.aggregate([message], "--state", "state")
        assert (out.bits(), out.report["round"]) == (whole.bits(), number)
    assert "stale" in split.aggregate([message], "--state", "state", status=1)


@pytest.mark.parametrize(
    ("codec", "bits"),
    [("drive", 1), ("eden(bits=2)", 2), ("eden(bits=3)", 3)]
    + [(f"quantize(bits={bits})", bits) for bits in (1, 5, 16)],
)
def test_message_files_are_near_the_nominal_rate(tmp_path, codec, bits):
    client = {f"layer{i}.weight": x for i, x in enumerate(np.split(X, 60))}
    split = Split(tmp_path)
    split.prepare(f"{codec} | mean", like=client)
    assert 1 < split.encode("a", client).stat().st_size * 8 / (bits * X.size) < 1.05


@pytest.mark.parametrize("codec", ["top_k(fraction=0.2)", "drive", "quantize(bits=1)"])
def test_error_feedback_delivers_the_whole_update(tmp_path, codec):
    update = X[:1000]
    split, total = Split(tmp_path), 0
    for number in range(6 if "top_k" in codec else 25):
        split.prepare(f"error_feedback | {codec} | mean", "--seed", number, like=update)
        message = split.encode("a", update * (number == 0), "--client-state", "a.state")
        total += split.aggregate([message]).value["x"]
    limit = {"top_k(fraction=0.2)": 0, "drive": 1e-4, "quantize(bits=1)": 0.2}[codec]
    assert np.sum((total - update) ** 2) <= limit * np.sum(update**2)


def test_client_state_is_needed_owned_and_survives_a_retry(tmp_path):
    split = Split(tmp_path)
    for _ in range(2):
        split.prepare("error_feedback | top_k(fraction=0.5) | mean", like=[3, 2])
        first = split.encode("a", [3, 2], "--client-state", "a.state").read_bytes()
        again = split.encode("a", [3, 2], "--client-state", "a.state")
        assert again.read_bytes() == first
    assert split.aggregate([again]).value["x"].tolist() == [0, 4]
    assert "--client-state" in split.encode("a", [3, 2], status=2)
    assert "'a'" in split.encode("b", [3, 2], "--client-state", "a.state", status=1)
    split.prepare("error_feedback | drive | mean", like=[1])
    assert "another model" in split.encode("a", [1], "--client-state", "a.state", status=1)


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at:][1:]


@pytest.mark.parametrize(
    "fault", ["truncated", "empty", "block", "header", "stale", "pipeline", "repeated", "model"]
)
def test_a_bad_message_is_named_and_leaves_no_trace(tmp_path, fault):
    split, client = Split(tmp_path), X[:40_000]
    split.prepare(
        "quantize | mean" if fault == "pipeline" else "drive | mean", "--seed", 1, like=client
    )
    earlier = split.encode("c", client).read_bytes()
    split.prepare("drive | mean", "--seed", 1, like=client)
    good = [split.encode("a", client), split.encode("b", -2 * client)]
    data = split.encode("c", client).read_bytes()
    bad = tmp_path / "bad.message"
    bad.write_bytes(
        {
            "truncated": data[:-1],
            "empty": b"",
            "block": flip(data, len(data) - 300),
            "header": flip(data, len(data) - 50),
            "stale": earlier,
            "pipeline": earlier,
            "repeated": good[0].read_bytes(),
            "model": (tmp_path / "in.safetensors").read_bytes(),
        }[fault]
    )
    name = "'a'" if fault == "repeated" else "bad.message"
    assert name in split.aggregate([*good, bad], status=1)
    clean = split.aggregate(good)
    out = split.aggregate([good[0], bad, good[1]], "--bad-clients", "skip")
    assert (out.bits(), out.report["measurements"]) == (clean.bits(), clean.report["measurements"])
    assert len(out.report["rejected"]) == 1


def test_a_stale_message_does_not_shut_its_client_out(tmp_path):
    split = Split(tmp_path)
    split.prepare("mean", like=[1])
    stale = shutil.copy(split.encode("a", [1]), tmp_path / "stale")
    split.prepare("mean", like=[1])
    out = split.aggregate([stale, split.encode("a", [2], "--weight", 3)], "--bad-clients", "skip")
    assert out.value["x"].tolist() == [2]


def test_both_ends_need_the_rounds_base(tmp_path):
    split = Split(tmp_path, [1, 2])
    split.prepare("drive | mean")
    message = split.encode("a", [2, 2])
    save(tmp_path / "base.safetensors", [1, 2], {"saved": "differently"})
    assert split.aggregate([message]).value["x"].tolist() == [2, 2]
    for other in Split(tmp_path, [1, 2.5]), Split(tmp_path):
        assert "base" in other.aggregate([message], status=1)
        assert "base" in other.encode("b", [2, 2], status=1)


def test_without_a_codec_the_server_enforces_bounds(tmp_path):
    split = Split(tmp_path)
    split.prepare("zero(norm=10) | clip(norm=1) | mean", like=[0, 0])
    messages = [split.encode("a", [3, 4]), split.encode("b", [np.nan, 0])]
    assert np.float32([3, 4]).tobytes() in messages[0].read_bytes()
    np.testing.assert_allclose(split.aggregate(messages).value["x"], [0.3, 0.4], rtol=1e-6)


def test_secure_sum_is_refused(tmp_path):
    message = Split(tmp_path).prepare("secure_sum(lower=-1, upper=1) | mean", like=[0], status=2)
    assert "live exchange" in message
    assert not (tmp_path / "round").exists()


def test_encode_refuses_bad_clients(tmp_path):
    split = Split(tmp_path)
    split.prepare("drive | mean", like={"w": [0, 0]})
    assert "'w'" in split.encode("a", {"w": [0, 0, 0]}, status=1)
    assert "NaN" in split.encode("a", {"w": [0, np.nan]}, status=1)
    assert "weight" in split.encode("a", {"w": [0, 0]}, "--weight=-1", status=1)
    assert "weight" in split.encode("a", {"w": [0, 0]}, "--weight=many", status=2)
    assert "overwritten" in split.encode("a", {"w": [0, 0]}, "--client-state", "round", status=2)
