"""The comparison of strategies as tables, plots and raw numbers."""

import statistics
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any, cast

from alexnet.files import write_json, write_text
from alexnet.machine import describe_cores, summarise_machine
from alexnet.parallel.stopwatch import PHASES
from alexnet.reports.comparison.scaling import plot_scaling
from alexnet.reports.comparison.strategies import COMPARED_STEPS, LINKS, Compared
from alexnet.reports.comparison.sweep import MEASURES, mean_curves
from alexnet.reports.plots import plot_costs, plot_curves
from alexnet.reports.tables import (
    Row,
    csv_table,
    describe_views,
    markdown,
    markdown_table,
    mean_and_spread,
    plus_minus,
)

AVERAGED = (
    *("images_per_second", "peak_memory_bytes", "idle_share", "scaling_efficiency"),
    *("step_ms", "projected_step_ms"),
)
GTX_580_BYTES = 3 * 2**30
CPU_MEMORY_CAVEAT = (
    "The last column is judged by the memory used on a CPU. A GPU may need less, so a net that "
    "is marked as too large may still fit the card."
)


def write_report(runs: list[Compared], folder: Path) -> str:
    """Write `comparison.md` with its plots, CSV and JSON. Return the tables.

    A strategy's runs from several seeds share a row, with their mean and spread.
    """
    first, groups = runs[0], defaultdict(list)
    for run in runs:
        groups[f"{run['parallel']} ×{run['world_size']}"].append(run)
    means = list(map(_mean_run, groups.values()))
    setting = (
        f"model={first['model']}, {first['steps']} steps of {first['batch_size']} images, "
        f"{first['precision']}, errors on {describe_views(first['views'])}. Data: {first['data']}. "
        f"Hardware: {summarise_machine(first['machine'], first['device'])}"
        f"{_describe_cores(runs)}."
    )
    if len(means) < len(runs):
        seeds = ", ".join(dict.fromkeys(str(run["seed"]) for run in runs))
        setting += f" Means over the seeds {seeds}; ± is the standard deviation."
    tables = "\n\n".join(
        [
            "# Strategies compared",
            markdown(setting),
            markdown_table([_result(group) for group in groups.values()]),
            _explain_differences(runs),
            "## Where a step's time goes",
            "Milliseconds on the first rank. Communication includes waiting for the other ranks, "
            "but not the gradients that are sent during the backward pass. Idle is the share of a "
            "step that goes to communication, as a mean over the ranks. Scaling efficiency is the "
            "speed for each device, as a share of the speed on one device.",
            markdown_table([_breakdown(run) for run in means]),
            *(f"Ranks: {run['grid']}." for run in means if run["parallel"] == "pipeline"),
            *([CPU_MEMORY_CAVEAT] if first["device"] == "cpu" else []),
            *(_projections(means) if all("projected_step_ms" in run for run in runs) else []),
        ]
    )
    write_json(folder / "comparison.json", runs)
    rows = [_result(group, spread_apart=True) for group in groups.values()]
    write_text(folder / "comparison.csv", csv_table(rows))
    plot_curves(dict(zip(groups, means, strict=True)), folder / "curves.png", setting)
    plot_costs(means, folder / "costs.png", setting)
    pictures = "![Learning curves](curves.png)\n\n![Speed, time, memory and traffic](costs.png)"
    if len({run["world_size"] for run in runs}) > 1:
        plot_scaling(means, folder / "scaling.png", setting)
        pictures += "\n\n![Scaling with the number of ranks](scaling.png)"
    write_text(folder / "comparison.md", f"{tables}\n\n## Plots\n\n{pictures}\n")
    return tables


def _mean_run(group: list[Any]) -> Compared:
    def mean(values: list[Any]) -> Any:
        if isinstance(values[0], dict):
            return {key: mean([each[key] for each in values]) for key in values[0]}
        return statistics.fmean(values)

    known = [key for key in AVERAGED if all(key in run for run in group)]
    averaged = {key: mean([run[key] for run in group]) for key in known}
    return cast(Compared, group[0] | mean_curves(group) | averaged)


def _describe_cores(runs: list[Compared]) -> str:
    ways = {describe_cores(run["device"], run.get("cores_per_rank")) for run in runs}
    if len(ways) > 1:  # the comparison was resumed with another parallel.cores_per_rank
        return ", with other cores from run to run, so the speeds do not compare"
    return ways.pop()


def _explain_differences(runs: list[Compared]) -> str:
    difference = max(
        abs(ours - theirs)
        for run, other in product(runs, runs)
        if run.get("seed") == other.get("seed")
        for ours, theirs in zip(run["losses"][:3], other["losses"], strict=False)
    )
    return (
        f"In the first 3 steps, the losses differ by at most {difference:.1e}. Training amplifies "
        "such rounding from step to step; `precision=fp64` keeps it small."
    )


def _result(group: list[Any], *, spread_apart: bool = False) -> Row:
    """A strategy's row. `spread_apart` gives each standard deviation a column of its own."""
    run = _mean_run(group)
    row: dict[str, object] = {"Strategy": run["parallel"], "Ranks": run["world_size"]}
    for key, title in MEASURES.items():
        mean, spread = mean_and_spread([each[key] for each in group])
        style = ".1f" if key == "images_per_second" else ".2f"
        row[title] = plus_minus(mean, None if spread_apart else spread, style)
        if spread_apart and spread is not None:
            row[f"{title}, standard deviation"] = format(spread, style)
    differences = [each["loss_difference"] for each in group if "loss_difference" in each]
    difference = f"{max(differences):.1e}" if differences else "no single run"
    return row | {
        "Peak MB per rank": f"{run['peak_memory_bytes'] / 1e6:.0f}",
        "MB sent per step": f"{run['bytes_sent_per_step'] / 1e6:.2f}",
        f"Loss difference, {COMPARED_STEPS} steps": difference,
    }


def _breakdown(run: Compared) -> Row:
    efficiency = run.get("scaling_efficiency")
    return {
        "Strategy": run["parallel"],
        "Ranks": run["world_size"],
        **{title.capitalize(): f"{run['step_ms'][phase]:.1f}" for phase, title in PHASES.items()},
        "Idle": f"{run['idle_share']:.0%}" if "idle_share" in run else "not recorded",
        "Scaling efficiency": f"{efficiency:.0%}" if efficiency else "no single run",
        "Fits a GTX 580 (3 GB)": "yes" if run["peak_memory_bytes"] <= GTX_580_BYTES else "no",
    }


def _projections(runs: list[Compared]) -> list[str]:
    rows: list[Row] = [
        {"Strategy": run["parallel"], "Ranks": run["world_size"]}
        | {link: f"{run['projected_step_ms'][link]:.1f}" for link in LINKS}
        for run in runs
    ]
    return [
        "## Projected step time",
        "A projection, not a measurement: the step above in ms, if the devices were joined by each "
        "kind of link. It assumes the link's nominal speed and no latency, and that a rank goes on "
        "computing while it sends, wherever it can.",
        markdown_table(rows),
    ]
