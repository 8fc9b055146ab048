"""Folders, and clients that saved one model in different ways."""

import json
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors

from tests.harness import aggregate, load, refused, run, save

TORCH = Path("tests/samples/torch").absolute()
INDEX = "model.safetensors.index.json"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lists(model):
    return {name: value.tolist() for name, value in model.items()}


def mean(*args):
    run("aggregate", "-o", "out.safetensors", *args)
    return lists(load("out.safetensors"))


def refusal(*args, status=1):
    message = run("aggregate", "-o", "refused", *args, status=status).stderr
    assert not Path("refused").exists()
    return message


def folder(name, model, layout=None, weights="model.safetensors", **files):
    """`layout` lists each shard's tensors; `files` become NAME.json."""
    path = Path(name)
    path.mkdir()
    for stem, content in files.items():
        (path / f"{stem}.json").write_text(json.dumps(content))
    if layout is None:
        save(path / weights, model, {"format": "pt"})
        return path
    index = {}
    for i, names in enumerate(layout, 1):
        shard = f"model-{i:05}-of-{len(layout):05}.safetensors"
        save(path / shard, {name: model[name] for name in names}, {"format": "pt"})
        index |= dict.fromkeys(names, shard)
    (path / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": index}))
    return path


def abc(value):
    return {"a": [value], "b": [value * 2], "c": [value * 3]}


def names_in(path):
    return sorted(file.name for file in Path(path).iterdir())


def test_shards_in_another_order():
    first, second = folder("x", abc(1), ["a", "bc"]), folder("y", abc(3), ["c", "b", "a"])
    save(second / "model-00004-of-00004.safetensors", abc(99))
    assert mean(first, second) == abc(2)
    (second / "model-00002-of-00003.safetensors").unlink()
    assert "'model-00002-of-00003.safetensors' is missing" in refusal(first, second)
    (first / INDEX).unlink()
    assert "no index" in refusal(first)


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda index: index.update(d=index["a"]), "lacks tensor 'd'"),
        (lambda index: index.pop("c"), "'c', which the index does not list"),
        (lambda index: index.update(a="../x/" + index["a"]), "not a file in the folder"),
    ],
)
def test_an_index_that_disagrees_with_its_shards(edit, cause):
    path = folder("x", abc(1), ["a", "bc"]) / INDEX
    index = json.loads(path.read_text())
    edit(index["weight_map"])
    path.write_text(json.dumps(index))
    assert cause in refusal("x")


def test_a_folder_of_clients_is_not_one_client():
    save(folder("all", abc(1), weights="a.safetensors") / "b.safetensors", abc(2))
    assert "several models" in refusal("all")


def test_a_folder_output_takes_the_layout_and_configuration_of_the_base():
    base = folder("base", abc(0), ["b", "ac"], config={"n": 1}, tokenizer={}, trainer_state={})
    (base / "modeling.py").touch()
    run(
        "aggregate",
        "--base",
        base,
        "-o",
        "new",
        folder("x", abc(1), config={"n": 2}),
        save("y.safetensors", abc(3)),
    )
    assert set(names_in(base)) - set(names_in("new")) == {"trainer_state.json"}
    assert Path("new/config.json").read_text() == '{"n": 1}'
    index = json.loads(Path("new", INDEX).read_text())
    assert index["weight_map"] == json.loads((base / INDEX).read_text())["weight_map"]
    assert index["metadata"]["total_size"] == 12
    assert lists(load(Path("new", index["weight_map"]["a"]))) == {"a": [2], "c": [6]}


def test_a_client_gives_its_configuration_but_no_code_and_no_other_file():
    odd = folder("a", {"other": [1]}, config="odd")
    clients = [folder(name, abc(1), config=name) for name in "cb"]
    (clients[1] / "modeling.py").touch()
    run("aggregate", "--bad-clients", "skip", "-o", "new", odd, *clients)
    assert names_in("new") == ["config.json", "model.safetensors"]
    assert Path("new/config.json").read_text() == '"b"'
    (clients[1] / "vocab.txt").symlink_to("../a/config.json")
    assert "link out of" in refusal(*clients)


def test_writing_into_a_folder_replaces_its_weights_alone():
    out = folder("out", abc(9), notes="mine")
    run("aggregate", "-o", out, folder("x", abc(1), ["a", "bc"]))
    assert names_in(out) == sorted([*names_in("x"), "notes.json"])
    assert mean(out) == abc(1)
    shard = out / "model-00001-of-00002.safetensors"
    assert "one of the inputs" in run("aggregate", "-o", out, shard, status=2).stderr


def test_a_folder_of_links_into_a_cache_is_not_written_through():
    blob = save(Path("blob").absolute(), abc(0))
    Path("base").mkdir()
    Path("base/model.safetensors").symlink_to(blob)
    run("aggregate", "--base", "base", "-o", "base", save("x.safetensors", abc(1)))
    assert (mean("base"), lists(load(blob))) == (abc(1), abc(0))


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "_module.", "_orig_mod.module."])
def test_wrapper_prefixes(tmp_path, prefix):
    plain, wrapped = {"fc.weight": [1]}, {prefix + "fc.weight": [3]}
    assert lists(aggregate(tmp_path, "mean", [plain, wrapped]).value) == {"fc.weight": [2]}
    assert lists(aggregate(tmp_path, "mean", [wrapped, wrapped]).value) == wrapped
    assert lists(aggregate(tmp_path, "mean", [plain], base=wrapped).value) == {
        prefix + "fc.weight": [1]
    }


