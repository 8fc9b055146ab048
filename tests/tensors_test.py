"""What happens to each tensor, and to a client that is bad."""

import itertools
import json

import numpy as np
import pytest

from tests.harness import aggregate, load, refused, run, save

SKIP = ("--bad-clients", "skip")
INF = np.inf


def test_names_shapes_and_dtypes_are_kept(tmp_path):
    def client(v):
        return {
            "scalar": np.float64(v),
            "empty": np.zeros((0, 3), np.float16),
            "é.long": np.full((3, 20000), v, np.float32),
            "complex": np.complex64([v * 1j]),
            "count": np.uint16([[v]]),
        }

    got = aggregate(tmp_path, "mean", [client(1), client(3)]).value
    assert got.keys() == client(2).keys()
    for name, expected in client(2).items():
        np.testing.assert_array_equal(got[name], expected, strict=True)


@pytest.mark.parametrize(
    "odd, cause",
    [
        ({"a": [9]}, "tensor 'b' is missing"),
        ({"a": [9], "b": [9], "c": [9]}, "tensor 'c' is extra"),
        ({"a": [9], "b": [[9]]}, "tensor 'b' is float32[1,1] where float32[1] is expected"),
        ({"a": [9], "b": np.int32([9])}, "tensor 'b' is int32[1]"),
        ({"a": [9], "b": [np.nan]}, "tensor 'b' is not finite: it holds NaN"),
        ({"a": [-INF], "b": [9]}, "tensor 'a' is not finite: it holds an infinity"),
    ],
)
@pytest.mark.parametrize("place", range(3))
def test_the_odd_client_is_blamed_wherever_it_stands(tmp_path, odd, cause, place):
    clients = [{"a": [1], "b": [1]}, {"a": [3], "b": [3]}]
    clients.insert(place, odd)
    assert f"client 'c{place}.safetensors': {cause}" in refused(tmp_path, "mean", clients)
    got = aggregate(tmp_path, "mean", clients, *SKIP)
    assert (got.value["a"].item(), got.value["b"].item(), got.report["total_weight"]) == (2, 2, 2)
    (rejected,) = got.report["rejected"]
    assert rejected["id"] == f"c{place}.safetensors" and cause in rejected["reason"]
    assert rejected["id"] in got.summary


def test_the_base_outranks_a_majority_and_a_tie_fails(tmp_path):
    clients = [{"a": [1]}, {"b": [2]}, {"b": [3]}]
    assert aggregate(tmp_path, "mean", clients, *SKIP, base={"a": [0]}).value["a"] == 1
    message = refused(tmp_path, "mean", clients[:2], *SKIP)
    assert "no majority" in message and "tensor '" in message


def test_a_nan_in_the_last_block_leaves_no_trace_in_the_first(tmp_path):
    late = np.full(100000, 3e38, np.float32)
    late[-1] = np.nan
    got = aggregate(tmp_path, "sum", [np.ones_like(late), late, late], *SKIP)
    assert (got.value["x"] == 1).all()
    assert "every client is bad" in refused(tmp_path, "sum", [late], *SKIP)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("spec", ["mean", "zero(norm=9) | clip(norm=9) | mean"])
@pytest.mark.parametrize("with_base", [False, True])
def test_shared_infinities_pass_through_and_count_toward_no_norm(tmp_path, dtype, spec, with_base):
    base, *clients = (np.array([-INF, v, INF, INF], dtype) for v in (0, 1, 3))
    got = aggregate(tmp_path, spec, clients, base=base if with_base else None)
    assert got.value["x"].tolist() == [-INF, 2, INF, INF]


@pytest.mark.parametrize("odd", [[INF, 9], [0, 9], [np.nan, 9], [-INF, INF]])
@pytest.mark.parametrize("base", [None, [-INF, 0]])
def test_infinities_that_differ_make_a_client_bad(tmp_path, odd, base):
    paths = [
        save(tmp_path / f"{i}.safetensors", c) for i, c in enumerate([odd, [-INF, 1], [-INF, 3]])
    ]
    options = ["--base", save(tmp_path / "base.safetensors", base)] if base else []
    run("aggregate", *SKIP, *options, "-o", tmp_path / "out.safetensors", *paths)
    assert load(tmp_path / "out.safetensors")["x"].tolist() == [-INF, 2]


def test_a_base_with_nan_is_not_blamed_on_clients(tmp_path):
    assert "the base model: tensor 'x' holds NaN" in refused(
        tmp_path, "clip(norm=1) | mean", [[1]], *SKIP, base=[np.nan]
    )


@pytest.mark.parametrize(
    "weight, cause",
    [(-1, "negative"), (INF, "not finite"), (np.nan, "not finite"), (1e300, "limits")],
)
def test_a_bad_weight_makes_the_client_bad(tmp_path, weight, cause):
    assert cause in refused(tmp_path, "mean", [[1], [5]], weights=[2, weight])
    assert aggregate(tmp_path, "mean", [[1], [5]], *SKIP, weights=[2, weight]).value["x"] == 1


def test_weights_from_a_file_follow_their_clients(tmp_path):
    paths = [save(tmp_path / "c10.safetensors", [0]), save(tmp_path / "c2.safetensors", [4])]
    (tmp_path / "w.json").write_text(json.dumps({"c2": 3, "c10": 1}))
    for order in itertools.permutations(paths):
        run(
            "aggregate",
            "--weights",
            tmp_path / "w.json",
            "-o",
            tmp_path / "out.safetensors",
            *order,
        )
        assert load(tmp_path / "out.safetensors")["x"] == 3


def test_weights_from_metadata(tmp_path):
    out = tmp_path / "out.safetensors"
    paths = [
        save(tmp_path / f"{n}.safetensors", [v], {"num_examples": n})
        for n, v in [("1", 0), ("3", 4)]
    ]
    run("aggregate", "-o", out, *paths)
    assert load(out)["x"] == 3
    run("aggregate", "--spec", "sum", "-o", out, *paths)
    assert load(out)["x"] == 4
    bare = save(tmp_path / "bare.safetensors", [1])
    assert "num_examples" in run("aggregate", "-o", out, *paths, bare, status=1).stderr


def test_differences_are_added_to_a_base_and_bounds_need_one_or_the_other(tmp_path):
    assert aggregate(tmp_path, "mean", [[1], [3]], "--deltas", base=[10]).value["x"] == 12
    args = ["aggregate", "--spec", "clip(norm=1) | mean", "-o", "o.safetensors", "c0.safetensors"]
    assert "--base" in run(*args, status=2, cwd=tmp_path).stderr


@pytest.mark.parametrize(
    "name, options",
    [
        ("bn.running_var", []),
        ("bn/moving_variance:0", []),
        ("batch_stats.bn.var", []),
        ("ema", ["--buffers", "e*"]),
    ],
)
def test_running_statistics_skip_codecs_but_are_clipped(tmp_path, name, options):
    client = {name: [0.6, 4], "w": np.sqrt(8.64 / 2048, dtype=np.float32).repeat(2048)}
    got = aggregate(tmp_path, "clip(norm=2.5) | drive | mean", [client], *options).value
    np.testing.assert_allclose(got[name], [0.3, 2], rtol=1e-6)
    assert not np.allclose(got["w"], client["w"] / 2, rtol=0.01)


def test_names_stay_text_on_a_terminal(tmp_path):
    message = refused(tmp_path, "mean", [{"\x1b[2J\nx": [np.nan]}])
    assert "\x1b" not in message and "'\\x1b[2J\\nx'" in message
