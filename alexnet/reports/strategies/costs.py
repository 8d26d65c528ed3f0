"""Plots of what each strategy costs: side by side, over numbers of ranks, and over link speeds."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from alexnet.parallel.stopwatch import PHASES
from alexnet.reports.plots import Results, line_style, new_figure, save_figure, tidy
from alexnet.system.machine import count_devices

PANELS = (  # a title, a key, and its unit
    ("Images per second", "images_per_second", 1),
    ("Peak memory per rank, MB", "peak_memory_bytes", 1e6),
    ("Sent per rank and step, MB", "bytes_sent_per_step", 1e6),
)
PHASE_COLOURS = {
    "data": "#c9c9c9",
    "forward": "#9ecae9",
    "backward": "#a1d99b",
    "communication": "#e4574f",
    "update": "#bcb0dc",
}


def name_of(run: Results, *, with_link: bool = True) -> str:
    name = run["parallel"] + f" on {run['world_size']} ranks" * (run["world_size"] > 1)
    return f"{name}, {run['link']:g} Gbit/s" if with_link and run.get("link") else str(name)


def links_of(runs: Sequence[Results]) -> list[float]:
    return sorted({run["link"] for run in runs if run.get("link")})


def plot_costs(runs: Sequence[Results], path: Path, caption: str) -> None:
    figure = new_figure(11, 3.6 + 0.55 * len(runs))
    (speed, time), (memory, traffic) = figure.subplots(2, 2, sharey=True)
    names = list(map(name_of, runs))
    for axes, (title, key, unit) in zip((speed, memory, traffic), PANELS, strict=True):
        values = np.array([run[key] / unit for run in runs])
        if axes is memory and all("weight_bytes" in run for run in runs):
            # In a small net, the peak would show little but the libraries' buffers.
            weights, maps = np.array([(r["weight_bytes"], r["activation_bytes"]) for r in runs]).T
            axes.barh(names, weights / unit, color="slategrey", label="weights")
            bars = axes.barh(
                names, maps / unit, left=weights / unit, color="0.8", label="activations"
            )
            axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2)
            title, values = "Held per rank, MB", (weights + maps) / unit
        else:
            bars = axes.barh(names, values, color="slategrey")
        axes.bar_label(bars, [f"{each:,.1f}" for each in values], padding=3)
        axes.set_title(title)
        axes.margins(x=0.15)
    start = np.zeros(len(runs))
    for phase, title in PHASES.items():
        widths = np.array([run["step_ms"][phase] for run in runs])
        time.barh(names, widths, left=start, label=title, color=PHASE_COLOURS[phase])
        start = start + widths
    time.set_title("A step on the first rank, ms")
    time.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    speed.invert_yaxis()
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    save_figure(figure, path, caption)


def plot_scaling(runs: Sequence[Results], path: Path, caption: str) -> None:
    """A line for each strategy, which starts from `single` if that is among the runs."""
    figure = new_figure(11, 4)
    panels, sizes = figure.subplots(1, 3), sorted({run["world_size"] for run in runs})
    single = [run for run in runs if run["parallel"] == "single"]
    lines: dict[str, list[Results]] = defaultdict(lambda: list(single))
    for run in runs:
        if run["parallel"] != "single":
            lines[name_of({**run, "world_size": 1})].append(run)
    for axes, (title, key, unit) in zip(panels, PANELS, strict=True):
        for index, (name, line) in enumerate(lines.items()):
            points = sorted((run["world_size"], run[key] / unit) for run in line)
            axes.plot(*zip(*points, strict=True), label=name, **line_style(index))
        axes.set_xscale("log", base=2)
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
        axes.set(title=title, xlabel="Ranks")
        tidy(axes)
    for run in single:
        machine, device, cores = run["machine"], run["device"], run.get("cores_per_rank")
        ideal = [run["images_per_second"] * count_devices(machine, device, n, cores) for n in sizes]
        panels[0].plot(sizes, ideal, ":", color="0.4", label="perfect scaling")
    for axes in panels:
        axes.set_ylim(0, 1.06 * axes.dataLim.y1 or 1)
    figure.legend(handles=panels[0].lines, loc="outside upper center", ncols=4, frameon=False)
    save_figure(figure, path, caption)


def plot_links(runs: Sequence[Results], path: Path, caption: str) -> None:
    """Each strategy's speed against the link's, over a ground in the colour of the fastest."""
    figure = new_figure(9, 5)
    axes, links = figure.subplots(), links_of(runs)
    between, speeds = _speeds_over_links(runs)
    styles = {name: line_style(index) for index, name in enumerate(speeds)}
    for name, style in styles.items():
        axes.plot(between, speeds[name], label=name, markevery=[], **style)
    for run in runs:
        if run.get("link"):
            axes.plot(
                run["link"], run["images_per_second"], **styles[name_of(run, with_link=False)]
            )
    at_the_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "va": "top"}
    for number, (name, low, high) in enumerate(_fastest(runs)):
        colour, middle, height = styles[name]["color"], (low * high) ** 0.5, 0.98 - number % 2 / 12
        axes.axvspan(low, high, color=colour, alpha=0.08, linewidth=0)
        axes.text(middle, height, f"{name}\nis fastest", ha="center", color=colour, **at_the_top)
        if number:
            axes.axvline(low, color="0.3", linestyle=":")
            axes.text(low, 0.06, f" about {_two_digits(low)} Gbit/s", **at_the_top)
    axes.set(xscale="log", xlabel="Emulated speed of the link, Gbit/s", ylabel="Images per second")
    axes.set_xticks(links, [f"{link:g}" for link in links])
    axes.minorticks_off()
    axes.set_ylim(0, 1.3 * max(map(max, speeds.values())))
    tidy(axes)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    method = "The marks are measured, and the lines between them are interpolated."
    save_figure(figure, path, f"{method} {caption}")


def describe_fastest(runs: Sequence[Results]) -> list[str]:
    """A sentence, if the runs cover several links."""
    if len(links := links_of(runs)) < 2:
        return []
    (first, _, _), *later = _fastest(runs)
    changes = "".join(f", then {name} from about {_two_digits(at)} Gbit/s" for name, at, _ in later)
    return [
        f"On an emulated link from {links[0]:g} to {links[-1]:g} Gbit/s, the fastest is {first}"
        f"{changes or ' throughout'}."
    ]


def _fastest(runs: Sequence[Results]) -> list[tuple[str, float, float]]:
    """Each strategy that is the fastest somewhere, with the link speeds from which and to which."""
    links, speeds = _speeds_over_links(runs)
    names, best = list(speeds), np.argmax(list(speeds.values()), axis=0)
    stretches = [(k, list(each)) for k, each in groupby(range(len(links)), key=best.__getitem__)]
    return [(names[k], links[max(at[0] - 1, 0)], links[at[-1]]) for k, at in stretches]


def _speeds_over_links(runs: Sequence[Results]) -> tuple[Any, dict[str, Any]]:
    """Between two measured links, a step's time is taken to be linear in the time for a byte."""
    links = links_of(runs)
    between = np.geomspace(links[0], links[-1], 1000)
    points = defaultdict(list)
    for run in runs:  # `single` has one point, which holds for every link
        point = 1 / (run.get("link") or np.inf), 1 / run["images_per_second"]
        points[name_of(run, with_link=False)].append(point)
    return between, {
        name: 1 / np.interp(1 / between, *np.transpose(sorted(each)))
        for name, each in points.items()
    }


def _two_digits(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"
