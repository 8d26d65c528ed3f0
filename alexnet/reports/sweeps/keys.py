"""The final error against each key that a sweep varies."""

from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from alexnet.reports.plots import as_label, new_figure, save_figure, tidy
from alexnet.reports.record import RunRecord
from alexnet.reports.tables import describe_views, mean_and_spread

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_PANELS, PANELS_PER_ROW = 9, 3
MOST_TICKS = 6  # with more values than these, the axis chooses its own

Row = tuple[Mapping[str, str], Sequence[RunRecord]]  # its keys' values as typed, and its seeds


def plot_errors_by_key(rows: Sequence[Row], path: Path, caption: str) -> None:
    """This draws nothing unless some key varies, and all of the errors compare."""
    runs = [run for _, seeds in rows for run in seeds]
    if not all(run.has_results for run in runs) or len({run.scoring for run in runs}) != 1:
        return
    keys = [key for key in rows[0][0] if _varies_by_itself(key, [values for values, _ in rows])]
    if not (keys := keys[:MOST_PANELS]):
        return
    errors = [mean_and_spread([run.results["top1_error"] for run in seeds]) for _, seeds in rows]
    means, spreads = zip(*((mean, spread or 0) for mean, spread in errors), strict=True)
    across, down = min(len(keys), PANELS_PER_ROW), ceil(len(keys) / PANELS_PER_ROW)
    figure = new_figure(max(5.5, 3.6 * across), 0.8 + 3 * down)
    for number, key in enumerate(keys, start=1):
        axes = figure.add_subplot(down, across, number)
        places = _lay_out(axes, [values[key] for values, _ in rows])
        axes.errorbar(places, means, spreads, fmt="o", color="black", fillstyle="none")
        axes.set(xlabel=as_label(key, 40), ylabel="Final top-1 error, %")
        axes.margins(x=0.12)
        tidy(axes)
    method = f"Each mark is a row of the table, on {describe_views(runs[0].results)}."
    method += " Bars span one standard deviation over the seeds." * any(spreads)
    save_figure(figure, path, f"{method} {caption}")


def _varies_by_itself(key: str, rows: Sequence[Mapping[str, str]]) -> bool:
    """A key that only follows its preset has no panel, since the preset's name has one."""
    preset = "" if key.endswith(".name") else f"{key.partition('.')[0]}.name"
    return len({(e.get(preset), e[key]) for e in rows}) > len({e.get(preset) for e in rows})


def _lay_out(axes: "Axes", values: Sequence[str]) -> Sequence[float]:
    """Set the horizontal axis up, and return each value's place on it."""
    distinct = sorted(set(values))
    try:
        places = {each: float(each) for each in distinct}
    except ValueError:
        places = {each: place for place, each in enumerate(distinct)}
        axes.set_xticks(range(len(places)), [as_label(e, 20) for e in places], rotation=20)
        return [places[each] for each in values]
    numbers = np.array([*places.values()])
    if 0 < 10 * numbers.min() <= numbers.max():
        axes.set_xscale("log")
    if len(places) <= MOST_TICKS:
        axes.set_xticks(numbers, [f"{each:g}" for each in numbers])
        axes.minorticks_off()
    return [places[each] for each in values]
