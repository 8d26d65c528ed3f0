"""Any runs side by side: the settings in which they differ, their errors and their curves."""

import logging
import os
from collections.abc import Mapping, Sequence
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
from alexnet.reports.tables import Row, csv_table, markdown, markdown_table

logger = logging.getLogger(__name__)

LONGEST_HEADING = 30
COLUMNS = {
    "run": ("Run", ""),
    "state": ("State", ""),
    "steps": ("Steps", ","),
    "epoch": ("Scored at epoch", ".4g"),
    "views": ("Views", ""),
    "top1_error": ("Top-1 error %", ".2f"),
    "top5_error": ("Top-5 error %", ".2f"),
    "train_top1_error": ("Training top-1 error %", ".2f"),
    "train_top5_error": ("Training top-5 error %", ".2f"),
    "images_per_second": ("Images/s", ",.0f"),
}


def compare_runs(folders: Sequence[Path], output: Path) -> str:
    """Write the files that `tabulate_sweep` does, with a row per run. Return the tables."""
    runs = _named_runs(folders)
    numbers = [_numbers(name, run) for name, run in runs.items()]
    shown = [
        {
            title: "" if row[key] is None else format(row[key], style)
            for key, (title, style) in COLUMNS.items()
        }
        for row in numbers
    ]
    differing, setting = _differing_settings(runs), describe_setting(list(runs.values()))
    parts = [markdown_table(shown), _settings_table(differing), markdown(setting)]
    text = "\n\n".join(filter(None, parts))
    results = {name: run.results for name, run in runs.items()}
    if len(runs) > MOST_CURVES:
        logger.warning(f"Only the first {MOST_CURVES} runs' curves are drawn.")
    plot_curves(dict(list(results.items())[:MOST_CURVES]), output / "sweep.png", setting)
    write_text(output / "sweep.md", text + "\n")
    write_text(output / "sweep.csv", csv_table([row | differing[row["run"]] for row in numbers]))
    listed = {name: [{"seed": run.settings["seed"], **run.results}] for name, run in runs.items()}
    write_json(output / "sweep.json", listed)
    return text


def _named_runs(folders: Sequence[Path]) -> dict[str, Run]:
    """Name each run by its path from their common folder. Long names are also numbered."""
    require(folders, "sweep=[] is empty. Name the folders of runs: sweep=[RUN,RUN].")
    runs: list[Run] = []
    for folder in folders:
        found = find_runs(Path(os.path.normpath(folder.absolute())))
        require(found, f"There is no run in {folder}. Name a run_dir, or a sweep's folder.")
        runs += found
    common = os.path.commonpath([run.path.parent for run in runs])
    named = {str(run.path.relative_to(common)): run for run in runs}
    if max(map(len, named)) <= LONGEST_HEADING:
        return named
    return {f"{n}: {name}": run for n, (name, run) in enumerate(named.items(), start=1)}


def _numbers(name: str, run: Run) -> dict[str, Any]:
    latest = run.results["history"][-1] if run.results["history"] else {}
    state = "finished" if run.is_finished else "unfinished"
    if run.is_finished and latest.get("epoch", 0) < run.settings["train.epochs"]:
        state = "at max_steps"
    known = {**latest, **run.results, "run": name, "state": state}
    return {key: known.get(key) for key in COLUMNS}


def _differing_settings(runs: Mapping[str, Run]) -> dict[str, dict[str, Any]]:
    settings = [run.settings for run in runs.values()]
    keys = [
        key
        for key in dict.fromkeys(key for each in settings for key in each)
        if key != "run_dir" and any(each.get(key) != settings[0].get(key) for each in settings)
    ]
    return {name: {key: run.settings.get(key) for key in keys} for name, run in runs.items()}


def _settings_table(differing: Mapping[str, Mapping[str, Any]]) -> str:
    """The longer of keys and runs goes down the page."""
    keys = list(next(iter(differing.values())))
    if not keys:
        return "Their settings are the same." if len(differing) > 1 else ""
    if max(map(len, differing)) > LONGEST_HEADING:
        differing = {name.partition(":")[0]: each for name, each in differing.items()}
    rows: list[Row] = [{"Run": name, **each} for name, each in differing.items()]
    if len(keys) > len(differing):
        rows = [{"Setting": k} | {name: each[k] for name, each in differing.items()} for k in keys]
    return markdown_table(rows)
