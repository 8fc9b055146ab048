"""Drives the command line from tests, with the real safetensors library on the other side."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors
import safetensors.numpy

AGGREX = os.path.abspath(os.environ["AGGREX"])

DTYPES = {
    "BOOL": np.bool_,
    "U8": np.uint8,
    "I8": np.int8,
    "U16": np.uint16,
    "I16": np.int16,
    "U32": np.uint32,
    "I32": np.int32,
    "U64": np.uint64,
    "I64": np.int64,
    "F16": np.float16,
    "BF16": ml_dtypes.bfloat16,
    "F32": np.float32,
    "F64": np.float64,
    "C64": np.complex64,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
}


MPI_ON_LOOPBACK = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}


def mpiexec(ranks, program=None):
    """The words that start `ranks` processes on this machine, given MPI_ON_LOOPBACK."""
    program = program or Path(os.environ["AGGREX_ENV"], "bin/mpiexec")
    return [program, "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo", "-n", str(ranks)]


def tensors(model):
    """Plain lists and numbers become float32; a bare array becomes the tensor `x`."""
    named = model if isinstance(model, dict) else {"x": model}
    return {
        name: np.array(value, order="C", dtype=None if hasattr(value, "dtype") else np.float32)
        for name, value in named.items()
    }


def save(path, model, metadata=None):
    safetensors.numpy.save_file(tensors(model), path, metadata)
    return path


def load(path):
    return {
        name: np.frombuffer(t["data"], DTYPES[t["dtype"]]).reshape(t["shape"])
        for name, t in safetensors.deserialize(Path(path).read_bytes())
    }


def run(*args, status=0, **kwargs):
    done = subprocess.run([AGGREX, *map(str, args)], capture_output=True, text=True, **kwargs)
    assert done.returncode == status, done.stderr
    return done


@dataclass
class Outcome:
    value: dict
    report: dict
    summary: str

    def measured(self, name):
        (found,) = [m[name] for m in self.report["measurements"].values() if name in m]
        return found

    def bits(self):
        return {name: tensor.tobytes() for name, tensor in self.value.items()}


def _aggregate(folder, spec, clients, options, weights, base, status):
    inputs = [save(folder / f"c{i}.safetensors", c).name for i, c in enumerate(clients)]
    (folder / "out.safetensors").unlink(missing_ok=True)
    args = ["aggregate", "--spec", spec, "-o", "out.safetensors", "--report", "-", *options]
    args += ["--deltas"] if base is None else ["--base", save(folder / "base.safetensors", base)]
    if weights is not None:
        args.append("--weights=" + ",".join(repr(float(w)) for w in weights))
    return run(*args, *inputs, status=status, cwd=folder)


def aggregate(folder, spec, clients, *options, weights=None, base=None):
    """Runs a round on files c0.safetensors, c1...; they are differences unless there is a base."""
    done = _aggregate(folder, spec, clients, options, weights, base, 0)
    return Outcome(load(folder / "out.safetensors"), json.loads(done.stdout), done.stderr)


def refused(folder, spec, clients, *options, weights=None, base=None, status=1):
    """Checks that the round ends with `status` and writes nothing; returns the message."""
    done = _aggregate(folder, spec, clients, options, weights, base, status)
    assert not list(folder.glob("*out.safetensors*"))
    return done.stderr
