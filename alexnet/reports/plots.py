"""What all figures share, and the learning curves."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from alexnet.data.classes import class_name
from alexnet.reports.tables import says_something
from alexnet.system.console import one_line
from alexnet.system.files import atomic_write
from alexnet.training.reporting import reference

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Results = Mapping[str, Any]  # as `records.Results`

CURVES = {"loss": "Loss", "top1_error": "Top-1 error, %", "top5_error": "Top-5 error, %"}
MOST_CURVES = 10  # beyond that, the colours repeat
MARKERS = "osD^v<>PX*"  # they tell curves apart in grey, and where they coincide
LOSS_POINTS = 60


def new_figure(width: float, height: float) -> "Figure":
    from matplotlib.figure import Figure  # only now, since a command first sets MPLBACKEND

    return Figure(figsize=(width, height), layout="constrained", dpi=110)


def figure_files(names: Iterable[str], figure_format: str) -> list[str]:
    """All that `save_figure` writes for these figures."""
    return [f"{name}.{each}" for name in names for each in dict.fromkeys(("png", figure_format))]


def save_figure(figure: "Figure", path: Path, caption: str) -> None:
    """A vector file has no caption, since its document will give one. It gets a PNG beside it."""
    if path.suffix != ".png":
        from matplotlib import rc_context

        # Publishers refuse matplotlib's default, Type 3 fonts.
        with atomic_write(path) as file, rc_context({"pdf.fonttype": 42}):
            figure.savefig(file, format=path.suffix[1:])
    text = textwrap.fill(one_line(caption), round(14 * figure.get_figwidth()))
    figure.supxlabel(text, fontsize=8, color="0.35", parse_math=False)
    with atomic_write(path.with_suffix(".png")) as file:
        figure.savefig(file, format="png")


def as_label(text: str, length: int) -> str:
    """Users' text, of at most about this length. matplotlib would read `$…$` as mathematics."""
    return _shorten(one_line(text), length).replace("$", r"\$")


def class_label(class_id: str) -> str:
    return _shorten(one_line(class_name(class_id)), 24)


def line_style(index: int) -> dict[str, Any]:
    return {"color": f"C{index}", "marker": MARKERS[index % len(MARKERS)], "fillstyle": "none"}


def tidy(axes: "Axes") -> None:
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)


def steps_per_epoch(run: Results) -> float | None:
    """Only a validation tells how long an epoch is."""
    return next((each["step"] / each["epoch"] for each in run["history"] if each["step"]), None)


def plot_curves(groups: Mapping[str, Sequence[Results]], path: Path, caption: str) -> None:
    """A line for each group's mean, in a band for the spread over its runs.

    Each run needs its `losses` by step and its validation `history`. With its `batch_size`, a run
    on the whole of ImageNet gets the reference curve beside it.
    """
    figure = new_figure(11, 3.8)
    every_run = [run for runs in groups.values() for run in runs]
    keys = [key for key in CURVES if says_something(key, every_run)]
    panels = dict(zip(keys, figure.subplots(1, len(keys), sharex=True), strict=True))
    loss, top1 = panels["loss"], panels["top1_error"]
    in_epochs = all(steps_per_epoch(run) or not run["losses"] for run in every_run)
    handles = []
    for index, (name, runs) in enumerate(groups.items()):
        period = (steps_per_epoch(runs[0]) or 1) if in_epochs else 1
        training = line_style(index) | {"linestyle": "--", "linewidth": 1}
        training |= {"fillstyle": "full", "markersize": 3}
        steps, losses = _smoothed_losses(runs)
        loss.plot(steps / period, losses.mean(0), markevery=_some_of(steps), **training)
        for key, axes in panels.items():
            steps, values = _at_validations(runs, f"train_{key}")
            axes.plot(steps / period, values.mean(0), markevery=_some_of(steps), **training)
            steps, values = _at_validations(runs, key)
            marks = {"markersize": 5, "markevery": _some_of(steps)}
            _draw_with_band(axes, steps / period, values, line_style(index) | marks)
        handles.append(top1.lines[-1])
        handles[-1].set_label(as_label(name, 50))
    handles = handles if len(groups) > 1 else []
    if in_epochs and any(map(_is_on_whole_imagenet, every_run)):
        curve, caption = reference.reference_curve(), f"{caption} {reference.CREDIT}"
        for key in keys[1:]:
            panels[key].plot(curve["epoch"], curve[key], color="0.6", label=reference.NAME)
        handles.append(top1.lines[-1])
    for key, axes in panels.items():
        axes.set(title=CURVES[key], xlabel="Epoch" if in_epochs else "Step", xlim=(0, None))
        tidy(axes)
    _add_legends(figure, handles)
    method = "Validation is on one view."
    if len(every_run) > len(groups):
        method += " Lines are means over seeds, and bands span one standard deviation each way."
    save_figure(figure, path, f"{method} {caption}")


def _some_of(points: Sequence[object]) -> int:
    """The step from one marker to the next."""
    return max(1, len(points) // 12)


def _draw_with_band(axes: "Axes", x: Any, rows: Any, style: Mapping[str, Any]) -> None:
    mean = rows.mean(0)
    axes.plot(x, mean, **style)
    if len(rows) > 1:
        spread = rows.std(0, ddof=1)
        low, high = np.clip([mean - spread, mean + spread], 0, max(100, rows.max()))
        if len(x) == 1:  # a band needs some width
            axes.vlines(x, low, high, color=style["color"], alpha=0.25, linewidth=8)
        axes.fill_between(x, low, high, color=style["color"], alpha=0.15, linewidth=0)


def _smoothed_losses(runs: Sequence[Results]) -> tuple[Any, Any]:
    """The middle step of each window, and a row for each run with its mean losses in them."""
    length = min(len(run["losses"]) for run in runs)
    window = max(1, length // LOSS_POINTS)
    count = length // window
    losses = np.array([run["losses"][: count * window] for run in runs])
    means = losses.reshape(len(runs), count, window).mean(2)
    return window * np.arange(count) + (window + 1) / 2, means


def _at_validations(runs: Sequence[Results], key: str) -> tuple[Any, Any]:
    """The steps at which all runs have `key`, and a row for each run with its values there."""
    by_step = [{each["step"]: each[key] for each in run["history"] if key in each} for run in runs]
    steps = [step for step in by_step[0] if all(step in each for each in by_step)]
    return np.array(steps), np.array([[each[step] for step in steps] for each in by_step])


def _add_legends(figure: "Figure", handles: Sequence[Any]) -> None:
    from matplotlib.lines import Line2D

    kinds = [
        Line2D([], [], color="0.2", linestyle="--", linewidth=1, marker=".", label="training"),
        Line2D([], [], color="0.2", marker="o", fillstyle="none", label="validation"),
    ]
    figure.axes[0].legend(handles=kinds, frameon=False, fontsize=9)
    if handles:
        per_row = min(5, 150 // max(len(each.get_label()) + 10 for each in handles)) or 1
        figure.legend(
            handles=handles, loc="outside upper center", ncols=per_row, frameon=False, fontsize=9
        )
        figure.set_figheight(3.7 + 0.2 * math.ceil(len(handles) / per_row))


def _shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length // 2]}…{text[-length // 2 :]}"


def _is_on_whole_imagenet(run: Results) -> bool:
    images = (steps_per_epoch(run) or 0) * run.get("batch_size", 0)
    return bool(images) and reference.is_whole_imagenet(images, run["history"][-1]["images"])