def test_a_prefix_on_only_some_names(tmp_path):
    plain = {"a": [1], "b": [1]}
    for odd in [{"module.a": [1], "b": [1]}, plain | {"module.a": [2]}]:
        assert "c2.safetensors" in refused(tmp_path, "mean", [plain, plain, odd])
    real = {"module.a": [0], "a": [0]}
    got = aggregate(tmp_path, "mean", [{"module.a": [2]}, {"a": [4]}], "--partial", base=real)
    assert lists(got.value) == {"module.a": [2], "a": [4]}


def tied(value, head=None):
    model = {"wte.weight": [[value] * 2] * 2, "bias": [0]}
    return model if head is None else model | {"lm_head.weight": [[head] * 2] * 2}


def test_tied_weights_count_once_and_are_stored_once():
    clip = ["--deltas", "--spec", "clip(norm=2) | mean"]
    run("aggregate", *clip, "-o", "out.pt", TORCH / "tied1.pt", TORCH / "tied3.pt")
    assert sum("/data/" in name for name in zipfile.ZipFile("out.pt").namelist()) == 2
    assert mean("out.pt") == tied(1, head=1)
    assert safetensors.safe_open("out.safetensors", "np").metadata() == {"format": "pt"}


def test_a_tie_is_shared_storage_or_one_name_or_equal_copies():
    clients = [TORCH / "tied1.pt", folder("x", tied(2)), save("y.safetensors", tied(6, head=6))]
    assert mean(*clients) == mean(*reversed(clients)) == tied(3, head=3)
    run("aggregate", "-o", "new", *clients)
    assert lists(load("new/model.safetensors")) == tied(3)
    assert mean("--base", folder("base", tied(0)), *clients) == tied(3)


def test_a_tie_is_never_forced_on_a_majority():
    untied = save("u.safetensors", tied(3, head=5))
    assert mean(TORCH / "tied1.pt", untied) == tied(2, head=3)
    message = refusal(TORCH / "tied1.pt", TORCH / "tied3.pt", untied)
    assert "u.safetensors" in message and "'lm_head.weight' differ" in message


def test_mixed_precisions(tmp_path):
    clients = [np.array([1], np.float16), np.array([2], ml_dtypes.bfloat16), np.array([6.0])]
    for base, dtype in [(None, np.float64), (np.zeros(1, np.float16), np.float16)]:
        got = aggregate(tmp_path, "mean", clients, base=base).value["x"]
        assert (got.dtype, got.tolist()) == (dtype, [3])


def test_partial_clients(tmp_path):
    clients = [{"a": [1], "b": [10]}, {"a": [5]}, {"b": [20], "c": [7]}]
    got = aggregate(tmp_path, "mean", clients, "--partial", weights=[1, 3, 1])
    assert lists(got.value) == {"a": [4], "b": [15], "c": [7]}


def lora(down, up):
    return {"q.lora_A.weight": down, "q.lora_B.weight": up}


def test_lora_factors(tmp_path):
    clients = [save(f"{v}.safetensors", lora([[v]], [[v]])) for v in (1, 3)]
    summary = run("aggregate", "-o", "o.safetensors", *clients).stderr
    assert "not the mean update. Their norms are 4 and 5, and they are 20% apart." in summary
    # A bound may be there to protect the clients, whose own values the figures would show.
    clipped = aggregate(
        tmp_path, "clip(norm=1) | mean", [lora([[1]], [[1]])], base=lora([[0]], [[0]])
    )
    assert "not the mean update" in clipped.summary and "apart" not in clipped.summary


@pytest.mark.parametrize(("rows", "columns", "tolerance"), [(50, 64, 1e-6), (300, 500, 0.1)])
def test_the_lora_gap_against_numpy(tmp_path, rows, columns, tolerance):
    rng, weights = np.random.default_rng(0), [1, 2, 5]
    downs = (rng.normal(size=(4, columns)) + rng.normal(size=(3, 4, columns))).astype(np.float32)
    ups = rng.normal(size=(3, rows, 4)).astype(np.float32)
    update = np.average(ups.astype(float) @ downs, 0, weights)
    product = np.average(ups, 0, weights) @ np.average(downs, 0, weights)
    got = aggregate(
        tmp_path, "mean", list(map(lora, downs, ups)), weights=weights, base=lora(downs[0], ups[0])
    )
    gap = np.linalg.norm(update - product) / np.linalg.norm(update)
    assert got.measured("relative_gap") == pytest.approx(gap, tolerance)


def test_adapters_of_unequal_rank_or_scale(tmp_path):
    one, two = lora([[1]], [[1]]), lora([[1], [1]], [[1, 1]])
    for clients in [[one, two], [one, two, one]]:
        assert "LoRA rank of 'q.lora_A.weight' is 2, but 1" in refused(tmp_path, "mean", clients)
    adapters = [
        folder(name, one, weights="adapter_model.safetensors", adapter_config={"lora_alpha": alpha})
        for name, alpha in [("x", 8), ("y", 8.0), ("z", 16)]
    ]
    assert "'z': lora_alpha is 16, but 8" in refusal(*adapters)
    run("aggregate", "-o", "new", *adapters[:2])
    assert names_in("new") == names_in("x")
