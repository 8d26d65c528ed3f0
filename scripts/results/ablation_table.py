"""Put each ablation's effect beside the paper's: `ablation_table.py SWEEP OUTPUT`."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
from scipy.stats import ttest_ind

from alexnet.files import write_json, write_text
from alexnet.reports import tables
from alexnet.reports.plots import new_figure, save_figure
from alexnet.reports.tables import Row
from alexnet.training.folder import RunFolder

# Each makes the paper's net worse. Its figures are points of top-1 / top-5 error on ImageNet.
PAPER = {
    "no_crops": ("No crops or mirrors", "overfits"),
    "no_colour_noise": ("No colour noise", "over +1 of top-1"),
    "no_normalisation": ("No normalisation", "+1.4 / +1.2"),
    "no_overlap": ("Non-overlapping pooling", "+0.4 / +0.3"),
    "one_column": ("One column", "+1.7 / +1.2"),
}
COLUMNS = {"train_top1_error": "Training, top-1", "top1_error": "Top-1", "top5_error": "Top-5"}

Runs = list[dict]  # one per seed


def read_sweep(sweep: Path) -> dict[str, Runs]:
    runs = defaultdict(list)
    for path in sorted(sweep.glob("*ablation=*/metrics.json")):
        (ablation,) = re.findall(r"ablation=(\w+)", path.parent.name)
        results = RunFolder(path.parent).results()
        runs[ablation].append({key: each for key, each in results.items() if key != "losses"})
    return runs


def by_epoch(runs: Runs, key: str) -> np.ndarray:
    return np.array([[entry[key] for entry in run["history"]] for run in runs])


def final_errors(runs: Runs) -> dict[str, list[float]]:
    return {key: by_epoch(runs, key)[:, -1].tolist() for key in COLUMNS}


def row(title: str, errors: dict, baseline: dict, paper: str = "", reading: str = "") -> Row:
    cells = dict.fromkeys(COLUMNS.values(), "")
    for key, each in errors.items():
        cells[COLUMNS[key]] = f"{fmean(each):.1f}" + (f" ± {stdev(each):.1f}" if each[1:] else "")
    effects = (fmean(errors[key]) - fmean(baseline[key]) for key in ("top1_error", "top5_error"))
    effect = "" if errors is baseline else " / ".join(f"{each:+.1f}" for each in effects)
    return {"Change": title, **cells, "Effect": effect, "In the paper": paper, "Reading": reading}


def judge(errors: list[float], baseline: list[float]) -> str:
    test = ttest_ind(errors, baseline, equal_var=False)
    direction = "worse" if test.statistic > 0 else "better, unlike in the paper"
    verdict = direction if test.pvalue < 0.05 else "within the noise"
    return f"{verdict} (p = {test.pvalue:.1g})"


def table(runs: dict[str, Runs], ensemble: dict) -> str:
    baseline = final_errors(runs["none"])
    rows = [row("None", baseline, baseline)]
    for name, (title, paper) in PAPER.items():
        errors = final_errors(runs[name])
        reading = judge(errors["top1_error"], baseline["top1_error"])
        rows.append(row(title, errors, baseline, paper, reading))
    beats_all = ensemble["top1_error"] < min(baseline["top1_error"])
    rows.append(
        row(
            f"{ensemble['nets']} nets averaged",
            {key: [ensemble[key]] for key in ("top1_error", "top5_error")},
            baseline,
            "−2.6 / −1.8 with 5 nets",
            "better than each of its nets" if beats_all else "no better than its best net",
        )
    )
    return tables.table(rows, "markdown")


def plot(runs: dict[str, Runs], path: Path) -> None:
    figure, epochs = new_figure(11, 6), by_epoch(runs["none"], "epoch")[0]
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    panels[-1, -1].remove()
    for axes, (name, (title, _)) in zip(panels.flat, PAPER.items(), strict=False):
        for arm, words, colour in (("none", "unchanged", "0.6"), (name, "changed", "C3")):
            for key, split, line in (("top1", "validation", "-"), ("train_top1", "training", ":")):
                errors = by_epoch(runs[arm], f"{key}_error").mean(0)
                axes.plot(epochs, errors, line, color=colour, label=f"{words}: {split}")
        axes.set(title=title, xlabel="Epoch", ylabel="Top-1 error, %", ylim=(0, 70))
        axes.label_outer()
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(handles=list(axes.lines), loc="outside upper center", ncols=4, frameon=False)
    run, seeds = runs["none"][0], len(runs["none"])
    save_figure(
        figure, path, f"The {run['model']} net, mean of {seeds} seeds. Data: {run['data']}."
    )


def main(sweep: Path, output: Path) -> None:
    runs = read_sweep(sweep)
    text = table(runs, json.loads((output / "ensemble" / "metrics.json").read_text()))
    write_text(output / "effects.md", text + "\n")
    write_json(output / "runs.json", runs)
    plot(runs, output / "curves.png")
    print(text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
