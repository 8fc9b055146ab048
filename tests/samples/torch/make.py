"""Writes the samples in this folder with the real torch, for tests that run without it."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch

GRID = torch.arange(24.0).reshape(2, 3, 4)
DTYPES = ["bool", "float16", "bfloat16", "float32", "float64", "complex64"]
DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES += ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def save(name: str, value: Any, **options: Any) -> None:
    torch.save(value, Path(__file__).with_name(f"{name}.pt"), **options)


def linear(value: float) -> torch.nn.Module:
    layer = torch.nn.Linear(2, 1)
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, value)
    return layer


def tied(value: float) -> dict[str, torch.Tensor]:
    embedding = torch.full((2, 2), value)
    return {"wte.weight": embedding, "bias": torch.zeros(1), "lm_head.weight": embedding}


def main() -> None:
    save("dtypes", {name: torch.tensor([0, 1, 1]).to(getattr(torch, name)) for name in DTYPES})
    views = {
        "whole": GRID,
        "permuted": GRID.permute(2, 0, 1),
        "offset": GRID[1],
        "stepped": GRID[:, 1:, ::2],
        "expanded": GRID[0, 0].expand(3, 4),
        "scalar": GRID[1, 2, 3],
        "empty": GRID[:0],
        "parameter": torch.nn.Parameter(GRID[0, 1]),
    }
    save("views", views)
    save("protocol5", views, pickle_protocol=5)

    model = linear(1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0)
    model(torch.ones(2)).backward()
    optimizer.step()
    extras = {"epoch": 3, "loss": torch.tensor(0.5), "best": np.float64(0.9), "num_examples": 300}
    extras |= {"optimizer": optimizer.state_dict(), "args": argparse.Namespace(lr=0.1)}
    save("training", {"model_state_dict": model.state_dict(), **extras})
    save("gan", {"generator": linear(1).state_dict(), "critic": linear(5).state_dict()})
    save("tied1", tied(1.0))
    save("tied3", tied(3.0))
    save("module", model)
    save("module_inside", {"model": model, "epoch": 3})
    save("legacy", model.state_dict(), _use_new_zipfile_serialization=False)
    save("sparse", {"w": torch.eye(2).to_sparse()})


if __name__ == "__main__":
    main()
