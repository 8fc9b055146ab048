"""Seeded clients in the sizes that the benchmarks use, in memory and as files."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

Shapes = dict[str, tuple[int, ...]]
Model = dict[str, torch.Tensor]


def _resnet18() -> Shapes:
    shapes: Shapes = {"fc.weight": (1000, 512), "fc.bias": (1000,)}

    def convolution(name: str, outputs: int, inputs: int, side: int) -> None:
        shapes[f"{name}.weight"] = (outputs, inputs, side, side)
        shapes[f"{name}_norm.weight"] = shapes[f"{name}_norm.bias"] = (outputs,)

    convolution("stem", 64, 3, 7)
    for layer, width in enumerate((64, 128, 256, 512)):
        previous = max(width // 2, 64)
        for i in range(4):
            convolution(f"layer{layer}.conv{i}", width, width if i else previous, 3)
        if layer:
            convolution(f"layer{layer}.shortcut", width, previous, 1)
    return shapes


def _gpt2() -> Shapes:
    shapes: Shapes = {
        "wte": (50257, 768),
        "wpe": (1024, 768),
        "ln.weight": (768,),
        "ln.bias": (768,),
    }
    weights = {
        "ln1": (768,),
        "qkv": (768, 2304),
        "proj": (768, 768),
        "ln2": (768,),
        "up": (768, 3072),
        "down": (3072, 768),
    }
    for layer in range(12):
        for name, shape in weights.items():
            shapes[f"h.{layer}.{name}.weight"] = shape
            shapes[f"h.{layer}.{name}.bias"] = shape[-1:]
    return shapes


# Name: (clients, tensors).
SIZES: dict[str, tuple[int, Shapes]] = {
    "resnet": (32, _resnet18()),
    "many": (1000, {"weight": (390, 256), "bias": (160,)}),
    "gpt2": (8, _gpt2()),
    "small": (3, {"weight": (30, 32), "bias": (40,)}),
    "fragments": (32, {f"t{i}": (2 + i % 97,) for i in range(5000)}),
}


class Cohort:
    """Clients are differences with a spread of 0.01; `base` is a model to add them to."""

    def __init__(self, size: str, dtype: str, folder: Path) -> None:
        self.size, self.dtype, self.folder = size, dtype, folder
        self.count, self.shapes = SIZES[size]
        self.values = sum(int(np.prod(shape)) for shape in self.shapes.values())
        self.weights = [100.0 + 17 * i for i in range(self.count)]
        self._generator = torch.Generator().manual_seed(0)

    def _model(self, spread: float) -> Model:
        return {
            name: torch.empty(shape)
            .normal_(0, spread, generator=self._generator)
            .to(getattr(torch, self.dtype))
            for name, shape in self.shapes.items()
        }

    def _save(self, name: str, model: Model) -> Path:
        path = self.folder / f"{name}.safetensors"
        safetensors.torch.save_file(model, path)
        return path

    @cached_property
    def clients(self) -> list[Model]:
        return [self._model(0.01) for _ in range(self.count)]

    @cached_property
    def base(self) -> Model:
        return self._model(0.01)

    @cached_property
    def arrays(self) -> list[list[Any]]:
        """The clients as lists of NumPy arrays, which must be float32."""
        return [[tensor.numpy() for tensor in client.values()] for client in self.clients]

    @cached_property
    def stacked(self) -> torch.Tensor:
        """One row per client."""
        return torch.stack(
            [torch.cat([t.flatten() for t in client.values()]) for client in self.clients]
        )

    @cached_property
    def files(self) -> list[Path]:
        return [self._save(f"client{i}", client) for i, client in enumerate(self.clients)]

    @cached_property
    def base_file(self) -> Path:
        return self._save("base", self.base)
