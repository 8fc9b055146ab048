"""Trees of partials against the same messages in one `aggregate`."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.codecs.rounds import Split, model
from tests.harness import load, run

SAMPLES = Path("tests/samples").absolute()


def fold(split, name, inputs, *options, status=0):
    """Returns the partial's path, or the error."""
    path = split.folder / name
    done = split.run("partial", "--round", "round", "-o", path, *options, *inputs, status=status)
    assert path.exists() == (status == 0)
    return done.stderr if status else path


def small_round(folder, count=3, spec="mean"):
    split = Split(folder)
    split.prepare(spec, like=[0, 0])
    return split, [split.encode(f"c{i}", [i, 2 * i]) for i in range(count)]


@pytest.mark.parametrize(
    "spec",
    [
        "sum",
        "clip(adaptive={initial=100}) | drive | mean | adam(learning_rate=0.1)",
        "dp_mean(clip=9, noise_multiplier=0, clients_per_round=4, delta=1e-5)",
    ],
)
def test_any_tree_gives_the_same_bits(tmp_path, spec):
    split = Split(tmp_path, model(0))
    split.prepare(spec, "--state", "state")
    weights = [["--weight", 1.5**i] if "| mean" in spec else [] for i in range(5)]
    messages = [split.encode(f"c{i}", model(i + 1), *weights[i]) for i in range(5)]

    def outcome(inputs):
        got = split.aggregate(inputs, "--state", "state")
        got.report["accepted"].sort(key=str)
        state = (tmp_path / "state").rename(tmp_path / "used").read_bytes()
        return got.bits(), got.report, state

    expected = outcome(messages)
    chance = random.Random(spec)
    for roots in 1, 2:
        nodes = list(messages)
        while len(nodes) > roots:
            chance.shuffle(nodes)
            size = chance.randint(2, min(3, len(nodes) - roots + 1))
            nodes[:size] = [fold(split, f"p{roots}{len(nodes)}", nodes[:size])]
        assert outcome(nodes) == expected


def test_no_client_counts_twice(tmp_path):
    split, (a, b, c) = small_round(tmp_path)
    ab, bc = fold(split, "ab", [a, b]), fold(split, "bc", [b, c])
    skip = "--bad-clients", "skip"
    for error in fold(split, "no", [ab, bc], status=1), split.aggregate([ab, bc], *skip, status=1):
        assert "bc': client 'c1': it is repeated" in error
    assert "'c1': it is repeated" in split.aggregate([b, ab, c], status=1)
    got = split.aggregate([b, ab, c], *skip)
    assert got.value["x"].tolist() == [1, 2]
    assert [client["id"] for client in got.report["rejected"]] == ["c1"]


def test_a_skipped_client_reaches_the_report(tmp_path):
    split = Split(tmp_path)
    split.prepare("mean", like=np.zeros(2_200_000, "f2"))  # Sums are written before the last block.
    values = [np.full(2_200_000, i, "f2") for i in (1, 3, 100)]
    values[2][-1] = np.nan
    messages = [split.encode(f"c{i}", value) for i, value in enumerate(values)]
    assert "'c2'" in fold(split, "no", messages, status=1)
    skip = "--bad-clients", "skip"
    some, none = fold(split, "some", messages, *skip), fold(split, "none", messages[2:], *skip)
    got = split.aggregate([some])
    assert set(got.value["x"]) == {2}
    assert "NaN" in got.report["rejected"][0]["reason"]
    assert "every client is bad" in split.aggregate([none], status=1)


def test_a_damaged_or_foreign_partial_fails_the_round(tmp_path):
    split, (a, b, c) = small_round(tmp_path)
    partial = fold(split, "ab", [a, b])
    whole = partial.read_bytes()
    chance = random.Random(0)
    for at in [8, 20, len(whole) - 40, *chance.sample(range(8, len(whole)), 4)]:
        partial.write_bytes(whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :])
        assert "partial '" in split.aggregate([partial, c], "--bad-clients", "skip", status=1)
    partial.write_bytes(whole)
    split.prepare("mean", like=[0, 0])
    assert "another round file" in split.aggregate([partial], status=1)


def test_weights_are_on_all_clients_or_none(tmp_path):
    split, (a,) = small_round(tmp_path, 1)
    weighted = fold(split, "p", [split.encode("w", [1, 1], "--weight", 2)])
    assert "has no weight" in split.aggregate([a, weighted], status=1)


def test_a_robust_reducer_has_no_partials(tmp_path):
    split, messages = small_round(tmp_path, spec="median")
    assert "median must see all clients" in fold(split, "no", messages, status=2)


def test_an_input_is_never_overwritten(tmp_path):
    split, (a, b, _) = small_round(tmp_path)
    before = a.read_bytes()
    for output in a, "round":
        split.run("partial", "--round", "round", "-o", output, a, b, status=2)
    assert a.read_bytes() == before


def test_a_partial_of_format_version_1_opens(tmp_path):
    # mean of [1, 2] and [5, 10] with weights 3 and 1, beside float64 and integer tensors.
    for name in "round", "partial":
        shutil.copyfile(SAMPLES / "partial" / name, tmp_path / name)
    run("aggregate", "--round", "round", "-o", "out.safetensors", "partial", cwd=tmp_path)
    value = load(tmp_path / "out.safetensors")
    assert {name: tensor.tolist() for name, tensor in value.items()} == dict.fromkeys("din", [2, 4])
