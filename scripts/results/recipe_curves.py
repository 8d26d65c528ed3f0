"""A whole run's errors, with its schedule's milestones marked: `recipe_curves.py RUN OUTPUT`."""

import sys
from collections import defaultdict
from pathlib import Path

import torch

from alexnet.files import write_json
from alexnet.machine import summarise_machine
from alexnet.reports.plots import new_figure, save_figure
from alexnet.training.folder import RunFolder

CHANGES = {
    "colour_noise_off": "colour noise off",
    "conv1_slowed": "conv1 slowed",
    "conv1_frozen": "conv1 frozen",
}


def milestones(schedule: dict, steps_per_epoch: int) -> dict[int, list[str]]:
    """What changes after each epoch."""
    changes = [(step, "rate ÷ 10") for step in schedule["lr_drops"]]
    changes += [(schedule[key], words) for key, words in CHANGES.items() if schedule[key]]
    by_epoch = defaultdict(list)
    for step, words in sorted(changes):
        by_epoch[round(step / steps_per_epoch)].append(words)
    return by_epoch


def main(folder: RunFolder, output: Path) -> None:
    run, saved = folder.results(), torch.load(folder.last, weights_only=True)
    history = run["history"]
    marks = milestones(saved["schedule"], history[0]["step"])
    figure, epochs = new_figure(11, 4.4), [each["epoch"] for each in history]
    for axes, top in zip(figure.subplots(1, 2), (1, 5), strict=True):
        for prefix, label in (("", "validation, 1 view"), ("train_", "training, with dropout")):
            axes.plot(epochs, [each[f"{prefix}top{top}_error"] for each in history], label=label)
        for epoch, words in marks.items():
            axes.axvline(epoch, color="0.6", linewidth=0.8, linestyle=":")
            axes.text(epoch - 0.5, 99, "\n".join(words), rotation=90, ha="right", va="top", size=8)
        axes.set(title=f"Top-{top} error, %", xlabel="Epoch", xlim=(0, epochs[-1]), ylim=(0, 100))
        axes.grid(axis="y", alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = (
        f"The {saved['config']['recipe']['name']} recipe and the {run['model']} net, one seed. "
        f"Data: {run['data']}. {summarise_machine(run['machine'], run['device'])}."
    )
    output.mkdir(parents=True, exist_ok=True)
    save_figure(figure, output / "curves.png", caption)
    del run["losses"]  # a megabyte
    write_json(output / "run.json", {**run, "milestones": marks})


if __name__ == "__main__":
    main(RunFolder(sys.argv[1]), Path(sys.argv[2]))
