"""The same round on PyTorch and NumPy files, beside safetensors."""

from collections.abc import Iterator

import numpy as np
import torch

from tools.bench.cohort import Cohort
from tools.bench.interfaces import Interfaces
from tools.bench.timing import Row


def rows(cohort: Cohort, timer: Interfaces) -> Iterator[Row]:
    if cohort.dtype != "float32" or cohort.size == "gpt2":
        return
    for extension in ".pt", ".npz":
        files = [path.with_suffix(extension) for path in cohort.files]
        for path, client in zip(files, cohort.clients, strict=True):
            if extension == ".pt":
                torch.save(client, path)
            else:
                np.savez(path, **client)
        ours = {"Shell": timer.shell("mean", files=files)}
        yield Row(f"`mean` of `{extension}` files", ours, {"safetensors": timer.shell("mean")})
        for path in files:
            path.unlink()
