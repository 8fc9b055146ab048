"""Runs split rounds through the command line."""

import json

import numpy as np

from tests.harness import Outcome, load, run, save

CODECS = [
    "identity",
    "rotate",
    "drive",
    "drive(rotation=none)",
    "eden(bits=2.5)",
    "quantize(bits=3)",
    "discretize(step=0.05, stochastic=true)",
    "entropy(step=0.5)",
    "top_k(fraction=0.2)",
    "rotate | quantize(bits=9)",
    "top_k(fraction=0.01) | rotate | eden(bits=4)",
    "error_feedback | top_k(fraction=0.1)",
]


def model(seed, size=20_000):
    """Has every kind of tensor that a codec must code or leave alone."""
    rng = np.random.default_rng(seed)
    return {
        "bn.count": np.int64(10 * seed),
        "bn.running_var": rng.uniform(0.5, 1, 7).astype(np.float32),
        "double": rng.normal(size=33),
        "empty": np.zeros((0, 3), np.float32),
        "half": rng.normal(size=300).astype(np.float16),
        "mask": np.float32([0, -np.inf]),
        "weight": rng.normal(size=size).astype(np.float32),
    }


class Split:
    """One folder that stands for the server and all clients."""

    def __init__(self, folder, base=None):
        self.folder = folder
        self.base = [] if base is None else ["--base", save(folder / "base.safetensors", base)]

    def run(self, *args, status=0):
        return run(*args, status=status, cwd=self.folder)

    def prepare(self, spec, *options, like=None, status=0):
        if like is not None:
            options += "--deltas", "--like", save(self.folder / "like.safetensors", like)
        args = "--spec", spec, *self.base, *options
        return self.run("prepare", *args, "-o", "round", status=status).stderr

    def encode(self, client, value, *options, status=0):
        """Returns the message's path, or the error."""
        path = self.folder / f"{client}.message"
        path.unlink(missing_ok=True)
        args = ["--round", "round", "--client", client, *self.base, *options, "-o", path]
        done = self.run("encode", *args, save(self.folder / "in.safetensors", value), status=status)
        assert path.exists() == (status == 0)
        return done.stderr if status else path

    def aggregate(self, messages, *options, status=0):
        """Returns the outcome, or the error."""
        path = self.folder / "split.safetensors"
        path.unlink(missing_ok=True)
        args = ["--round", "round", *self.base, *options, "--report", "-", "-o", path]
        done = self.run("aggregate", *args, *messages, status=status)
        assert path.exists() == (status == 0)
        return done.stderr if status else Outcome(load(path), json.loads(done.stdout), done.stderr)
