"""The robust rules against Flower's and ByzFL's own code, and server steps against torch.optim."""

import aggrex
import byzfl
import numpy as np
import pytest
import torch
from flwr.server.strategy import aggregate as flower
from flwr.serverapp.strategy.fedtrimmedavg import trim_mean

from tests.harness import DTYPES, aggregate, load, run, save


def peers(n):
    """Each spec that n clients allow, with a peer's code for the same definition."""

    def results(x):
        return [([row], 1) for row in x]

    f = n // 5
    yield "median", byzfl.Median()
    yield "median", lambda x: flower.aggregate_median(results(x))[0]
    yield "trimmed_mean(fraction=0.2)", byzfl.TrMean(f)
    yield "trimmed_mean(fraction=0.2)", lambda x: trim_mean(x, 0.2)
    yield "centered_clip(radius=2)", byzfl.CenteredClipping(tau=2.0)
    yield "geometric_median", byzfl.GeometricMedian(nu=1e-6, T=1000)
    yield f"nnm(byzantine={f}) | median", lambda x: byzfl.Median()(byzfl.NNM(f)(x))
    if n < 5:
        return
    yield f"krum(byzantine={f})", lambda x: flower.aggregate_krum(results(x), f, 0)[0]
    yield f"krum(byzantine={f}, select=3)", lambda x: flower.aggregate_krum(results(x), f, 3)[0]
    # ByzFL scores one neighbour more, and multi-Krum averages n - f clients.
    yield f"krum(byzantine={f})", byzfl.Krum(f + 1)
    yield f"krum(byzantine={f}, select={n - f - 1})", byzfl.MultiKrum(f + 1)
    if n < 100:  # Flower measures all distances anew for each pick.
        g = (n - 3) // 4
        yield (
            f"bulyan(byzantine={g})",
            lambda x: flower.aggregate_bulyan(results(x), g, flower.aggregate_krum, to_keep=0)[0],
        )


@pytest.mark.parametrize(
    ("n", "dtype"),
    [*[(n, "F32") for n in [1, 3, 4, 15, 32, 1001]], (16, "F64"), (15, "F16"), (15, "BF16")],
)
def test_rules(tmp_path, n, dtype):
    size = 8 if n > 100 else 400
    rows = np.random.default_rng(n).normal(size=(n, size)).astype(DTYPES[dtype])
    rows[: n // 5] *= -4
    files = [save(tmp_path / f"{i:04}.safetensors", row) for i, row in enumerate(rows)]
    out = tmp_path / "out.safetensors"
    slack = {"F64": 1e-8, "F32": 1e-6, "F16": 1e-3, "BF16": 8e-3}[dtype]
    for spec, peer in peers(n):
        run("aggregate", "--spec", spec, "--deltas", "-o", out, *files)
        close = np.isclose(load(out)["x"].astype(float), peer(rows.astype(float)), slack, slack)
        # Short floats are often equally near the median, and Flower then takes either.
        assert close.mean() >= (0.95 if "bulyan" in spec and "16" in dtype else 1), spec


def test_tied_values(tmp_path):
    rows = np.random.default_rng(0).integers(-2, 3, (20, 500)).astype(np.float32)
    for spec, peer in peers(20):
        if spec.startswith(("median", "trimmed")):
            got = aggregate(tmp_path, spec, rows).value["x"]
            assert np.array_equal(got, peer(rows.astype(float)).astype(np.float32))


@pytest.mark.parametrize(
    ("step", "optimiser", "options"),
    [
        ("sgd(learning_rate=0.7)", torch.optim.SGD, {"lr": 0.7}),
        ("sgd(momentum=0.9)", torch.optim.SGD, {"lr": 1, "momentum": 0.9}),
        (
            "sgd(learning_rate=0.3, momentum=0.9, nesterov=true)",
            torch.optim.SGD,
            {"lr": 0.3, "momentum": 0.9, "nesterov": True},
        ),
        ("adam(learning_rate=0.01)", torch.optim.Adam, {"lr": 0.01}),
        (
            "adam(learning_rate=0.1, beta1=0.5, beta2=0.9, epsilon=0.001)",
            torch.optim.Adam,
            {"lr": 0.1, "betas": (0.5, 0.9), "eps": 1e-3},
        ),
        ("adagrad(learning_rate=0.1)", torch.optim.Adagrad, {"lr": 0.1}),
        (
            "adagrad(learning_rate=0.1, initial_accumulator=0.1)",
            torch.optim.Adagrad,
            {"lr": 0.1, "initial_accumulator_value": 0.1},
        ),
    ],
)
def test_ten_rounds(tmp_path, step, optimiser, options):
    """Ten processes give the bits of one, and torch's values."""
    random = np.random.default_rng(1)
    base = {"x": random.normal(size=20000).astype(np.float32)}
    parameter = torch.tensor(base["x"], dtype=torch.float64)
    theirs = optimiser([parameter], **options)
    process = aggrex.Process(f"mean | {step}", like=base)
    state = process.initialize()
    for _ in range(10):
        deltas = (random.normal(size=(3, 20000)) / 50).astype(np.float32)
        parameter.grad = -torch.tensor(deltas).double().mean(0)
        theirs.step()
        result = process.next(state, [{"x": delta} for delta in deltas], base=base, deltas=True)
        state = result.state
        base = aggregate(
            tmp_path, f"mean | {step}", deltas, "--deltas", "--state=s", base=base
        ).value
        assert base["x"].tobytes() == result.value["x"].tobytes()
        np.testing.assert_allclose(base["x"], parameter.numpy(), rtol=1e-6, atol=1e-6)
