"""Trains a CNN across 100 clients with each codec, robust reducer and level of noise."""

import argparse
from collections.abc import Callable
from pathlib import Path

import dataset
from federation import Federation, Point, Schedule
from matplotlib.figure import Figure

FULL = Schedule(rounds=100, clients=20, local_steps=5)
SHORT = Schedule(rounds=20, clients=20, local_steps=5)

Runs = dict[str, list[Point]]


def _run(federation: Federation, specs: list[str], attacked: bool = False) -> Runs:
    runs = {}
    for spec in specs:
        runs[spec] = federation.run(spec, attacked)
        last = runs[spec][-1]
        privacy = f", epsilon {last.epsilon:.1f}" if last.epsilon else ""
        name = f"{spec}, attacked" if attacked else spec
        print(f"{name}: {last.accuracy:.2f}%, {last.uplink_bytes:,} bytes{privacy}", flush=True)
    return runs


def _plot(path: Path, title: str, runs: Runs, axis: str, x: Callable[[Point], float]) -> None:
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, points in runs.items():
        axes.plot([x(p) for p in points], [p.accuracy for p in points], marker=".", label=name)
    axes.set(title=title, xlabel=axis, ylabel="Test accuracy (%)")
    axes.set_xscale("linear" if axis == "Round" else "log")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center", fontsize="small", frameon=False)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder that gets the three plots")
    parser.add_argument(
        "--data",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="the folder of the four idx files; by default that of Debian's dataset-fashion-mnist",
    )
    parser.add_argument("--short", action="store_true", help="a few minutes on two cores")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    schedule = SHORT if args.short else FULL
    try:
        federation = Federation(args.data, schedule, args.seed)
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"{error}. Install dataset-fashion-mnist, or name a folder with --data.")

    codecs = ["drive", "eden(bits=0.25)", "eden(bits=2)", "quantize(bits=8)", "entropy(step=0.002)"]
    codecs += ["discretize(step=0.002)", "error_feedback | top_k(fraction=0.01)"]
    clean = _run(federation, ["mean", *(f"{codec} | mean" for codec in codecs)])
    title, axis = "Fashion-MNIST, 100 non-IID clients", "Uplink from all clients (MB)"
    _plot(args.output / "codecs.png", title, clean, axis, lambda p: p.uplink_bytes / 1e6)

    f = schedule.clients // 5
    reducers = ["mean", "median", "trimmed_mean(fraction=0.2)", f"krum(byzantine={f})"]
    reducers += [f"krum(byzantine={f}, select={4 * f})", f"bulyan(byzantine={f})"]
    reducers += ["geometric_median", "centered_clip(radius=0.5)", f"nnm(byzantine={f}) | median"]
    runs = {"mean, no attack": clean["mean"], **_run(federation, reducers, attacked=True)}
    _plot(args.output / "attack.png", "A fifth attack", runs, "Round", lambda p: p.round)

    # Noise is divided among a round's clients, so here all take part, with one step each.
    federation.schedule = Schedule(schedule.rounds, clients=dataset.CLIENTS, local_steps=1)
    private = "dp_mean(clip=0.1, noise_multiplier={}, clients_per_round={}, delta=0.001)"
    specs = {z: private.format(z, dataset.CLIENTS) for z in (1, 2, 4)}
    runs = _run(federation, list(specs.values()))
    runs = {f"noise_multiplier={z}": runs[spec] for z, spec in specs.items()}
    title, axis = "dp_mean, over the rounds", "Epsilon at delta = 0.001"
    _plot(args.output / "privacy.png", title, runs, axis, lambda p: p.epsilon or 0)


if __name__ == "__main__":
    main()
