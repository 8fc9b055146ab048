"""How soon input is refused that is just past a limit of docs/limits.md."""

import json
import pickle
import struct
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from tools.bench.timing import AGGREX, Row, process

_TENSORS = 10**6 + 1
_SHARD = "model-00001-of-00002.safetensors"


def _safetensors(folder: Path, header: str) -> str:
    path = folder / "a.safetensors"
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode())
    return str(path)


def _header(folder: Path) -> str:
    entry = '"%d":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
    return _safetensors(folder, "{" + ",".join(entry % i for i in range(_TENSORS)) + "}")


def _metadata(folder: Path) -> str:
    entries = {"__metadata__": dict.fromkeys(range(_TENSORS), "")}
    return _safetensors(folder, json.dumps(entries, separators=(",", ":")))


def _npz(folder: Path) -> str:
    with zipfile.ZipFile(folder / "a.npz", "w") as archive:
        for i in range(_TENSORS):
            archive.writestr(f"{i}.npy", b"")
    return str(folder / "a.npz")


def _index(folder: Path) -> str:
    shards = {"weight_map": {f"model.layers.{i}.mlp.weight": _SHARD for i in range(_TENSORS)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(shards))
    return str(folder)


def _pt(folder: Path, data: bytes) -> str:
    with zipfile.ZipFile(folder / "a.pt", "w") as archive:
        archive.writestr("archive/data.pkl", data)
    return str(folder / "a.pt")


def _names(folder: Path) -> str:
    tree: dict[str, object] = {}
    for _ in range(50):
        tree = {"a" * 999: tree, "b" * 999: tree}
    return _pt(folder, pickle.dumps(tree, 2))


def _list(folder: Path) -> str:
    (folder / "list").write_text("".join(f"{i}.safetensors\n" for i in range(4 * 10**6 + 1)))
    return f"@{folder}/list"


_CASES: dict[str, Callable[[Path], str]] = {
    "clients in a list": _list,
    "tensors in safetensors": _header,
    "metadata in safetensors": _metadata,
    "tensors in `.npz`": _npz,
    "tensors in a shard index": _index,
    "objects in a pickle": lambda folder: _pt(folder, pickle.dumps([0.5] * 10**7, 2)),
    "dotted names in a pickle": _names,
}


def rows() -> Iterator[Row]:
    for name, write in _CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [AGGREX, "aggregate", "-o", f"{folder}/out.safetensors", write(Path(folder))]
            yield Row(f"Refusing too many {name}", {"Shell": process(*command, refusal="limit")})
