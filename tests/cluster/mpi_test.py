"""Rounds under mpiexec against the same command on one process, byte for byte."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tests import harness
from tests.codecs.rounds import Split, model
from tests.harness import load, save

PLUGINS = {"AGGREX_PLUGIN_PATH": os.path.abspath("tests/cluster")}
TORCH = Path("tests/samples/torch").absolute()
SIZE = 90_000  # Six blocks, so that each of five ranks has some.

# Every reducer and every codec, and each kind of stage that keeps state.
SPECS = [
    "rotate | quantize(bits=9) | sum",
    "zero(norm=1e4) | clip(adaptive={initial=200}) | drive | mean | adam(learning_rate=0.1)",
    'route(match="half", to="entropy(step=0.5) | mean") | eden(bits=2.5) | mean',
    'route(match="double", to="identity | mean") | error_feedback | top_k(fraction=0.1) | mean',
    "secure_sum(lower=-8, upper=8) | mean",
    "discretize(step=0.05, stochastic=true) | dp_mean(clip=9, noise_multiplier=0, "
    "clients_per_round=4, delta=1e-5)",
    "drive(rotation=none) | median | yogi(learning_rate=0.1)",
    "top_k(fraction=0.2) | nnm | trimmed_mean(fraction=0.25)",
    "clip(norm=300) | krum",
    "bulyan",
    "bucket(size=2) | geometric_median",
    "quantize(bits=4, range=adaptive) | centered_clip(radius=300)",
]


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def launch(ranks, *args, status=0, folders=None):
    """With `folders`, each rank works in its own, as on a machine with its own disk."""
    command = [harness.AGGREX, *map(str, args)]
    if ranks:
        command += ["--executor", "mpi"]
        each = [[":", "-n", "1", "-wdir", os.path.abspath(f), *command] for f in folders or []]
        if folders:
            command = harness.mpiexec(1)[:-2] + [word for one in each for word in one][1:]
        else:
            command = harness.mpiexec(ranks) + command
    env = os.environ | harness.MPI_ON_LOOPBACK | PLUGINS
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == status if status is not None else done.returncode, done.stderr
    return done


def outcome(ranks, *args, folders=None):
    """The output's bytes, the state's and the report. With no ranks, on one process."""
    out, state = (Path(f"{name}{ranks}.safetensors").absolute() for name in ("out", "state"))
    args = "aggregate", "--state", state, "--report", "-", "-o", out, *args
    report = json.loads(launch(ranks, *args, folders=folders).stdout)
    team = report.get("diagnostics", report["measurements"]).pop("team", {"ranks": 0})
    assert team["ranks"] == ranks
    report["rejected"].sort(key=str)
    return out.read_bytes(), state.read_bytes(), report


def same_on(ranks, *args):
    expected = outcome(0, *args)
    assert outcome(ranks, *args) == expected
    return expected[2]


def clients(count, change=None):
    models = [model(i + 1, SIZE) for i in range(count)]
    if change:
        change(models)
    return [
        save(f"c{i}.safetensors", m, {"num_examples": str(i + 2)}) for i, m in enumerate(models)
    ]


def based(spec):
    return "--spec", spec, "--seed", 5, "--base", save("base.safetensors", model(0, SIZE))


def one_line(done):
    (line,) = done.stderr.splitlines()
    return line


@pytest.mark.parametrize("spec", SPECS)
def test_gives_the_bits_of_one_machine(spec):
    options, inputs = based(spec), clients(7)
    # Each round starts from the last one's state. The last has more ranks than clients.
    rounds = {
        ranks: (*options, *inputs[:count]) for ranks, count in [(1, 7), (2, 7), (3, 7), (5, 4)]
    }
    expected = []
    for ranks, args in rounds.items():
        if expected:
            Path(f"state{ranks}.safetensors").write_bytes(expected[-1][1])
        expected.append(outcome(0, *args))
    with ThreadPoolExecutor(len(rounds)) as pool:  # Most of a run is MPI waiting as it loads.
        assert list(pool.map(lambda ranks: outcome(ranks, *rounds[ranks]), rounds)) == expected


def test_runs_an_outside_plugin_unchanged():
    values = np.random.default_rng(0).normal(size=(4, SIZE)).astype("f4")
    inputs = [save(f"c{i}.safetensors", v) for i, v in enumerate(values)]
    assert same_on(3, "--spec", "largest", "--seed", 1, *inputs)["measurements"]["largest"]["wins"]
    assert (load("out3.safetensors")["x"] == values.max(0)).all()


@pytest.mark.parametrize("spec", ["mean", "median"])
def test_a_model_of_several_windows(spec):
    values = np.random.default_rng(0).integers(99, size=(3, 4_300_000)).astype("f2")
    inputs = [save(f"c{i}.safetensors", v) for i, v in enumerate(values)]
    same_on(2, "--spec", spec, "--seed", 1, *inputs)


def spoil(models):
    models[1]["weight"][-1] = np.nan
    models[3]["half"] = models[3]["half"][1:]
    models[6]["mask"][1] = 0


@pytest.mark.parametrize("spec", ["mean", "krum"])
def test_skips_the_same_clients_and_finds_shared_infinities_without_a_base(spec):
    options = "--spec", spec, "--seed", 1, "--bad-clients", "skip"
    report = same_on(3, *options, *clients(7, spoil))
    assert sorted(client["id"][:2] for client in report["rejected"]) == ["c1", "c3", "c6"]
    assert load("out3.safetensors")["mask"][1] == -np.inf


def test_a_rank_needs_only_its_own_files():
    inputs = clients(5)
    expected = outcome(0, "--seed", 1, *inputs)
    for folder, own in ("a", inputs[:3]), ("b", inputs[3:]):
        os.mkdir(folder)
        for name in own:
            shutil.move(name, folder)
    assert outcome(2, "--seed", 1, *inputs, folders="ab") == expected

    args = "aggregate", "--spec", "median", "-o", "out.safetensors", *inputs
    assert "c3.safetensors" in one_line(launch(2, *args, status=1, folders="ab"))


def test_ranks_vote_on_tied_tensors_and_partial_clients():
    def tied(value, head):
        return {"wte.weight": [[value] * 2] * 2, "lm_head.weight": [[head] * 2] * 2, "bias": [0]}

    copies, untied = save("copies.safetensors", tied(6, 6)), save("untied.safetensors", tied(3, 5))
    options = "--seed", 1, "--bad-clients", "skip"
    report = same_on(3, *options, TORCH / "tied1.pt", copies, untied)
    assert "tied in the other models" in report["rejected"][0]["reason"]

    for state in Path().glob("state*"):
        state.unlink()
    inputs = [save(f"p{i}.safetensors", {n: [i, 1] for n in s}) for i, s in enumerate(["ab", "bc"])]
    same_on(2, "--seed", 1, "--partial", *inputs)


@pytest.mark.parametrize("reducer", ["mean", "median"])
def test_messages_and_partials(tmp_path, reducer):
    split = Split(tmp_path, model(0, SIZE))
    split.prepare(f"drive | {reducer}")
    messages = [split.encode(f"c{i}", model(i + 1, SIZE)) for i in range(4)]
    options = "--round", "round", *split.base, "--bad-clients", "skip"
    assert len(same_on(3, *options, *messages, messages[0])["rejected"]) == 1
    if reducer == "mean":
        for ranks in 0, 2:
            launch(ranks, "partial", "--round", "round", "-o", f"partial{ranks}", *messages[:3])
        assert Path("partial0").read_bytes() == Path("partial2").read_bytes()
        bits, _, _ = outcome(2, *options, messages[3], "partial2")
        assert bits == Path("out0.safetensors").read_bytes()


@pytest.mark.parametrize("reducer", ["dp_mean(", "distributed_dp(dropouts=0, colluders=0, "])
def test_noise_is_added_once_and_charged_once(reducer):
    spec = f"{reducer}clip=1, noise_multiplier=2, clients_per_round=4, delta=1e-5)"
    inputs = [save(f"c{i}.safetensors", np.zeros(SIZE, "f4")) for i in range(4)]
    one, three = (outcome(ranks, "--spec", spec, "--deltas", *inputs) for ranks in (0, 3))
    assert three[1] == one[1]
    # Noise from each of the three ranks would make it 0.87.
    assert load("out3.safetensors")["x"].std() == pytest.approx(2 / 4, rel=0.03)


@pytest.mark.parametrize("spec", ["mean", "krum"])
def test_an_error_on_one_rank_ends_all_with_one_message(spec):
    def late_nan(models):
        models[4]["weight"][-1] = np.nan

    args = "aggregate", *based(spec), "-o", "out.safetensors", *clients(5, late_nan)
    line = one_line(launch(3, *args, status=1))
    assert "'c4.safetensors'" in line and "NaN" in line
    assert not list(Path().glob("*out*"))


def test_ranks_that_see_other_files_are_refused():
    for i, folder in enumerate("ab"):
        os.mkdir(folder)
        for name in "base", "c0", "c1":
            save(f"{folder}/{name}.safetensors", [i])
    Path("a/list").write_text("c0.safetensors\nc1.safetensors\n")
    args = "aggregate", "--base", "base.safetensors", "-o", "out.safetensors", "@list"
    assert "rank 1: the list" in one_line(launch(2, *args, status=2, folders="ab"))
    shutil.copy("a/list", "b")
    assert "differ in the base" in one_line(launch(2, *args, status=1, folders="ab"))
    assert launch(2, *args, "--spec", "meen", status=2, folders="ab").stderr.count("aggrex:") == 1
    assert not list(Path().glob("*/*out*"))


@pytest.mark.parametrize("reducer, victim", [("mean", 0), ("mean", 2), ("median", 1)])
def test_a_killed_rank_leaves_the_old_output_and_state(reducer, victim):
    args = *based(f"fatal | {reducer} | adam(learning_rate=0.1)"), *clients(3)
    outcome(3, *args)
    before = {path: path.read_bytes() for path in Path().glob("[!.]*")}
    ids = ",".join("fatal" if i == victim else str(i) for i in range(3))
    files = "--state", "state3.safetensors", "-o", "out3.safetensors"
    assert "signal 9" in launch(3, "aggregate", "--ids", ids, *files, *args, status=None).stdout
    assert {path: path.read_bytes() for path in Path().glob("[!.]*")} == before
    assert outcome(3, *args)[2]["round"] == 2
