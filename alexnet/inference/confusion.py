"""The confusion matrix as a picture."""

from pathlib import Path
from typing import Any

import numpy as np

from alexnet.inference.scorecard import Predictions
from alexnet.reports.plots import class_label, new_figure, save_figure

CONFUSED_CLASSES = 20  # the most that it shows one by one


def draw_confusion(predictions: Predictions, path: Path, caption: str) -> None:
    """Of many classes, it shows those in the most frequent mistakes, and sums up the others."""
    true, shown, counts = predictions.matrix(CONFUSED_CLASSES)
    names = [class_label(predictions.classes[label]) for label in shown]
    headings = [*names, "any other class"][: counts.shape[1]]
    shares = 100 * counts / counts.sum(1, keepdims=True)
    figure = new_figure(max(7, 3.6 + 0.42 * len(headings)), 3.4 + 0.42 * len(true))
    axes: Any = figure.subplots()
    colours = axes.imshow(shares, cmap="Blues", vmin=0, vmax=100, aspect="auto")
    for row, column in zip(*counts.nonzero(), strict=True):
        ink = "white" if shares[row, column] > 55 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, size=8)
    for place in range(len(true)):
        x, y = place + np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]]) / 2
        axes.fill(x, y, fill=False, edgecolor="darkorange", linewidth=1.5)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(headings)), headings, parse_math=False, **slanted)
    axes.set_yticks(range(len(true)), names[: len(true)], parse_math=False)
    axes.set(xlabel="Predicted class", ylabel="True class")
    figure.colorbar(colours, label="Share of the true class's images, %")
    classes = len(np.unique(predictions.true))
    which = f"\nThe {len(true)} most confused of {classes:,} classes" * (len(true) < classes)
    figure.suptitle(f"Confusion matrix, in images. The framed cells are correct{which}")
    save_figure(figure, path, caption)
