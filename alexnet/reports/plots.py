"""Learning curves, and what each strategy costs."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from alexnet.console import one_line
from alexnet.files import atomic_write
from alexnet.parallel.stopwatch import PHASES
from alexnet.training import reference

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Run = Mapping[str, Any]

LINE_STYLES = ("-", "--", "-.", ":")  # the curves often coincide, and must all stay visible


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # only now, since a command first sets MPLBACKEND

    return Figure(figsize=(width, height), layout="constrained", dpi=110)


def save_figure(figure: "Figure", path: Path, caption: str) -> None:
    text = textwrap.fill(one_line(caption), round(14 * figure.get_figwidth()))
    figure.supxlabel(text, fontsize=8, color="0.35", parse_math=False)
    with atomic_write(path) as file:
        figure.savefig(file, format="png")


def plot_curves(runs: Mapping[str, Run], path: Path, caption: str) -> None:
    """Each run needs its `losses` by step and its validation `history`.

    With its `batch_size`, a run on the whole of ImageNet gets the reference curve beside it.
    """
    figure = new_figure(11, 3.8)
    loss, top1, top5 = figure.subplots(1, 3)
    errors = {"top1_error": top1, "top5_error": top5}
    # Only a validation tells how long an epoch is.
    in_epochs = all(_steps_per_epoch(run) or not len(run["losses"]) for run in runs.values())
    for index, (name, run) in enumerate(runs.items()):
        style: dict[str, Any] = {
            "label": _shorten(one_line(name), 60).replace("$", r"\$"),
            "linestyle": LINE_STYLES[index % len(LINE_STYLES)],
        }
        history, losses = run["history"], np.array(run["losses"])
        window = max(1, len(losses) // 60)
        smoothed = losses[: len(losses) // window * window].reshape(-1, window).mean(1)
        steps = window * np.arange(len(smoothed)) + (window + 1) / 2
        period = (_steps_per_epoch(run) or 1) if in_epochs else 1
        (line,) = loss.plot(steps / period, smoothed, **style)
        validated = [each["step"] / period for each in history]
        validation_losses = np.array([each.get("loss") for each in history], float)
        loss.scatter(validated, validation_losses, s=9, color=line.get_color())
        epochs = [each["epoch"] for each in history]
        for key, axes in errors.items():
            (line,) = axes.plot(epochs, [each[key] for each in history], marker=".", **style)
            training = [each.get(f"train_{key}", np.nan) for each in history]
            axes.plot(epochs, training, marker="x", markersize=3, color=line.get_color(), alpha=0.3)
    handles = list(loss.lines)
    if any(map(_is_on_whole_imagenet, runs.values())):
        curve, caption = reference.reference_curve(), f"{caption} {reference.CREDIT}"
        for key, axes in errors.items():
            (line,) = axes.plot(curve["epoch"], curve[key], color="0.6", label=reference.NAME)
        handles.append(line)
    is_smoothed = any(len(run["losses"]) >= 120 for run in runs.values())
    loss.set_title(
        "Training loss" + ", smoothed" * is_smoothed + "\nand, as dots, the validation loss"
    )
    has_training = any(
        "train_top1_error" in each for run in runs.values() for each in run["history"]
    )
    for axes, top in ((top1, 1), (top5, 5)):
        title = f"Validation top-{top} error, % (1 view)"
        axes.set_title(title + "\nand, faintly, the training error" * has_training)
    for axes in (loss, top1, top5):
        unit = "Epoch" if in_epochs or axes is not loss else "Step"
        axes.set(xlabel=unit, xlim=(0, None), ylim=(0, 1.06 * max(axes.dataLim.y1, 0) or 1))
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    if len(handles) > 1:
        per_row = min(4, 165 // max(len(str(each.get_label())) + 10 for each in handles)) or 1
        figure.legend(
            handles=handles, loc="outside upper center", ncols=per_row, frameon=False, fontsize=8
        )
        figure.set_figheight(3.6 + 0.18 * math.ceil(len(handles) / per_row))
    save_figure(figure, path, caption)


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def _steps_per_epoch(run: Run) -> float | None:
    return next((each["step"] / each["epoch"] for each in run["history"] if each["step"]), None)


def _is_on_whole_imagenet(run: Run) -> bool:
    images = (_steps_per_epoch(run) or 0) * run.get("batch_size", 0)
    return bool(images) and reference.is_whole_imagenet(images, run["history"][-1]["images"])


def plot_costs(runs: Sequence[Run], path: Path, caption: str) -> None:
    figure = new_figure(11, 5.6)
    (speed, time), (memory, traffic) = figure.subplots(2, 2)
    names = [f"{run['parallel']} ×{run['world_size']}" for run in runs]
    for axes, title, key, unit in (
        (speed, "Images per second", "images_per_second", 1),
        (memory, "Peak memory per rank, MB", "peak_memory_bytes", 1e6),
        (traffic, "Sent per rank and step, MB", "bytes_sent_per_step", 1e6),
    ):
        bars = axes.barh(names, [run[key] / unit for run in runs], color="slategrey")
        axes.bar_label(bars, fmt="{:,.1f}", padding=3)
        axes.set_title(title)
        axes.margins(x=0.15)
    start = np.zeros(len(runs))
    for phase, title in PHASES.items():
        widths = np.array([run["step_ms"][phase] for run in runs])
        time.barh(names, widths, left=start, label=title)
        start = start + widths
    time.set_title("A step on the first rank, ms")
    time.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    for axes in figure.axes:
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    save_figure(figure, path, caption)
