"""The options of `aggrex aggregate`, and its lists as people type them."""

import json
import os
import pty
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.harness import AGGREX, load, run, save

SAMPLES = Path("tests/samples").absolute()
CLIENTS = ["c10.safetensors", "c2.safetensors"]


@pytest.fixture(autouse=True)
def clients(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("c10.safetensors", [0])
    save("c2.safetensors", [4])


def mean(*args, **options):
    run("aggregate", "-o", "out.safetensors", *args, **options)
    return load("out.safetensors")["x"].item()


def misuse(*args, out="out.safetensors", status=2):
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    message = run("aggregate", "-o", out, *args, status=status).stderr
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    return message


@pytest.mark.parametrize("weights", ["1,3", " 1, 3,", "0.25,+7.5e-1"])
def test_weights_in_order(weights):
    assert mean("--weights", weights, *CLIENTS) == 3


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('{"c2.safetensors": 3, "c10.safetensors": 1}', "utf-8"),
        ('{\r\n"c2": "3", // the larger site\r\n"c10": 1.0, "absent": 9}', "utf-8-sig"),
        ('{"c2": 3, "c10.safetensors": 1}', "utf-16"),
    ],
)
def test_weights_by_name_in_either_order(text, encoding):
    Path("w.json").write_bytes(text.encode(encoding))
    assert mean("--weights", "w.json", *CLIENTS) == 3
    assert mean("--weights", "w.json", *[Path(c).absolute() for c in reversed(CLIENTS)]) == 3


def test_weights_by_id():
    Path("w.json").write_text('{"c2": 1, "c10": 3}')
    assert mean("--weights", "w.json", "--ids", "c2, c10", *CLIENTS) == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"c2": 3}', "no entry for 'c10.safetensors'"),
        ('{"c2": 3, "c10": 1, "c2": 4}', "'c2' is there twice"),
        ('{"c2": "1.000", "c10": 1}', "plain number"),
        ('{"c2": {"n": 3}, "c10": 1}', "straight to a number"),
        ("{\n'c2': 3}", "line 2"),
        ("[1, 3]", "map each client"),
    ],
)
def test_weight_files_that_are_unclear(text, cause):
    Path("w.json").write_text(text)
    assert cause in misuse("--weights", "w.json", *CLIENTS)


def test_a_file_name_that_two_clients_share():
    Path("other").mkdir()
    save("other/c2.safetensors", [1])
    Path("w.json").write_text('{"c2": 3}')
    assert "could mean" in misuse("--weights", "w.json", "c2.safetensors", "other/c2.safetensors")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_of_inputs(encoding):
    save("é 1.safetensors", [8])
    text = '# round 3\r\nc2.safetensors \r\n\r\n  "é 1.safetensors"'
    Path("list.txt").write_bytes(text.encode(encoding))
    assert mean("c10.safetensors", "@list.txt") == 4


def test_a_list_from_a_pipe():
    assert mean("@/dev/stdin", input="\n".join(CLIENTS)) == 2


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--weights", "1,2,3"], "3 weights for 2 inputs"),
        (["--weights", "1;2"], "'1;2' is not a number"),
        (["--weights", ""], "empty"),
        (["--start-rounds", "1,1.5"], "whole numbers"),
        (["--ids", "a"], "--ids names 1"),
        (["--bad-clients", "drop"], "fail or skip"),
        (["--deltas", "--spec", "clip(adaptive={initial=1}) | mean"], "needs --state"),
        (["./c2.safetensors"], "the same file"),
        (["@missing.txt"], "'missing.txt'"),
        (["--report", "c2.safetensors"], "one of the inputs"),
        (["--report", "out.safetensors"], "written twice"),
    ],
)
def test_wrong_usage(args, cause):
    assert cause in misuse(*args, *CLIENTS)


def test_outputs_that_cannot_be():
    assert "one of the inputs" in misuse(*CLIENTS, out="c2.safetensors")
    assert ".safetensors" in misuse(*CLIENTS, out="model.onnx")
    assert "No such file" in misuse(*CLIENTS, out="missing/out.safetensors", status=1)
    os.mkfifo("pipe")
    assert "not a regular file" in misuse(*CLIENTS, "--report", "pipe", status=1)


def test_the_output_may_be_the_base_and_keeps_its_link_and_mode():
    Path(save("global.safetensors", [10])).chmod(0o600)
    Path("out.safetensors").symlink_to("global.safetensors")
    assert mean("--base", "out.safetensors", "--deltas", *CLIENTS) == 12
    assert Path("out.safetensors").is_symlink()
    assert Path("global.safetensors").stat().st_mode & 0o777 == 0o600


def test_a_missing_file_is_a_bad_client():
    assert "'gone.pt': cannot open" in misuse(*CLIENTS, "gone.pt", status=1)
    assert (
        mean("--bad-clients", "skip", "--ids", "a,b,c", "--report", "r.json", *CLIENTS, "gone.pt")
        == 2
    )
    (rejected,) = json.loads(Path("r.json").read_text())["rejected"]
    assert rejected["id"] == "c" and "gone.pt" in rejected["reason"]


def test_more_inputs_than_descriptors():
    names = [save(f"{i}.safetensors", [i]) for i in range(301)]
    assert (
        mean(*names, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))) == 150
    )


def test_a_progress_bar_only_on_a_terminal():
    args = ["aggregate", "-o", "out.safetensors", *CLIENTS]
    assert "\r" not in run(*args).stderr
    screen, terminal = pty.openpty()
    subprocess.run([AGGREX, *args], stderr=terminal, check=True)
    assert b"\r[....." in os.read(screen, 4096)


def test_the_sample_of_an_interrupted_commit():
    shutil.copytree(SAMPLES / "interrupted", "old")
    mean("--report", "old/second.json", *CLIENTS)
    assert sorted(os.listdir("old")) == ["first.txt", "second.json", "third.txt"]
    assert Path("old/third.txt").read_text() == "new\n"
