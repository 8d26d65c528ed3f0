"""The finished runs of a sweep, with mean and spread over their seeds."""

import logging
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from alexnet.errors import require
from alexnet.files import write_json, write_text
from alexnet.reports.comparison.runs import (
    MOST_CURVES,
    Run,
    describe_setting,
    find_runs,
)
from alexnet.reports.plots import plot_curves
from alexnet.reports.tables import (
    csv_table,
    describe_views,
    markdown,
    markdown_table,
    mean_and_spread,
    plus_minus,
)

logger = logging.getLogger(__name__)

MEASURES = {
    "top1_error": "Top-1 error %",
    "top5_error": "Top-5 error %",
    "images_per_second": "Images/s",
}
# Runs that differ only in these repeat one experiment.
INCIDENTAL_KEYS = ("seed", "run_dir", "data.cache_dir")


def tabulate_sweep(sweep: Path, output: Path) -> str:
    """Write `sweep.md`, `sweep.csv`, `sweep.png` and each run in `sweep.json`. Return the table."""
    runs = finished_runs(sweep)
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for label, run in zip(_labels([each.settings for each in runs]), runs, strict=True):
        groups[label].append({"seed": run.settings["seed"], **run.results})

    shown, numbers = [], []
    for label, group in sorted(groups.items()):
        shown.append({"Settings": label, "Runs": len(group)})
        numbers.append({"settings": label, "runs": len(group)})
        for key, title in MEASURES.items():
            mean, std = mean_and_spread([run[key] for run in group])
            shown[-1][title] = plus_minus(mean, std)
            numbers[-1] |= {f"{key}_mean": mean, f"{key}_std": std}
    views = " or ".join(sorted({describe_views(run.results["views"]) for run in runs}))
    setting = describe_setting(runs)
    method = f"Errors on {views}; mean ± standard deviation over seeds. {setting}"
    text = f"{markdown_table(shown)}\n\n{markdown(method)}"
    if len(groups) <= MOST_CURVES:
        curves = {label: mean_curves(group) for label, group in sorted(groups.items())}
        caption = f"Mean over seeds. {setting}" if len(runs) > len(groups) else setting
        plot_curves(curves, output / "sweep.png", caption)
    write_text(output / "sweep.md", text + "\n")
    write_text(output / "sweep.csv", csv_table(numbers))
    write_json(output / "sweep.json", groups)
    return text


def mean_curves(group: list[dict[str, Any]]) -> dict[str, Any]:
    """Average the curves of the runs that were validated at the same steps as the first."""
    steps = [entry["step"] for entry in group[0]["history"]]
    alike = [run for run in group if [entry["step"] for entry in run["history"]] == steps]
    return {
        "batch_size": group[0]["batch_size"],
        "losses": list(map(statistics.fmean, zip(*(run["losses"] for run in alike), strict=False))),
        "history": [
            {
                key: statistics.fmean(entry[key] for entry in entries)
                for key in entries[0]
                if all(key in entry for entry in entries)
            }
            for entries in zip(*(run["history"] for run in alike), strict=True)
        ],
    }


def finished_runs(sweep: Path) -> list[Run]:
    runs = find_runs(sweep)
    for run in runs:
        if not run.is_finished:
            logger.warning(f"{run.path} is not a finished run, and is left out.")
    finished = [run for run in runs if run.is_finished]
    if len(finished) < len(runs):
        logger.info(f"alexnet compare 'sweep=[{sweep}]' lists every run there, finished or not.")
    require(finished, f"There is no finished run under {sweep}. Name a sweep's run_dir.")
    return finished


def _labels(runs: list[dict[str, Any]]) -> list[str]:
    """Name each run by its settings that most of the runs do not share."""
    all_settings = [
        [f"{key}={value}" for key, value in run.items() if key not in INCIDENTAL_KEYS]
        for run in runs
    ]
    experiments = set(map(tuple, all_settings))
    counts = Counter(setting for experiment in experiments for setting in experiment)
    return [
        " ".join(each for each in settings if 2 * counts[each] <= len(experiments)) or "baseline"
        for settings in all_settings
    ]
