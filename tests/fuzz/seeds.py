"""Writes a first corpus for each reader into FOLDER/READER. Usage: seeds.py FOLDER"""

import io
import json
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

MODEL = {
    "w": np.arange(6, dtype=np.float32).reshape(2, 3),
    "n": np.array(7),
    "empty": np.zeros((0, 2), np.float16),
}


def saved(save: Callable[..., None], *args: Any, **arrays: Any) -> bytes:
    file = io.BytesIO()
    save(file, *args, **arrays)
    return file.getvalue()


def unframed(model: dict[str, Any]) -> bytes:
    """The header, a NUL and the data, as readers.cc takes them."""
    whole = safetensors.numpy.save(model, {"format": "pt"})
    end = 8 + int.from_bytes(whole[:8], "little")
    return whole[8:end] + b"\0" + whole[end:]


def seeds() -> Iterator[tuple[str, bytes]]:
    yield "safetensors", safetensors.numpy.save(MODEL)
    yield "safetensors", unframed(MODEL)
    odd = np.asfortranarray(np.arange(24, dtype=">f8").reshape(2, 3, 4))
    yield "numpy", saved(np.save, odd)
    yield "numpy", saved(np.savez, odd=odd, **MODEL)
    yield "numpy", saved(np.savez_compressed, odd=odd, **MODEL)
    for sample in sorted((Path(__file__).parents[1] / "samples" / "torch").glob("*.pt")):
        yield "pytorch", sample.read_bytes()
        if zipfile.is_zipfile(sample):
            yield "pytorch", zipfile.ZipFile(sample).read(f"{sample.stem}/data.pkl")
    index = {
        "metadata": {"total_size": 32},
        "weight_map": {"w": "a.safetensors", "n": "b.safetensors"},
    }
    adapter = {"lora_alpha": 8, "use_rslora": False, "alpha_pattern": {"q": 4}, "modules": ["q"]}
    shards = [unframed({name: MODEL[name]}) for name in "wn"]
    yield (
        "folder",
        b"\xff".join([json.dumps(index).encode(), json.dumps(adapter).encode(), *shards]),
    )


if __name__ == "__main__":
    for number, (reader, seed) in enumerate(seeds()):
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"seed{number}").write_bytes(seed)
