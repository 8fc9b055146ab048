"""The spec in its three spellings, state files, and the commands that describe plugins."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.harness import aggregate, refused, run, save

SAMPLES = Path("tests/samples").absolute()
CANONICAL = (
    "zero(norm=100, order=inf) | clip(adaptive={initial=2, target_quantile=0.5}) | "
    'route(match="*.bias", to="mean") | drive(scaling=min_distortion) | mean'
)


def explained(spec, *options):
    return run("explain", "--spec", spec, *options).stdout


@pytest.mark.parametrize("name", ["spec_v1.txt", "spec_v1.txtpb", "spec_v1.json"])
def test_each_spelling_is_the_same_pipeline(name):
    assert explained(f"@{SAMPLES / name}") == explained(CANONICAL)


def test_the_printed_spec_parses_to_itself():
    printed = explained(CANONICAL).splitlines()[0]
    assert "learning_rate=0.2" in printed and "rotation=hadamard" in printed
    assert explained(printed).splitlines()[0] == printed


@pytest.mark.parametrize(
    "spec, cause, pointed_at",
    [
        ("clip(norm=1) | maen", "did you mean 'mean'?", "maen"),
        ("clip(nrom=1) | mean", "did you mean 'norm'?", "nrom"),
        ("clip(adaptive={intial=1}) | mean", "did you mean 'initial'?", "intial"),
        ("drive(scaling=unbaised) | mean", "did you mean 'unbiased'?", "unbaised"),
        ("clip(norm=one) | mean", "takes number values", "one"),
        ("clip(norm=nan) | mean", "takes number values", "nan"),
        ("clip(norm=1,5) | mean", "no field '5'", "5"),
        ("clip(norm=1, norm=2) | mean", "given twice", "norm=2"),
        ("clip(norm=1 | mean", "expected ',' or ')'", "| mean"),
        ("clip(norm=1) mean", "expected '|'", "mean"),
        ('route(match="x) | mean', "never closed", '"x'),
        ("route(match=“x”) | mean", "plain", "“"),
        ("/tmp/libevil.so | mean", "no plugin named", "/tmp"),
    ],
)
def test_an_error_points_at_its_cause(spec, cause, pointed_at):
    first, line, mark = run("explain", "--spec", spec, status=2).stderr.splitlines()
    assert cause in first
    assert line[mark.index("^") :].startswith(pointed_at)


@pytest.mark.parametrize(
    "spec, cause",
    [
        ("clip(norm=1)", "must end in a reducer"),
        ("mean | clip(norm=1)", "cannot follow the reducer"),
        ("threads | mean", "is an executor"),
        ("clip(norm=1) | " * 300 + "mean", "limit of 256"),
    ],
    ids=range(4),
)
def test_a_pipeline_of_the_wrong_shape_is_refused(spec, cause):
    assert cause in run("explain", "--spec", spec, status=2).stderr


def test_explain_shows_placed_types_and_bytes(tmp_path):
    model = {
        "fc.bias": np.zeros(3, np.float16),
        "fc.weight": np.zeros((400, 1000), np.float32),
        "n": np.int64(0),
    }
    text = explained("drive | mean", "--like", save(tmp_path / "m.safetensors", model))
    member = "<fc=<bias=float16[3],weight=float32[400,1000]>,n=int64>"
    assert f"{{{member}}}@CLIENTS" in text and f"{member}@SERVER" in text
    assert 50000 < int(text.split("Per client:")[1].split()[0]) < 52500


def test_plugins_lists_names_and_fields():
    listing = run("plugins").stdout
    assert all(
        f"\n  {name} " in listing for name in ("mean", "clip", "drive", "robust", "subrounds")
    )
    assert "adaptive.target_quantile (number, default 0.8)" in run("plugins", "clip").stdout


def test_a_stored_state_of_version_1_opens(tmp_path):
    shutil.copyfile(SAMPLES / "state_v1.bin", tmp_path / "state")
    got = aggregate(tmp_path, "clip(adaptive={}) | mean", [[5]], "--state", "state")
    assert got.report["round"] == 2
    assert got.measured("clipping_norm") == pytest.approx(np.exp(0.2 * 0.8))


def test_state_takes_new_rates_but_no_other_pipeline_model_or_damage(tmp_path):
    state = ("--state", "state")
    aggregate(tmp_path, "zero(adaptive={}) | mean", [[5]], *state)
    spec = "zero(adaptive={learning_rate=1}) | mean"
    assert aggregate(tmp_path, spec, [[5]], *state).report["round"] == 2
    stored = (tmp_path / "state").read_bytes()
    assert "another pipeline" in refused(tmp_path, "clip(adaptive={}) | mean", [[5]], *state)
    assert "another pipeline" in refused(tmp_path, "zero(norm=1) | mean", [[5]], *state)
    assert "another order" in refused(tmp_path, "zero(adaptive={}, order=2) | mean", [[5]], *state)
    assert "tensor 'x' is float32[2]" in refused(tmp_path, spec, [[5, 6]], *state)
    assert (tmp_path / "state").read_bytes() == stored
    for damaged in (stored[:-1], stored[:20] + b"\xff" + stored[21:]):
        (tmp_path / "state").write_bytes(damaged)
        assert "truncated or altered" in refused(tmp_path, spec, [[5]], *state)
