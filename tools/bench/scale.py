"""Whole processes on very large models and cohorts. The files are holes, which read as zeros."""

import json
import resource
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tools.bench.timing import AGGREX, Row, process


def _round(name: str, spec: str, clients: int, values: int) -> Row:
    entry = {"dtype": "F32", "shape": [values], "data_offsets": [0, 4 * values]}
    header = json.dumps({"x": entry}).encode().ljust(120)
    with tempfile.TemporaryDirectory() as text:
        folder = Path(text)
        paths = [folder / f"{i}.safetensors" for i in range(clients)]
        for path in paths:
            with path.open("wb") as file:
                file.write(struct.pack("<Q", len(header)) + header)
                file.truncate(file.tell() + 4 * values)
        (folder / "list").write_text("".join(f"{path}\n" for path in paths))
        command = [AGGREX, "aggregate", "--spec", spec, "-o", folder / "out.safetensors"]
        return Row(f"`{spec}`, {name}", {"Shell": process(*command, f"@{folder}/list")})


def rows() -> Iterator[Row]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    yield Row("Start-up: `aggrex plugins mean`", {"Shell": process(AGGREX, "plugins", "mean")})
    for clients in 4, 64:
        yield _round(f"{clients} clients of 16 MiB", "mean", clients, 2**22)
    for clients in 1000, 10_000, 100_000:
        yield _round(f"{clients:,} clients of 4 kB", "mean", clients, 1000)
    yield _round("8 clients of one 3 GB tensor", "mean", 8, 750_000_000)
    yield _round("32 clients of 124M values", "median", 32, 124_000_000)
