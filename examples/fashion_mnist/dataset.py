"""Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), dealt unevenly to clients."""

import gzip
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

CLIENTS = 100
CLASSES = 10


@dataclass
class Examples:
    images: torch.Tensor
    labels: torch.Tensor


def _read(folder: Path, name: str, header_bytes: int) -> torch.Tensor:
    plain = folder / name
    packed = folder / f"{name}.gz"
    data = plain.read_bytes() if plain.exists() else gzip.decompress(packed.read_bytes())
    return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header_bytes)


def load(folder: Path, part: str) -> Examples:
    """`part` is "train" or "t10k"."""
    images = _read(folder, f"{part}-images-idx3-ubyte", 16).view(-1, 1, 28, 28)
    labels = _read(folder, f"{part}-labels-idx1-ubyte", 8)
    return Examples((images / 255 - 0.286) / 0.353, labels.long())


def deal(labels: torch.Tensor, rng: np.random.Generator) -> list[np.ndarray]:
    """Each client's examples. Its share of each class follows a Dirichlet(0.5) distribution."""
    owners = np.empty(len(labels), int)
    for label in range(CLASSES):
        members = (labels == label).numpy()
        owners[members] = rng.choice(CLIENTS, members.sum(), p=rng.dirichlet([0.5] * CLIENTS))
    return [np.flatnonzero(owners == client) for client in range(CLIENTS)]
