"""A small CNN of 82,922 values, and the training that its clients do."""

import torch
from dataset import CLASSES, Examples
from torch import nn
from torch.func import functional_call, grad, vmap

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


def _loss(model: Model, images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return nn.functional.cross_entropy(functional_call(_NETWORK, model, images), labels)


def train(model: Model, examples: Examples, batches: torch.Tensor) -> list[Model]:
    """Each client's difference from `model` after SGD. `batches` is steps × clients × BATCH."""
    clients = batches.shape[1]
    start = {name: w.to(examples.images.device) for name, w in model.items()}
    models = {name: w.expand(clients, *w.shape) for name, w in start.items()}
    for batch in batches:
        slopes = vmap(grad(_loss))(models, examples.images[batch], examples.labels[batch])
        models = {name: w - LEARNING_RATE * slopes[name] for name, w in models.items()}
    differences = {name: (w - start[name]).cpu() for name, w in models.items()}
    return [{name: d[client] for name, d in differences.items()} for client in range(clients)]


@torch.no_grad()
def accuracy(model: Model, examples: Examples) -> float:
    """In percent."""
    model = {name: w.to(examples.images.device) for name, w in model.items()}
    guesses = [functional_call(_NETWORK, model, x).argmax(1) for x in examples.images.split(500)]
    return 100 * float((torch.cat(guesses) == examples.labels).float().mean())
