"""The paper's figure 1: the epochs that ReLU and tanh need to reach 25% training error.

    python scripts/results/figure1.py data=cifar10

Each activation starts at one learning rate, which is doubled or halved for as long as that helps.
A run stops at the target, or when it can no longer beat the best one. The same command resumes.
"""

import math
import os
import sys
from itertools import pairwise
from pathlib import Path

import alexnet
from alexnet.errors import Diverged
from alexnet.files import write_json
from alexnet.machine import describe_machine
from alexnet.reports.plots import new_figure, save_figure
from alexnet.training.folder import RunFolder
from alexnet.training.records import Validation

TARGET, FIRST_RATE, PAPER_RATIO = 25.0, 0.004, 6
RUNS = Path(os.environ.get("RUNS", "runs/results")) / "figure1"
OUTPUT = Path("results/figure1")


class Race(alexnet.Callback):
    """Collects each epoch's training error, and ends the run at the target or at the limit."""

    def __init__(self, history: list[Validation], limit: float) -> None:
        self.errors, self.limit = [each["train_top1_error"] for each in history], limit

    def is_over(self) -> bool:
        return min(self.errors, default=100) <= TARGET or len(self.errors) >= self.limit

    def on_epoch_end(self, record: Validation) -> bool:
        self.errors.append(record["train_top1_error"])
        return self.is_over()


def train(activation: str, rate: float, limit: float) -> list[float]:
    folder = RunFolder(RUNS / f"{activation}-{rate:g}")
    latest = folder.latest()
    race = Race(latest[1].history if latest else [], limit)
    keys = f"model.activation={activation}", f"recipe.lr={rate}", f"recipe.bias_lr={2 * rate}"
    # Only the training error counts, so few images are validated.
    keys += "experiment=cifar_figure1", "data.val_per_class=10", f"run_dir={folder.path}"
    try:
        if not race.is_over():
            alexnet.fit(alexnet.configure(*keys, *sys.argv[1:]), callbacks=[race])
    except Diverged:
        print(f"{activation} diverges at a learning rate of {rate:g}.")
    return race.errors


def epochs_to_target(errors: list[float]) -> float:
    """Where the line between two epochs' errors crosses the target."""
    for epoch, (before, after) in enumerate(pairwise(errors), start=1):
        if after <= TARGET:
            return epoch + (before - TARGET) / (before - after)
    return math.inf


def standing(errors: list[float]) -> tuple[float, float]:
    """Of two runs that both miss the target, the one that comes nearer is the better."""
    return epochs_to_target(errors), min(errors, default=100)


def search(activation: str, limit: float) -> tuple[float, dict[float, list[float]]]:
    """Return the best learning rate, and the errors at each rate that was tried."""
    best, curves = FIRST_RATE, {FIRST_RATE: train(activation, FIRST_RATE, limit)}
    for factor in (2, 0.5):
        while (rate := best * factor) not in curves:
            curves[rate] = train(activation, rate, min(limit, epochs_to_target(curves[best])))
            best = min(best, rate, key=lambda each: standing(curves[each]))
    return best, curves


def main() -> None:
    figure, results, limit = new_figure(6, 4.2), {}, 40.0
    axes = figure.subplots()
    for activation, title, style in (("relu", "ReLU", "-"), ("tanh", "tanh", "--")):
        rate, curves = search(activation, limit)
        epochs, errors = epochs_to_target(curves[rate]), curves[rate]
        limit = PAPER_RATIO * epochs + 1
        results[activation] = {
            "best_rate": rate,
            "epochs_to_target": epochs if math.isfinite(epochs) else None,
            "training_errors": {f"{each:g}": curves[each] for each in sorted(curves)},
        }
        label = f"{title}, at a learning rate of {rate:g}"
        axes.plot(range(1, len(errors) + 1), errors, style, color="black", label=label)
    axes.axhline(TARGET, color="grey", linewidth=0.8)
    axes.set(xlabel="Epochs", ylabel="Training error (%)", xlim=0, ylim=(0, 75))
    axes.legend()
    data = RunFolder(RUNS / f"relu-{results['relu']['best_rate']:g}").results()["data"]
    OUTPUT.mkdir(parents=True, exist_ok=True)
    save_figure(figure, OUTPUT / "curves.png", "The four-layer net on CIFAR-10, with one seed.")
    write_json(OUTPUT / "errors.json", {**results, "data": data, "machine": describe_machine()})


if __name__ == "__main__":
    main()
