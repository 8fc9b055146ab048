"""Pipelines that would void a protection are refused, and their safe neighbours are not."""

import pytest

from tests.harness import aggregate, refused

SECURE = "secure_sum(lower=-8, upper=8)"
BUDGET = "clip=1, noise_multiplier=1, clients_per_round=7, delta=1e-5"
DP = f"dp_mean({BUDGET})"
DDP = f"distributed_dp({BUDGET})"
CLIENTS = [{"a": [i, 1], "b": [2]} for i in range(7)]
OPTIONS = {"base": CLIENTS[0]}


@pytest.mark.parametrize(
    "spec, reason, advice",
    [
        *[
            (f"{SECURE} | {after}", "only the clients' sum", "before it")
            for after in ["median", "krum(byzantine=1)", "clip(norm=1) | mean", DP, "drive | mean"]
        ],
        *[
            (f"{codec} | {hidden}", "client by client", "rotate")
            for codec in ["drive", "eden(bits=2)", "quantize(bits=8)", "top_k(fraction=0.5)"]
            for hidden in [f"{SECURE} | mean", DDP]
        ],
        (f"nnm(byzantine=1) | {SECURE} | mean", "robust reducer", "trimmed_mean"),
        (f"nnm(byzantine=1) | {DP}", "robust reducer", "trimmed_mean"),
        (f"bucket(size=2) | {DP}", "robust reducer", "trimmed_mean"),
        (f"clip(norm=1) | drive | {DP}", "may raise the norm", "after it"),
        (f"clip(norm=1) | error_feedback | top_k(fraction=0.5) | {DP}", "may raise", "after it"),
        (f'route(match="a", to="mean") | {DP}', "only some tensors", "whole model"),
        (f'route(match="a", to="{DP}") | mean', "only some tensors", "whole model"),
        (f'route(match="a", to="{DP}") | {DP}', "norms would add up", "whole model"),
        (f"zero(adaptive={{initial=1}}) | {DP}", "without noise", "fixed value"),
        (f"clip(adaptive={{initial=1}}) | {DDP}", "without noise", "adaptive="),
    ],
)
def test_refused(tmp_path, spec, reason, advice):
    message = refused(tmp_path, spec, CLIENTS, "--state", "state", status=2, **OPTIONS)
    assert reason in message and advice in message


@pytest.mark.parametrize("spec", [f"median | {DP}", f"{DP} | median", f"{DDP} | sum"])
def test_noise_cannot_be_put_on_another_reducer(tmp_path, spec):
    assert "reducer" in refused(tmp_path, spec, CLIENTS, status=2, **OPTIONS)


@pytest.mark.parametrize(
    "spec",
    [
        f"zero(norm=9) | clip(adaptive={{initial=1}}) | rotate | {SECURE} | mean | sgd",
        f"drive | {DP}",
        f"drive | clip(norm=1) | {DP} | adam(learning_rate=0.1)",
        f"zero(norm=9) | {DDP} | sgd(momentum=0.9)",
    ],
)
def test_accepted(tmp_path, spec):
    done = aggregate(tmp_path, spec, CLIENTS, "--state", "state", **OPTIONS)
    assert len(done.report["accepted"]) == 7
