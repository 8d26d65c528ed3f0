"""The comparison of strategies as tables, plots and raw numbers."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any

from alexnet.files import write_json, write_text
from alexnet.machine import describe_cores, summarise_machine
from alexnet.parallel.stopwatch import PHASES
from alexnet.reports import costs
from alexnet.reports.plots import Results, plot_curves
from alexnet.reports.runs import describe_whole_time, seconds_for_whole_run
from alexnet.reports.strategies import COMPARED_STEPS
from alexnet.reports.tables import (
    MEASURES,
    describe_views,
    markdown,
    mean_and_spread,
    plus_minus,
    table,
)
from alexnet.reports.timeline import plot_timelines

PICTURES = {
    "curves.png": "Learning curves",
    "costs.png": "Speed, time, memory and traffic",
    "timeline.png": "One step of each strategy",
    "links.png": "Speed against the emulated link's speed",
    "scaling.png": "Scaling with the number of ranks",
}
FILES = ["comparison.md", "comparison.csv", "comparison.json", *PICTURES]
AVERAGED = (
    *("images_per_second", "peak_memory_bytes", "idle_share", "scaling_efficiency"),
    *("step_ms", "sending_ms"),
)
GTX_580_BYTES = 3 * 2**30
TIMES = (
    "Milliseconds on the first rank. Waiting is the time in which it computes nothing, because it "
    "needs the other ranks or the link. Sending is the time in which its link is busy. That is no "
    "part of the sum: a rank may send while it computes, or while it waits. Idle is waiting as a "
    "share of the step, averaged over the ranks. Scaling efficiency is the speed for each device, "
    "as a share of the speed on one device."
)
CPU_MEMORY_CAVEAT = (
    "The last column is judged by the memory used on a CPU. A GPU may need less, so a net that "
    "is marked as too large may still fit the card."
)


def write_report(runs: Sequence[Results], folder: Path) -> str:
    """Write `comparison.md` with its plots, CSV and JSON. Return the tables.

    A strategy's runs from several seeds share a row, with their mean and spread.
    """
    groups: dict[str, list[Results]] = defaultdict(list)
    for run in runs:
        groups[costs.name_of(run)].append(run)
    means, setting = list(map(_mean_run, groups.values())), _describe_setting(runs)
    names = _name_cells(means)
    results = [name | _result(group) for name, group in zip(names, groups.values(), strict=True)]
    times = [name | _times(run) for name, run in zip(names, means, strict=True)]
    tables = "\n\n".join(
        [
            "# Strategies compared",
            markdown(setting),
            table(results, "markdown"),
            _describe_differences(runs),
            *costs.describe_fastest(means),
            *describe_whole_time(runs, "comparison"),
            "## Where a step's time goes",
            TIMES,
            table(times, "markdown"),
            *dict.fromkeys(f"Ranks: {r['grid']}." for r in means if r["parallel"] == "pipeline"),
            *([CPU_MEMORY_CAVEAT] if runs[0]["device"] == "cpu" else []),
        ]
    )
    write_json(folder / "comparison.json", runs)
    rows = [
        name | _result(group, spread_apart=True)
        for name, group in zip(names, groups.values(), strict=True)
    ]
    write_text(folder / "comparison.csv", table(rows, "csv"))
    _draw(list(groups.values()), means, folder, setting)
    shown = [f"![{title}]({name})" for name, title in PICTURES.items() if (folder / name).exists()]
    write_text(folder / "comparison.md", "\n\n".join([tables, "## Plots", *shown]) + "\n")
    return tables


def _draw(groups: list[list[Results]], means: list[Results], folder: Path, caption: str) -> None:
    for name in PICTURES:  # an earlier comparison here may have drawn one that this one does not
        (folder / name).unlink(missing_ok=True)
    # A link changes no loss, so a strategy has one curve for all of them.
    curves = {costs.name_of(group[0], with_link=False): group for group in groups}
    plot_curves(curves, folder / "curves.png", f"Equal curves hide one another. {caption}")
    costs.plot_costs(means, folder / "costs.png", caption)
    if recorded := [run for run in means if run.get("timeline")]:
        plot_timelines(recorded, folder / "timeline.png", caption)
    if len(costs.links_of(means)) > 1:
        costs.plot_links(means, folder / "links.png", caption)
    if len({run["world_size"] for run in means}) > 1:
        costs.plot_scaling(means, folder / "scaling.png", caption)


def _mean_run(group: Sequence[Results]) -> Results:
    def mean(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {key: mean([each[key] for each in values]) for key in values[0]}
        return fmean(values)

    known = [key for key in AVERAGED if all(key in run for run in group)]
    return {**group[0], **{key: mean([run[key] for run in group]) for key in known}}


def _describe_setting(runs: Sequence[Results]) -> str:
    first = runs[0]
    cores, *others = {describe_cores(run["device"], run.get("cores_per_rank")) for run in runs}
    if others:  # the comparison was resumed with another parallel.cores_per_rank
        cores = ", with other cores from run to run, so the speeds do not compare"
    setting = (
        f"model={first['model']}, {first['steps']} steps of {first['batch_size']} images, "
        f"{first['precision']}, errors on {describe_views(first['views'])}. Data: {first['data']}. "
        f"Hardware: {summarise_machine(first['machine'], first['device'])}{cores}."
    )
    if costs.links_of(runs):
        setting += " The link between the ranks is emulated."
    if len(seeds := dict.fromkeys(str(run["seed"]) for run in runs)) > 1:
        setting += f" Means over the seeds {', '.join(seeds)}; ± is the standard deviation."
    return setting


def _describe_differences(runs: Sequence[Results]) -> str:
    difference = max(
        abs(ours - theirs)
        for run, other in product(runs, runs)
        if run["seed"] == other["seed"]
        for ours, theirs in zip(run["losses"][:3], other["losses"], strict=False)
    )
    return (
        f"In the first 3 steps, the losses differ by at most {difference:.1e}. Training amplifies "
        "such rounding from step to step; `precision=fp64` keeps it small."
    )


def _name_cells(runs: Sequence[Results]) -> list[dict[str, object]]:
    rows = [{"Strategy": run["parallel"], "Ranks": run["world_size"]} for run in runs]
    for row, run in zip(rows, runs, strict=True):
        if costs.links_of(runs):
            row["Emulated link, Gbit/s"] = f"{run['link']:g}" if run.get("link") else None
    return rows


def _result(group: Sequence[Results], *, spread_apart: bool = False) -> dict[str, object]:
    """`spread_apart` gives each standard deviation a column of its own."""
    run, row = _mean_run(group), dict[str, object]()
    for key, (title, style) in MEASURES.items():
        mean, spread = mean_and_spread([each[key] for each in group])
        row[title] = plus_minus(mean, None if spread_apart else spread, style)
        if spread_apart and spread is not None:
            row[f"{title}, standard deviation"] = format(spread, style)
    row["Peak MB per rank"] = f"{run['peak_memory_bytes'] / 1e6:.0f}"
    row["MB sent per step"] = f"{run['bytes_sent_per_step'] / 1e6:.2f}"
    if "loss_difference" in run:
        difference = max(each["loss_difference"] for each in group)
        row[f"Loss difference, {COMPARED_STEPS} steps"] = f"{difference:.1e}"
    if seconds := seconds_for_whole_run(run):
        row["Whole run, hours"] = f"{seconds / 3600:.{1 if seconds > 36_000 else 3}f}"
    return row


def _times(run: Results) -> dict[str, object]:
    def known(key: str, style: str) -> str | None:
        return format(run[key], style) if key in run else None

    return {
        **{title.capitalize(): f"{run['step_ms'][phase]:.1f}" for phase, title in PHASES.items()},
        "Sum": f"{sum(run['step_ms'].values()):.1f}",
        "Sending": known("sending_ms", ".1f"),
        "Idle": known("idle_share", ".0%"),
        "Scaling efficiency": known("scaling_efficiency", ".0%"),
        "Fits a GTX 580 (3 GB)": "yes" if run["peak_memory_bytes"] <= GTX_580_BYTES else "no",
    }
