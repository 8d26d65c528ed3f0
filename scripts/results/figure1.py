"""The paper's figure 1: the epochs that ReLU and tanh need to reach 25% training error.

    python scripts/results/figure1.py data=cifar10

For each activation, several learning rates advance an epoch at a time, until one of them reaches
the target. Along the way, the slowest are dropped. The same command resumes.
"""

import math
import os
import sys
from itertools import count
from pathlib import Path

import alexnet
from alexnet.errors import Diverged
from alexnet.files import write_json
from alexnet.machine import describe_machine
from alexnet.records import Validation
from alexnet.reports.plots import new_figure, save_figure
from alexnet.training.folder import RunFolder

TARGET, PAPER_RATIO = 25.0, 6
RATES = {"relu": (0.001, 0.002, 0.004, 0.008, 0.016), "tanh": (0.002, 0.004, 0.008, 0.016, 0.032)}
ELIMINATIONS = (2, 3, 5, 8)  # after each of these epochs, the rate with the worst error is dropped
RUNS = Path(os.environ.get("RUNS", "runs/results")) / "figure1"
OUTPUT = Path("results/figure1")

Curves = dict[float, list[float]]  # for each learning rate, the training error by epoch


class OneEpoch(alexnet.Callback):
    def on_epoch_end(self, record: Validation) -> bool:
        return True


def error_in(epoch: int, activation: str, rate: float) -> float:
    """Train as far as that epoch if need be. A run that diverges has an error of 100%."""
    folder = RunFolder(RUNS / f"{activation}-{rate:g}")
    latest = folder.latest()
    history = latest[1].history if latest else []
    if len(history) < epoch:
        keys = f"model.activation={activation}", f"recipe.lr={rate}", f"recipe.bias_lr={2 * rate}"
        # Only the training error counts, so few images are validated.
        keys += "experiment=cifar_figure1", "data.val_per_class=10", f"run_dir={folder.path}"
        try:
            metrics = alexnet.fit(alexnet.configure(*keys, *sys.argv[1:]), callbacks=[OneEpoch()])
        except Diverged:
            return 100.0
        history = metrics["history"]
    return history[epoch - 1]["train_top1_error"]


def search(activation: str, most_epochs: float) -> tuple[float, Curves]:
    """Return the best learning rate, and the errors of all that were tried."""
    rates = list(RATES[activation])
    curves: Curves = {rate: [] for rate in rates}
    for epoch in count(1):
        errors = {rate: error_in(epoch, activation, rate) for rate in rates}
        for rate, error in errors.items():
            curves[rate].append(error)
        rates.sort(key=errors.__getitem__)
        if errors[rates[0]] <= TARGET or epoch > most_epochs:
            break
        if epoch in ELIMINATIONS:
            rates.pop()
    return rates[0], curves


def epochs_to_target(errors: list[float]) -> float | None:
    """Where the line between the last two epochs' errors crosses the target."""
    before, after = errors[-2:]
    return len(errors) - (TARGET - after) / (before - after) if after <= TARGET else None


def main() -> None:
    figure, results, most_epochs = new_figure(5, 3.6), {}, 40.0
    axes = figure.subplots()
    for activation, title, style in (("relu", "ReLU", "-"), ("tanh", "tanh", "--")):
        rate, curves = search(activation, most_epochs)
        errors, epochs = curves[rate], epochs_to_target(curves[rate])
        most_epochs = PAPER_RATIO * (epochs or math.inf)
        results[activation] = {"best_rate": rate, "epochs": epochs, "training_errors": curves}
        label = f"{title}, at a learning rate of {rate:g}"
        axes.plot(range(1, len(errors) + 1), errors, style, color="black", label=label)
    axes.axhline(TARGET, color="grey", linewidth=0.8)
    axes.set(xlabel="Epochs", ylabel="Training error (%)", xlim=0, ylim=(0, 75))
    axes.legend(frameon=False)
    data = RunFolder(RUNS / f"relu-{results['relu']['best_rate']:g}").results()["data"]
    OUTPUT.mkdir(parents=True, exist_ok=True)
    save_figure(figure, OUTPUT / "curves.png", "The four-layer net on CIFAR-10, with one seed.")
    write_json(OUTPUT / "errors.json", {**results, "data": data, "machine": describe_machine()})


if __name__ == "__main__":
    main()
