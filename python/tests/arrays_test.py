"""What a client may be, and what comes back."""

import collections
import sys
import types

import aggrex
import ml_dtypes
import numpy as np
import pytest

from tests import harness

Pair = collections.namedtuple("Pair", "left right")


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def mean(clients, **options):
    return aggrex.aggregate("mean", clients, **options).value


def test_the_nesting_comes_back():
    def model(v):
        a = np.full((2, 3), v, np.float32)
        inner = collections.OrderedDict(z=a[0], a=np.int64(10 * v))
        inner.marks = "kept"
        return {"b": [a, (a + 1, Pair(a + 2, float(v)))], 7: inner, "a": np.zeros((0, 2), "f2")}

    value = mean([model(1), model(5)], weights=[3, 1])
    assert repr(value) == repr(model(2))
    assert value[7].marks == "kept"


def test_tensors_are_matched_by_name():
    one, two = np.float32([1]), np.float32([2])
    clients = [
        {"b": one, "a": {"x": two}},
        types.MappingProxyType({"a.x": 2 * two, "b": 3 * one}),
    ]
    assert repr(mean(clients)) == repr({"b": two, "a": {"x": 3 * one}})


def test_a_long_list_keeps_its_order():
    clients = [[np.float32([i * k]) for i in range(25)] for k in (1, 3)]
    assert [a[0] for a in mean(clients)] == [2 * i for i in range(25)]


@pytest.mark.parametrize("dtype", harness.DTYPES.values(), ids=harness.DTYPES)
def test_every_dtype_gives_the_command_lines_bits(dtype, tmp_path):
    rng = np.random.default_rng(0)
    clients = [
        {"t": rng.uniform(0, 9, (5, 7)).astype(dtype), "f": np.float32([i])} for i in range(3)
    ]
    value = mean(clients, weights=[1, 2, 4], deltas=True)
    assert value["t"].dtype == dtype
    expected = harness.aggregate(tmp_path, "mean", clients, weights=[1, 2, 4]).bits()
    assert {name: array.tobytes() for name, array in value.items()} == expected


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "f8", "c8", ">f4", ml_dtypes.bfloat16])
def test_any_strides_read_as_the_copy_does(dtype):
    rng = np.random.default_rng(1)
    for _ in range(25):
        shape = rng.integers(1, 40, rng.integers(0, 4))
        whole = np.asarray(rng.uniform(0, 100, shape) * (1 + 2j if dtype == "c8" else 1))
        steps = tuple(slice(None, None, rng.choice([-2, -1, 1, 1, 3])) for _ in shape)
        view = whole.astype(dtype)[(..., *steps)].transpose(rng.permutation(len(shape)))
        view = np.broadcast_to(view, (rng.integers(1, 4), *view.shape))
        got = mean([{"t": view, "f": np.float32(0)}])["t"]
        np.testing.assert_array_equal(got, view)


def test_misaligned_and_dlpack_arrays():
    values = np.arange(40_000, dtype=np.float32).reshape(200, 200)
    misaligned = np.frombuffer(b"\0" + values.tobytes(), np.float32, offset=1).reshape(200, 200)
    clients = [OnlyDLPack(values), misaligned, OnlyDLPack(values.T.copy().T)]
    np.testing.assert_array_equal(mean(clients), values)


def test_inputs_are_read_in_place_unchanged_and_released():
    base = np.ones(50_000, np.float32)
    client = np.full(50_000, 9, np.float32)
    references = sys.getrefcount(client)
    round_ = aggrex.Process("clip(norm=1e9) | mean").start(None, base=base)
    round_.add(client, defer=True)
    client[:] = 5
    value = round_.finish().value
    assert set(value) == set(client) == {5} and set(base) == {1}
    assert value.flags.writeable and not np.shares_memory(value, client)
    assert sys.getrefcount(client) == references


def cycle():
    nest = []
    nest.append(nest)
    return nest


@pytest.mark.parametrize(
    ("leaf", "cause"),
    [
        (np.float32([np.nan, 1]), "'a.w'.*NaN"),
        (np.float32([1]), r"'a.w'.*\[1\]"),
        ("text", "'a.w'.*str"),
        (None, "'a.w'.*NoneType"),
        (np.array(["a", "b"]), "'a.w'.*str"),
        (np.zeros(2, np.complex128), "'a.w'.*complex128"),
        (np.zeros(2, "datetime64[s]"), "'a.w'.*datetime"),
        (np.zeros(2, ml_dtypes.float8_e3m4), "'a.w'.*float8_e3m4"),
        (np.ma.masked_array(np.float32([1, 2]), [0, 1]), "'a.w'.*masked"),
        (cycle(), "nested"),
    ],
)
def test_a_bad_client_is_named_wherever_it_stands(leaf, cause):
    good = [{"a": {"w": np.float32([v, v])}} for v in (1, 3)]
    clients, ids = [{"a": {"w": leaf}}, *good], ["odd", "b", "c"]
    with pytest.raises(aggrex.InputError, match=f"'odd'.*{cause}"):
        mean(clients, ids=ids)
    result = aggrex.aggregate("mean", clients, ids=ids, bad_clients="skip")
    assert list(result.value["a"]["w"]) == [2, 2]
    assert [client["id"] for client in result.rejected] == ["odd"]


def test_two_arrays_with_one_name_are_refused():
    one = np.float32([1])
    with pytest.raises(aggrex.InputError, match="a.b"):
        mean([{"a.b": one, "a": {"b": one}}])


def test_paths_and_arrays_mix(tmp_path):
    def model(v):
        return {"fc": {"weight": np.full(3, v, ml_dtypes.bfloat16)}}

    paths = [
        harness.save(tmp_path / f"{v}.safetensors", {"fc.weight": model(v)["fc"]["weight"]}, count)
        for v, count in [(1, {"num_examples": "3"}), (5, {"num_examples": "1"})]
    ]
    assert repr(mean(paths)) == repr({"fc.weight": model(2)["fc"]["weight"]})
    assert repr(mean([str(paths[0]), model(7)], weights={0: 1, 1: 1})) == repr(model(4))
    assert repr(mean(paths, base=model(0))) == repr(model(2))
    with pytest.raises(aggrex.InputError, match="absent.safetensors"):
        mean([*paths, tmp_path / "absent.safetensors"])
    with pytest.raises(aggrex.UsageError, match="twice"):
        mean([paths[0], paths[0]])
