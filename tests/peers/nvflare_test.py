"""aggrex.nvflare in NVFlare's simulator, and beside NVFlare's own running sum."""

import subprocess
import sys
import types

import aggrex
import numpy as np
import pytest
import torch
from aggrex.nvflare import ModelAggregator
from nvflare.apis.fl_context import FLContext
from nvflare.app_common.abstract.fl_model import FLModel, ParamsType
from nvflare.app_common.abstract.model import make_model_learnable
from nvflare.app_common.aggregators.weighted_aggregation_helper import WeightedAggregationHelper
from nvflare.app_common.app_constant import AppConstants

CLIENT = """
import numpy as np
import nvflare.client as flare

flare.init()
step, steps = {"site-1": (1, 3), "site-2": (50, 1), "site-3": (np.nan, 9)}[flare.get_site_name()]
while flare.is_running():
    params = {name: w + step for name, w in flare.receive().params.items()}
    flare.send(flare.FLModel(params=params, meta={"NUM_STEPS_CURRENT_ROUND": steps}))
"""
JOB = """
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe import SimEnv
from aggrex.nvflare import ModelAggregator

aggregator = ModelAggregator("clip(norm=10) | mean | sgd(momentum=0.5)", state=f"{FOLDER}/state")
NumpyFedAvgRecipe(
    model=[0.0] * 4, min_clients=3, num_rounds=2, train_script="client.py", aggregator=aggregator
).execute(SimEnv(num_clients=3, workspace_root=FOLDER))
"""


def test_a_simulator_job_clips_keeps_momentum_and_leaves_a_site_out(tmp_path):
    (tmp_path / "client.py").write_text(CLIENT)
    (tmp_path / "job.py").write_text(f"FOLDER = {str(tmp_path)!r}\n{JOB}")
    done = subprocess.run(
        [sys.executable, "job.py"], cwd=tmp_path, capture_output=True, text=True, timeout=400
    )
    log = done.stdout + done.stderr
    assert done.returncode == 0 and "left out site site-3" in log, log
    # Each round's mean step is (3 * 1 + 1 * 5) / 4 = 2, and momentum adds 1 to the second.
    (saved,) = tmp_path.rglob("server.npy")
    np.testing.assert_allclose(np.load(saved), [5] * 4, rtol=1e-6)
    assert aggrex.State.load(tmp_path / "state").rounds == 2


def site(name, params, steps=1, kind=ParamsType.FULL, **metrics):
    meta = {"client_name": name, "NUM_STEPS_CURRENT_ROUND": steps}
    return FLModel(params_type=kind, params=params, meta=meta, metrics=metrics)


def one_round(aggregator, base, sites):
    aggregator.fl_ctx = FLContext()
    if base:
        aggregator.fl_ctx.set_prop(AppConstants.GLOBAL_MODEL, make_model_learnable(base, {}))
    aggregator.reset_stats()
    for model in sites:
        aggregator.accept_model(model)
    return aggregator.aggregate_model()


@pytest.mark.parametrize("base", [None, {"w": torch.ones(50)}])
@pytest.mark.parametrize("kind", [ParamsType.FULL, ParamsType.DIFF])
def test_agrees_with_the_running_sum_and_leaves_bad_sites_out(base, kind):
    torch.manual_seed(0)
    sites = [
        site("shape", {"w": torch.ones(3)}, kind=kind),
        site("nan", {"w": torch.full([50], torch.nan)}, kind=kind, loss=99),
        site("weight", {"w": torch.ones(50)}, -1, kind),
    ]
    theirs = WeightedAggregationHelper()
    for i in range(4):
        w = torch.randn(50)
        offloaded = types.SimpleNamespace(materialize=lambda w=w: w)
        sites.append(site(f"s{i}", {"w": offloaded if i else w}, i + 1, kind, loss=i))
        theirs.add({"w": w, "loss": i}, (i + 1) * (2 if i == 3 else 1), f"s{i}", 0)
    expected = theirs.get_result()

    aggregator = ModelAggregator(aggregation_weights={"s3": 2})
    ours = one_round(aggregator, base, [*sites, sites[-1]])
    assert ours.params_type == (ParamsType.FULL if base else kind)
    torch.testing.assert_close(
        ours.params["w"], expected["w"] + bool(base and kind != ours.params_type)
    )
    assert ours.metrics == {"loss": pytest.approx(expected["loss"])}
    rejected = {client["id"] for client in aggregator.result.rejected}
    assert rejected == {"shape", "nan", "weight", "s3 (reply 2)"}


@pytest.mark.parametrize("order", [1, -1])
def test_whole_models_and_differences_mix(order):
    sites = [
        site("a", {"w": np.float32([12])}),
        site("b", {"w": np.float32([4])}, 1, ParamsType.DIFF),
    ]
    assert one_round(ModelAggregator(), {"w": np.float32([10])}, sites[::order]).params == {"w": 13}


def test_partial_sites_and_a_round_without_a_good_one():
    base = {"a": np.float32([1]), "b": np.float32([2])}
    sites = [
        site("x", {"a": np.float32([5])}),
        site("y", {"a": np.float32([7]), "b": np.float32([9])}),
    ]
    assert one_round(ModelAggregator(partial=True), base, sites).params == {"a": 6, "b": 9}
    assert one_round(ModelAggregator(), base, sites).params == {"a": 7, "b": 9}
    assert one_round(ModelAggregator(), base, sites[:1]).params == base
