"""Race a tuned ReLU and tanh to a training error: `activations.py RUNS OUTPUT KEY=VALUE...`"""

import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from math import inf
from pathlib import Path
from statistics import fmean

import numpy as np

from alexnet import cli
from alexnet.errors import Diverged
from alexnet.files import write_json
from alexnet.machine import describe_machine
from alexnet.memory import keep_freed_memory
from alexnet.reports.plots import new_figure, save_figure
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder
from alexnet.training.run import train

TARGET = 25.0  # percent of training error, as in the paper
SEEDS, TUNING_SEED = (0, 1, 2), 3  # apart, so that no run is reported because it was lucky
NAMES = {"relu": "ReLU", "tanh": "tanh"}


@dataclass(frozen=True)
class Setting:
    activation: str
    rate: float = 0.02
    deviation: float = 0.04

    def neighbours(self) -> list["Setting"]:
        rates = (self.rate * factor for factor in (2, 1 / 2))
        deviations = (round(self.deviation * factor, 6) for factor in (1.25, 1 / 1.25))
        return [
            *(replace(self, deviation=each) for each in deviations),
            *(replace(self, rate=each) for each in rates),
        ]


def run_dir(runs: Path, setting: Setting, seed: int) -> Path:
    return runs / f"{setting.activation}-{setting.rate}-{setting.deviation}-{seed}"


def train_to_target(
    runs: Path, overrides: list[str], setting: Setting, seed: int, give_up_after: float = inf
) -> list[float]:
    """Each epoch's training error, until one meets the target."""
    keys = [
        "experiment=figure1",
        f"model.activation={setting.activation}",
        f"model.init.std={setting.deviation}",
        f"recipe.lr={setting.rate}",
        f"seed={seed}",
        cli.override("run_dir", run_dir(runs, setting, seed)),
    ]
    config = cli.structured(RunConfig, cli.compose("train", keys + overrides))
    errors: list[float] = []
    for epochs in range(1, config.train.epochs + 1):
        try:
            history = train(replace(config, train=replace(config.train, epochs=epochs)))["history"]
        except Diverged:
            break
        errors.append(history[epochs - 1]["train_top1_error"])
        if errors[-1] <= TARGET or epochs >= give_up_after:
            break
    return errors


def epochs_needed(errors: list[float]) -> float:
    """Interpolated within the last epoch."""
    if not errors or errors[-1] > TARGET:
        return inf
    before, last = [100.0, *errors][-2:]
    return len(errors) - (TARGET - last) / (before - last)


def tune(
    run: Callable[..., list[float]], start: Setting
) -> tuple[Setting, dict[Setting, list[float]]]:
    """Move to a quicker neighbour until there is none. Return the winner, and all that ran."""
    best, tried = start, {start: run(start, TUNING_SEED)}
    while untried := [each for each in best.neighbours() if each not in tried]:
        setting, to_beat = untried[0], epochs_needed(tried[best])
        tried[setting] = run(setting, TUNING_SEED, give_up_after=to_beat)
        print(f"{setting}: {epochs_needed(tried[setting]):.1f} epochs", flush=True)
        if epochs_needed(tried[setting]) < to_beat:
            best = setting
    return best, tried


def main(runs: Path, output: Path, overrides: list[str]) -> None:
    keep_freed_memory()
    run = partial(train_to_target, runs, overrides)
    figure, record = new_figure(7.5, 3.8), {}
    axes = figure.subplots()
    for index, (activation, name) in enumerate(NAMES.items()):
        best, tried = tune(run, Setting(activation))
        curves = [run(best, seed) for seed in SEEDS]
        needed = list(map(epochs_needed, curves))
        print(f"{best}: {np.round(needed, 1)} epochs, from seeds {SEEDS}")
        tuning = [{**asdict(each), "errors": errors} for each, errors in tried.items()]
        record[name] = {**asdict(best), "errors": curves, "tuning": tuning}
        for errors in curves:
            (line,) = axes.plot(range(1, len(errors) + 1), errors, f"C{index}", marker=".")
        line.set_label(f"{name}: {fmean(needed):.1f} epochs")
    axes.axhline(TARGET, color="0.6", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Epoch", ylabel="Training error, %", xlim=(0, None), ylim=(0, 100))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    results = RunFolder(run_dir(runs, best, SEEDS[0])).results()
    caption = f"The {results['model']} net, a line per seed. Data: {results['data']}."
    output.mkdir(parents=True, exist_ok=True)
    save_figure(figure, output / "curves.png", caption)
    write_json(output / "errors.json", {"machine": describe_machine(), **record})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
