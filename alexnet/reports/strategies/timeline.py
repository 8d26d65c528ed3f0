"""A picture of one step: when each rank computes, sends and waits."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from alexnet.parallel.link import Sending
from alexnet.parallel.stopwatch import PHASES, Computing
from alexnet.reports.plots import Results, new_figure, save_figure
from alexnet.reports.strategies.costs import PHASE_COLOURS, name_of
from alexnet.runs.records import Timeline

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
LETTERS_ACROSS = 155  # of the labels' font, that fit into a panel


def plot_timelines(runs: Sequence[Results], path: Path, caption: str) -> None:
    """The steps side by side on one scale, and then each of them enlarged."""
    from matplotlib.patches import Patch

    runs = sorted(runs, key=lambda run: run.get("link") or 0)
    figure = new_figure(WIDTH, 1)
    overview, *panels = figure.subplots(1 + len(runs))
    heights = [_draw_overview(overview, runs)]
    for axes, run in zip(panels, runs, strict=True):
        heights.append(_draw_step(axes, run["timeline"]))
        name = name_of(run) + " (emulated)" * bool(run.get("link"))
        length, mean = _length(run["timeline"]), sum(run["step_ms"].values())
        title = f"{name}: a step of {length:,.1f} ms, where the mean is {mean:,.1f} ms"
        axes.set_title(title, loc="left", fontweight="bold")
    for axes in figure.axes:
        axes.xaxis.set_major_formatter("{x:,g} ms")
        axes.tick_params(axis="y", length=0, labelsize=9)
        axes.spines[["top", "right", "left"]].set_visible(False)
    overview.get_gridspec().set_height_ratios(heights)
    figure.set_figheight(1.4 + sum(LANE * height + 0.8 for height in heights))
    legend = [Patch(color=PHASE_COLOURS[phase], label=title) for phase, title in PHASES.items()]
    legend += [Patch(color=each, label=f"sending {what}") for what, each in SENDING_COLOURS.items()]
    style = {"frameon": False, "fontsize": 9, "handlelength": 1, "columnspacing": 1.2}
    figure.legend(handles=legend, loc="outside upper center", ncols=len(legend), **style)
    method = (
        "In red, a rank waits for the link or for another rank. A send under any other colour "
        "costs no time, since the rank computes meanwhile."
    )
    if any(len(run["timeline"]) > MOST_RANKS for run in runs):
        method += f" Only the first {MOST_RANKS} ranks are drawn."
    save_figure(figure, path, f"{method} {caption}")


def _length(ranks: Sequence[Timeline]) -> float:
    """In ms, as the axes count."""
    return 1000 * max(each["end"] for rank in ranks for each in rank["computing"])


def _draw_overview(axes: "Axes", runs: Sequence[Results]) -> float:
    """Return the panel's height in lanes."""
    for row, run in enumerate(runs):
        spans = run["timeline"][0]["computing"]
        bars = [(1000 * each["start"], 1000 * (each["end"] - each["start"])) for each in spans]
        colours = [PHASE_COLOURS[each["phase"]] for each in spans]
        axes.broken_barh(bars, (row - 0.4, 0.8), facecolors=colours, antialiased=False)
    axes.set_yticks(range(len(runs)), map(name_of, runs))
    axes.set(xlim=(0, None), ylim=(len(runs) - 0.4, -0.6))
    axes.set_title("All on one scale, as the first rank sees them", loc="left", fontweight="bold")
    return 0.6 * len(runs)


def _draw_step(axes: "Axes", ranks: Sequence[Timeline]) -> float:
    """Return the panel's height in lanes."""
    ends = (  # of the labels, if the axis is to have room for them
        1000 * each["start"] / (1 - (len(_describe(each)) + 1) / LETTERS_ACROSS)
        for rank in ranks
        for each in rank["sending"]
    )
    length = max([_length(ranks), *ends])
    letter, top, lanes = length / LETTERS_ACROSS, 0.0, {}
    for number, rank in enumerate(ranks[:MOST_RANKS]):
        lanes[top + 0.5] = f"rank {number} computes"
        _draw_computing(axes, rank["computing"], top, letter)
        top += 1.1
        if len(ranks) > 1:
            lanes[top + 0.25] = f"rank {number} sends"
            top += _draw_sending(axes, rank["sending"], top, letter) + 0.25
    axes.set_yticks(list(lanes), list(lanes.values()))
    axes.set(xlim=(0, 1.01 * length), ylim=(top, -0.1))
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
    """A label goes below those to its right that it would touch. Return the height of it all."""
    placed: list[tuple[float, int]] = []  # each label's left edge and row
    for send in sorted(sends, key=lambda each: -each["start"]):
        start, end = 1000 * send["start"], 1000 * send["end"]
        colour = SENDING_COLOURS[send["what"]]
        width = max(end - start, letter / 3)  # so that the briefest send can be seen
        axes.barh(top + 0.25, width, 0.5, start, color=colour, edgecolor="white", linewidth=0.3)
        label = f" {_describe(send)}"
        right = start + len(label) * letter
        row = 1 + max((its_row for edge, its_row in placed if edge < right), default=-1)
        placed.append((start, row))
        middle = top + 0.5 + (row + 0.6) * LABEL_ROW
        axes.plot([start, start], [top + 0.5, middle], color=colour, linewidth=0.5)
        axes.text(start, middle, label, va="center", fontsize=7.5, color=colour)
    return 0.5 + LABEL_ROW * max((row + 1 for _, row in placed), default=0)


def _describe(send: Sending) -> str:
    count = send["bytes"]
    size = f"{count / 1e6:.3g} MB" if count >= 999_500 else f"{count / 1e3:.3g} kB"
    # The small layers' weight gradients travel together at the end, and so have no layer.
    layer = send["layer"] or "other layers" * (send["what"] == "weight gradients")
    return f"{layer}: {size}" if layer else size
