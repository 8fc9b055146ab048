"""The training example learns, on a few patterned images in Fashion-MNIST's file format."""

import gzip
import importlib

import numpy as np


def test_every_experiment_runs_and_draws_its_plot(tmp_path, monkeypatch, capsys):
    rng = np.random.default_rng(0)
    patterns = rng.integers(0, 2, (10, 7, 7)).repeat(4, 1).repeat(4, 2).astype(np.uint8) * 200
    for part, count in ("train", 10_000), ("t10k", 100):
        labels = rng.integers(0, 10, count, np.uint8)
        (tmp_path / f"{part}-images-idx3-ubyte").write_bytes(bytes(16) + patterns[labels].tobytes())
        packed = gzip.compress(bytes(8) + labels.tobytes())
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(packed)
    monkeypatch.syspath_prepend("examples/fashion_mnist")
    train = importlib.import_module("train")
    monkeypatch.setattr(train, "SHORT", train.Schedule(rounds=10, clients=15, local_steps=1))
    monkeypatch.setattr("network.BATCH", 4)
    monkeypatch.setattr("sys.argv", ["train", str(tmp_path), "--short", "--data", str(tmp_path)])
    monkeypatch.setattr("dataset.CLIENTS", 15)
    train.main()
    assert {path.stem for path in tmp_path.glob("*.png")} == {"codecs", "attack", "privacy"}
    lines = (line.rsplit(": ", 1) for line in capsys.readouterr().out.splitlines() if "%" in line)
    accuracy = {name: float(rest.split("%")[0]) for name, rest in lines}
    assert accuracy["drive | mean"] > 40 > accuracy["mean, attacked"]
