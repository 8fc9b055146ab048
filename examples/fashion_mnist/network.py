"""A small CNN of 82,922 values, and the training that its clients do."""

import torch
from dataset import CLASSES, Examples
from torch import nn

Model = dict[str, torch.Tensor]

BATCH = 32
LEARNING_RATE = 0.1


def _network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(800, 96), nn.ReLU(), nn.Linear(96, CLASSES)),
    )


_NETWORK = _network()


def initial_model(seed: int) -> Model:
    torch.manual_seed(seed)
    return dict(_network().state_dict())


def train(model: Model, examples: Examples, batches: torch.Tensor) -> Model:
    """The difference from `model` after a step of SGD for each row of `batches`."""
    _NETWORK.load_state_dict(model)
    weights = list(_NETWORK.parameters())
    for batch in batches:
        loss = nn.functional.cross_entropy(_NETWORK(examples.images[batch]), examples.labels[batch])
        for weight, slope in zip(weights, torch.autograd.grad(loss, weights), strict=True):
            weight.data.sub_(slope, alpha=LEARNING_RATE)
    return {name: weight - model[name] for name, weight in _NETWORK.state_dict().items()}


@torch.no_grad()
def accuracy(model: Model, examples: Examples) -> float:
    """In percent."""
    _NETWORK.load_state_dict(model)
    guesses = torch.cat([_NETWORK(images).argmax(1) for images in examples.images.split(200)])
    return 100 * float((guesses == examples.labels).float().mean())
