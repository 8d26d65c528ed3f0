"""The finished runs of a sweep, with mean and spread over their seeds."""

import logging
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import yaml

from alexnet.errors import require
from alexnet.files import write_json, write_text
from alexnet.reporting.machine import summarise_machine
from alexnet.reporting.plots import plot_curves
from alexnet.reporting.tables import csv_table, describe_views, markdown, markdown_table
from alexnet.training.folder import RunFolder
from alexnet.training.resume import flatten

logger = logging.getLogger(__name__)

MEASURES = {
    "top1_error": "Top-1 error %",
    "top5_error": "Top-5 error %",
    "images_per_second": "Images/s",
}
MOST_CURVES = 10  # beyond that, the colours repeat
# Runs that differ only in these repeat one experiment.
INCIDENTAL_KEYS = ("seed", "run_dir", "data.cache_dir")


def tabulate_sweep(sweep: Path, output: Path) -> str:
    """Write `sweep.md`, `sweep.csv`, `sweep.png` and each run in `sweep.json`. Return the table."""
    runs = _finished_runs(sweep)
    groups: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for label, (settings, metrics) in zip(_labels([each for each, _ in runs]), runs, strict=True):
        groups[label].append({"seed": settings["seed"], **metrics})

    shown, numbers = [], []
    for label, group in sorted(groups.items()):
        shown.append({"Settings": label, "Runs": len(group)})
        numbers.append({"settings": label, "runs": len(group)})
        for key, title in MEASURES.items():
            values = [run[key] for run in group]
            mean = statistics.fmean(values)
            std = statistics.stdev(values) if len(values) > 1 else None
            shown[-1][title] = f"{mean:.2f}" + ("" if std is None else f" ± {std:.2f}")
            numbers[-1] |= {f"{key}_mean": mean, f"{key}_std": std}
    data = "; ".join(sorted({metrics["data"] for _, metrics in runs}))
    views = " or ".join(sorted({describe_views(metrics["views"]) for _, metrics in runs}))
    machines = {summarise_machine(metrics["machine"], metrics["device"]) for _, metrics in runs}
    setting = f"Data: {data}. Hardware: {'; '.join(sorted(machines))}."
    method = f"Errors on {views}; mean ± standard deviation over seeds. {setting}"
    text = f"{markdown_table(shown)}\n\n{markdown(method)}"
    if len(groups) <= MOST_CURVES:
        curves = {label: _mean_curves(group) for label, group in sorted(groups.items())}
        caption = f"Mean over seeds. {setting}" if len(runs) > len(groups) else setting
        plot_curves(curves, output / "sweep.png", caption)
    write_text(output / "sweep.md", text + "\n")
    write_text(output / "sweep.csv", csv_table(numbers))
    write_json(output / "sweep.json", groups)
    return text


def _mean_curves(group: list[dict[str, Any]]) -> dict[str, Any]:
    """Over the runs that were validated at the same steps as the first."""
    steps = [entry["step"] for entry in group[0]["history"]]
    alike = [run for run in group if [entry["step"] for entry in run["history"]] == steps]
    return {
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


def _finished_runs(sweep: Path) -> list[tuple[dict[str, str], dict[str, Any]]]:
    runs = []
    for folder in (RunFolder(path.parent) for path in sorted(sweep.rglob("config.yaml"))):
        try:
            metrics = folder.results()
            settings = dict(flatten(yaml.safe_load(folder.config.read_text())))
            is_run = "seed" in settings and {*MEASURES, "data"} <= set(metrics)
        except (OSError, ValueError, TypeError, AttributeError, yaml.YAMLError):
            is_run = False
        if is_run:
            runs.append((settings, dict(metrics)))
        else:
            logger.warning(f"{folder.path} is not a finished run, and is left out.")
    require(runs, f"There is no finished run under {sweep}. Name a sweep's run_dir.")
    return runs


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
