"""The comparison of strategies as tables, plots and raw numbers."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from alexnet.parallel.stopwatch import PHASES
from alexnet.reports.plots import Results, figure_files, plot_curves
from alexnet.reports.record import describe_whole_time, seconds_for_whole_run
from alexnet.reports.strategies import costs
from alexnet.reports.strategies.comparison import COMPARED_STEPS
from alexnet.reports.strategies.findings import describe_findings, megabytes
from alexnet.reports.strategies.timeline import plot_timelines
from alexnet.reports.tables import (
    MEASURES,
    Row,
    describe_views,
    doubts_about_timing,
    markdown,
    mean_and_spread,
    pixel_traffic,
    plus_minus,
    says_something,
    table,
)
from alexnet.system.console import one_line
from alexnet.system.files import write_json, write_text
from alexnet.system.machine import describe_cores, summarise_machine

PICTURES = {
    "curves": "Learning curves",
    "costs": "Speed, time, memory and traffic",
    "timeline": "One step of each strategy",
    "links": "Speed against the emulated link's speed",
    "scaling": "Scaling with the number of ranks",
}
AVERAGED = (
    *("images_per_second", "peak_memory_bytes", "idle_share", "scaling_efficiency"),
    *("step_ms", "sending_ms"),
)
GTX_580_BYTES = 3 * 2**30
TIMES = (
    "Milliseconds on the first rank. Waiting is the time in which it computes nothing, because it "
    "needs the other ranks or the link. Sending is the time in which it has an exchange under way. "
    "That is no part of the sum: a rank may send while it computes, or while it waits. Idle is "
    "waiting as a share of the step, averaged over the ranks. Scaling efficiency is the speed for "
    "each device, as a share of the speed on one device."
)
MEMORY = (
    "The weights and activations are those of the largest rank, counted from the layers' sizes. "
    "Training adds a gradient for each of them, and the weights' momentum. The peak is measured, "
    "and includes those and all buffers. On a CPU, it overstates what a GPU needs."
)


def files(figure_format: str) -> list[str]:
    tables = [f"comparison.{each}" for each in ("md", "tex", "csv", "json")]
    return tables + figure_files(PICTURES, figure_format)


def write_report(runs: Sequence[Results], folder: Path, figure_format: str = "png") -> str:
    """Write `comparison.md` with its plots and tables. Return its opening, for a terminal.

    A strategy's runs from several seeds share a row, with their mean and spread.
    """
    by_name: dict[str, list[Results]] = defaultdict(list)
    for run in runs:
        by_name[costs.name_of(run)].append(run)
    groups = list(by_name.values())
    means, setting = list(map(_mean_run, groups)), _describe_setting(runs)
    findings = describe_findings(runs, means)
    notes = [setting, *describe_whole_time(runs, "comparison")]

    def named(rows: Iterable[Row]) -> list[Row]:
        return [{**name, **row} for name, row in zip(_name_cells(means), rows, strict=True)]

    headline = named(map(_headline, groups))
    sections = [
        "# Strategies compared",
        markdown(" ".join(findings)),
        table(headline, "markdown"),
        *map(markdown, notes),
        "## Memory and agreement",
        MEMORY,
        table(named(_details(group, runs) for group in groups), "markdown"),
        "## Where a step's time goes",
        TIMES,
        table(named(map(_times, means)), "markdown"),
        *dict.fromkeys(f"Ranks: {r['grid']}." for r in means if r["parallel"] == "pipeline"),
    ]
    write_json(folder / "comparison.json", runs)
    rows = named(_measures(each, spread_apart=True) | _details(each, runs) for each in groups)
    write_text(folder / "comparison.csv", table(rows, "csv"))
    write_text(folder / "comparison.tex", table(headline, "latex"))
    paths = {name: folder / f"{name}.{figure_format}" for name in PICTURES}
    _draw(groups, means, paths, " ".join([setting, *doubts_about_timing(runs)]))
    shown = [f"![{title}]({name}.png)" for name, title in PICTURES.items() if paths[name].exists()]
    write_text(folder / "comparison.md", "\n\n".join([*sections, "## Plots", *shown]) + "\n")
    return "\n\n".join([_wrapped(findings), table(headline), _wrapped(notes)])


def _wrapped(sentences: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(one_line(each), 100) for each in sentences)


def _draw(
    groups: list[list[Results]], means: list[Results], paths: dict[str, Path], caption: str
) -> None:
    # A link changes no loss, so a strategy has one curve for all of them.
    curves = {costs.name_of(group[0], with_link=False): group for group in groups}
    plot_curves(curves, paths["curves"], f"Equal curves hide one another. {caption}")
    costs.plot_costs(means, paths["costs"], caption)
    if recorded := [run for run in means if run.get("timeline")]:
        plot_timelines(recorded, paths["timeline"], caption)
    if len(costs.links_of(means)) > 1:
        costs.plot_links(means, paths["links"], caption)
    if len({run["world_size"] for run in means}) > 2:
        costs.plot_scaling(means, paths["scaling"], caption)


def _mean_run(group: Sequence[Results]) -> Results:
    def mean(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {key: mean([each[key] for each in values]) for key in values[0]}
        return fmean(values)

    known = [key for key in AVERAGED if all(key in run for run in group)]
    return {**group[0], **{key: mean([run[key] for run in group]) for key in known}}


def _describe_setting(runs: Sequence[Results]) -> str:
    first = runs[0]
    cores = describe_cores(first["device"], first.get("cores_per_rank"))
    setting = (
        f"model={first['model']}, {first['steps']} steps of {first['batch_size']} images, "
        f"{first['precision']}, errors on {describe_views(first)}. Data: {first['data']}. "
        f"Hardware: {summarise_machine(first['machine'], first['device'])}{cores}."
    )
    if costs.links_of(runs):
        setting += " The link between the ranks is emulated."
    if len(seeds := dict.fromkeys(str(run["seed"]) for run in runs)) > 1:
        setting += f" Means over the seeds {', '.join(seeds)}; ± is the standard deviation."
    return setting


def _name_cells(runs: Sequence[Results]) -> list[dict[str, object]]:
    rows = [{"Strategy": run["parallel"], "Ranks": run["world_size"]} for run in runs]
    for row, run in zip(rows, runs, strict=True):
        if costs.links_of(runs):
            row["Emulated link, Gbit/s"] = f"{run['link']:g}" if run.get("link") else None
    return rows


def _headline(group: Sequence[Results]) -> dict[str, object]:
    idle = [title for key, (title, _) in MEASURES.items() if not says_something(key, group)]
    row, run = {k: each for k, each in _measures(group).items() if k not in idle}, group[0]
    sizes = {"MB held": _held_bytes(run), "MB sent": run["bytes_sent_per_step"]}
    return row | {title: None if size is None else megabytes(size) for title, size in sizes.items()}


def _held_bytes(run: Results) -> int | None:
    return run["weight_bytes"] + run["activation_bytes"] if "weight_bytes" in run else None


def _measures(group: Sequence[Results], *, spread_apart: bool = False) -> dict[str, object]:
    """`spread_apart` gives each standard deviation a column of its own."""
    row: dict[str, object] = {}
    for key, (title, style) in MEASURES.items():
        mean, spread = mean_and_spread([each[key] for each in group])
        row[title] = plus_minus(mean, None if spread_apart else spread, style)
        if spread_apart and spread is not None:
            row[f"{title}, standard deviation"] = format(spread, style)
    return row


def _details(group: Sequence[Results], runs: Sequence[Results]) -> dict[str, object]:
    run, row = _mean_run(group), dict[str, object]()
    for key, title in (("weight_bytes", "Weights"), ("activation_bytes", "Activations")):
        row[f"{title}, MB per rank"] = f"{run[key] / 1e6:.2f}" if key in run else None
    row["Peak MB per rank"] = f"{run['peak_memory_bytes'] / 1e6:.0f}"
    if max(each["peak_memory_bytes"] for each in runs) > GTX_580_BYTES / 2:
        row["Fits a GTX 580 (3 GB)"] = "yes" if run["peak_memory_bytes"] <= GTX_580_BYTES else "no"
    row["MB sent per step"] = f"{run['bytes_sent_per_step'] / 1e6:.2f}"
    row |= pixel_traffic(run, runs)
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
    }
