"""A picture of one step: when each rank computes, sends and waits."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from alexnet.parallel.stopwatch import PHASES
from alexnet.records import Computing, Sending, Timeline
from alexnet.reports.costs import PHASE_COLOURS, name_of
from alexnet.reports.plots import Results, new_figure, save_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_RANKS = 4
SENDING_COLOURS = {
    "activations": "#1f6fb4",
    "activation gradients": "#2a8c3c",
    "weight gradients": "#e08a00",
}
WIDTH = 12  # of the figure, in inches
LANE = 0.36  # the height of a lane, in inches; the vertical axis counts in lanes
LABEL_ROW = 0.42  # the height of a row of labels under a sending lane, in lanes
LETTERS_ACROSS = 165  # of the labels' font, that fit into a panel


def plot_timelines(runs: Sequence[Results], path: Path, caption: str) -> None:
    """A panel for each run. They share their time axis, unless that would squeeze one too much."""
    from matplotlib.patches import Patch

    runs = sorted(runs, key=lambda run: run.get("link") or 0)
    lengths = [_length(run["timeline"]) for run in runs]
    is_shared = max(lengths) <= 2.5 * min(lengths)
    figure = new_figure(WIDTH, 1)
    panels = figure.subplots(len(runs), squeeze=False)[:, 0]
    heights = []
    for axes, run, length in zip(panels, runs, lengths, strict=True):
        heights.append(_draw_step(axes, run["timeline"], max(lengths) if is_shared else length))
        name = name_of(run) + " (emulated)" * bool(run.get("link"))
        axes.set_title(f"{name}: {length:,.0f} ms for this step", loc="left", fontweight="bold")
    panels[0].get_gridspec().set_height_ratios(heights)
    figure.set_figheight(1.4 + sum(LANE * height + 0.8 for height in heights))
    legend = [Patch(color=PHASE_COLOURS[phase], label=title) for phase, title in PHASES.items()]
    legend += [Patch(color=each, label=f"sending {what}") for what, each in SENDING_COLOURS.items()]
    figure.legend(handles=legend, loc="outside upper center", ncols=8, frameon=False, fontsize=9)
    method = (
        "A send under a red stretch holds the rank up. A send under any other colour is free, "
        "since the rank computes meanwhile."
    )
    if not is_shared:
        method += " Each panel has a time axis of its own."
    if any(len(run["timeline"]) > MOST_RANKS for run in runs):
        method += f" Only the first {MOST_RANKS} ranks are drawn."
    save_figure(figure, path, f"{method} {caption}")


def _length(ranks: Sequence[Timeline]) -> float:
    """In ms, as the axes count."""
    return 1000 * max(each["end"] for rank in ranks for each in rank["computing"])


def _draw_step(axes: "Axes", ranks: Sequence[Timeline], length: float) -> float:
    """Return the panel's height in lanes."""
    letter, top, lanes = length / LETTERS_ACROSS, 0.0, {}
    for number, rank in enumerate(ranks[:MOST_RANKS]):
        lanes[top + 0.5] = f"rank {number} computes"
        _draw_computing(axes, rank["computing"], top, letter)
        top += 1.1
        if len(ranks) > 1:
            lanes[top + 0.25] = f"rank {number} sends"
            top += _draw_sending(axes, rank["sending"], top, letter) + 0.25
    axes.set_yticks(list(lanes), list(lanes.values()), fontsize=9)
    axes.set(xlim=(0, 1.01 * length), ylim=(top, -0.1))
    axes.xaxis.set_major_formatter("{x:,g} ms")
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return top


def _draw_computing(axes: "Axes", spans: Sequence[Computing], top: float, letter: float) -> None:
    def kind(span: Computing) -> tuple[str, str]:
        is_a_pass = span["phase"] in ("forward", "backward")
        return span["phase"], span["layer"] if is_a_pass else PHASES[span["phase"]]

    for (phase, label), (first, *rest) in groupby(spans, kind):
        start, end = 1000 * first["start"], 1000 * (rest or [first])[-1]["end"]
        colour = PHASE_COLOURS[phase]
        axes.barh(top + 0.5, end - start, 1, start, color=colour, edgecolor="white", linewidth=0.4)
        fits = end - start > (len(label) + 0.5) * letter
        if fits or (end - start > 1.6 * letter and len(label) <= 6):
            style = {"ha": "center", "va": "center", "rotation": 0 if fits else 90}
            axes.text((start + end) / 2, top + 0.5, label, style, fontsize=7.5 if fits else 6.5)


def _draw_sending(axes: "Axes", sends: Sequence[Sending], top: float, letter: float) -> float:
    """Each label takes the first row under the lane that has room. Return the height of it all."""
    free_from: list[float] = []  # for each row
    for send in sorted(sends, key=lambda each: each["start"]):
        start, end = 1000 * send["start"], 1000 * send["end"]
        colour = SENDING_COLOURS[send["what"]]
        width = max(end - start, letter / 3)  # so that the briefest send can be seen
        axes.barh(top + 0.25, width, 0.5, start, color=colour, edgecolor="white", linewidth=0.3)
        label = f" {send['layer']} {_describe_bytes(send['bytes'])}"
        left = min(start, (LETTERS_ACROSS - len(label)) * letter)
        row = next((n for n, free in enumerate(free_from) if free <= left), len(free_from))
        free_from[row : row + 1] = [left + (len(label) + 0.5) * letter]
        middle = top + 0.5 + (row + 0.6) * LABEL_ROW
        axes.plot([start, start], [top + 0.5, middle], color=colour, linewidth=0.5)
        axes.text(left, middle, label, va="center", fontsize=7.5, color=colour)
    return 0.5 + len(free_from) * LABEL_ROW


def _describe_bytes(count: int) -> str:
    return f"{count / 1e6:.3g} MB" if count >= 999_500 else f"{count / 1e3:.3g} kB"
