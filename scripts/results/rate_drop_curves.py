"""The losses around a sweep's drop of the rate: `rate_drop_curves.py SWEEP OUTPUT`."""

import json
import sys
from pathlib import Path

import numpy as np

from alexnet.files import write_json
from alexnet.reports.plots import new_figure, save_figure
from alexnet.training.folder import RunFolder

RULES = {"True": "the paper's: rate inside the velocity", "False": "PyTorch's: rate outside it"}
BEFORE, AFTER, WINDOW = 30, 60, 20  # steps


def around_the_drop(folder: RunFolder) -> list[float]:
    steps = [json.loads(line) for line in folder.steps.read_text().splitlines()]
    drop = next(index for index, each in enumerate(steps) if each["lr"] < steps[0]["lr"])
    return [each["loss"] for each in steps[drop - BEFORE : drop + AFTER]]


def main(sweep: Path, output: Path) -> None:
    figure, record = new_figure(7.5, 3.8), {}
    axes = figure.subplots()
    for value, words in RULES.items():
        folders = [RunFolder(each) for each in sorted(sweep.glob(f"*rate_in_velocity={value}*"))]
        losses = np.array([around_the_drop(folder) for folder in folders])
        rises = losses[:, BEFORE:][:, :WINDOW].mean(1) - losses[:, :BEFORE][:, -WINDOW:].mean(1)
        record[words] = {"rises": rises.tolist(), "losses": losses.round(4).tolist()}
        print(f"{words}: the mean of {WINDOW} steps changes by {rises.round(3)}")
        axes.plot(range(-BEFORE, AFTER), losses.mean(0), label=words)
    axes.axvline(0, color="0.6", linewidth=0.8, linestyle=":")
    axes.set(xlabel="Steps since the rate was divided by 10", ylabel="Training loss")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    run = folders[0].results()
    output.mkdir(parents=True, exist_ok=True)
    caption = f"The {run['model']} net, mean of {len(folders)} seeds. Data: {run['data']}."
    save_figure(figure, output / "curves.png", caption)
    write_json(output / "losses.json", {"machine": run["machine"], **record})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
