"""Federated training in which every update reaches aggrex as the bytes of a real message."""

from dataclasses import dataclass
from pathlib import Path

import aggrex
import dataset
import network
import numpy as np
import torch

# Every fifth client attacks, by sending its own update times this.
ATTACK = -10.0


@dataclass
class Point:
    """Where a run stands after a round."""

    round: int
    accuracy: float
    uplink_bytes: int  # From all clients, so far.
    epsilon: float | None


@dataclass
class Schedule:
    rounds: int
    clients: int  # In each round; a multiple of five.
    local_steps: int


class Federation:
    def __init__(self, folder: Path, schedule: Schedule, seed: int) -> None:
        self.schedule, self.seed = schedule, seed
        self.training = dataset.load(folder, "train")
        self.test = dataset.load(folder, "t10k")
        self.shares = dataset.deal(self.training.labels, np.random.default_rng(seed))

    def _updates(self, model: network.Model, rng: np.random.Generator) -> dict[int, network.Model]:
        # Clients are drawn in whole fives, so that exactly a fifth can attack.
        fives = rng.choice(dataset.CLIENTS // 5, self.schedule.clients // 5, replace=False)
        clients = [int(5 * five + i) for five in fives for i in range(5)]
        shape = (self.schedule.local_steps, network.BATCH)
        batches = {c: torch.from_numpy(rng.choice(self.shares[c], shape)) for c in clients}
        return {c: network.train(model, self.training, batches[c]) for c in clients}

    def run(self, spec: str, attacked: bool = False) -> list[Point]:
        """Runs with the same seed see the same clients and batches. Clients count equally."""
        rng = np.random.default_rng(self.seed)
        model = network.initial_model(self.seed)
        process = aggrex.Process(spec, like=model)
        state = process.initialize()
        residuals = [aggrex.ClientState() for _ in self.shares]
        points, sent = [], 0
        for number in range(1, self.schedule.rounds + 1):
            round_ = process.prepare(
                state, base=model, deltas=True, seed=self.seed, bad_clients="skip"
            )
            for client, update in self._updates(model, rng).items():
                if attacked and client % 5 == 0:
                    update = {name: ATTACK * d for name, d in update.items()}
                if not all(d.isfinite().all() for d in update.values()):
                    continue
                message = aggrex.encode(
                    round_.announcement,
                    update,
                    client=str(client),
                    base=model,
                    client_state=residuals[client],
                )
                sent += len(message)
                round_.add_message(message)
            try:
                result = round_.finish()
            except aggrex.RoundError as error:  # The model is ruined, and every client diverged.
                print(f"{spec} stops in round {number}: {error}")
                break
            model, state = result.value, result.state
            if number == 1 or number % (self.schedule.rounds // 10) == 0:
                epsilon = result.measurements.get("dp_mean", {}).get("epsilon")
                points.append(Point(number, network.accuracy(model, self.test), sent, epsilon))
        return points
