"""The comparison of strategies as tables, plots and raw numbers."""

from pathlib import Path

from alexnet.files import write_json, write_text
from alexnet.machine import describe_cores, summarise_machine
from alexnet.reports.comparison.scaling import plot_scaling
from alexnet.reports.comparison.strategies import COMPARED_STEPS, LINKS, Compared
from alexnet.reports.plots import plot_costs, plot_curves
from alexnet.reports.tables import Row, csv_table, describe_views, markdown, markdown_table
from alexnet.stopwatch import PHASES

GTX_580_BYTES = 3 * 2**30
CPU_MEMORY_CAVEAT = (
    "The last column goes by resident memory on a CPU, and was not measured on a GPU. That memory "
    "includes the allocator's gaps, so a net that does not fit by it may still fit the card."
)


def write_report(runs: list[Compared], folder: Path) -> str:
    """Write `comparison.md` with its plots, CSV and JSON. Return the tables."""
    first = runs[0]
    setting = (
        f"model={first['model']}, {first['steps']} steps of {first['batch_size']} images, "
        f"{first['precision']}, errors on {describe_views(first['views'])}. Data: {first['data']}. "
        f"Hardware: {summarise_machine(first['machine'], first['device'])}"
        f"{_describe_cores(runs)}."
    )
    results = [_result(run) for run in runs]
    tables = "\n\n".join(
        [
            "# Strategies compared",
            markdown(setting),
            markdown_table(results),
            _explain_differences(runs),
            "## Where a step's time goes",
            "Milliseconds on the first rank. Communication includes waiting for the other ranks; "
            "sums that overlap the backward pass count as backward. Idle is the share of a step "
            "that goes to communication, as a mean over the ranks.",
            markdown_table([_breakdown(run) for run in runs]),
            *(f"Ranks: {run['grid']}." for run in runs if run["parallel"] == "pipeline"),
            *([CPU_MEMORY_CAVEAT] if first["device"] == "cpu" else []),
            *(_projections(runs) if all("projected_step_ms" in run for run in runs) else []),
        ]
    )
    write_json(folder / "comparison.json", runs)
    write_text(folder / "comparison.csv", csv_table(results))
    curves = {f"{run['parallel']} ×{run['world_size']}": run for run in runs}
    plot_curves(curves, folder / "curves.png", setting)
    plot_costs(runs, folder / "costs.png", setting)
    pictures = "![Learning curves](curves.png)\n\n![Speed, time, memory and traffic](costs.png)"
    if len({run["world_size"] for run in runs}) > 1:
        plot_scaling(runs, folder / "scaling.png", setting)
        pictures += "\n\n![Scaling with the number of ranks](scaling.png)"
    write_text(folder / "comparison.md", f"{tables}\n\n## Plots\n\n{pictures}\n")
    return tables


def _describe_cores(runs: list[Compared]) -> str:
    ways = {describe_cores(run["device"], run.get("cores_per_rank")) for run in runs}
    if len(ways) > 1:  # the comparison was resumed with another parallel.cores_per_rank
        return ", with other cores from run to run, so the speeds do not compare"
    return ways.pop()


def _explain_differences(runs: list[Compared]) -> str:
    first_steps = zip(*(run["losses"][:3] for run in runs), strict=True)
    difference = max(max(losses) - min(losses) for losses in first_steps)
    return (
        f"In the first 3 steps, the losses differ by at most {difference:.1e}. Training amplifies "
        "such rounding from step to step; `precision=fp64` keeps it small."
    )


def _result(run: Compared) -> Row:
    difference = f"{run['loss_difference']:.1e}" if "loss_difference" in run else "no single run"
    return {
        "Strategy": run["parallel"],
        "Ranks": run["world_size"],
        "Top-1 error %": f"{run['top1_error']:.2f}",
        "Top-5 error %": f"{run['top5_error']:.2f}",
        "Images/s": f"{run['images_per_second']:.1f}",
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
        "A projection, not a measurement: the step above in ms, if its bytes travelled at the "
        "link's nominal rate with no latency. Gradients travel while the backward pass goes on, "
        "and a pipeline's maps while it works on the next micro-batch.",
        markdown_table(rows),
    ]
