"""Put each ablation's effect beside the paper's: `ablation_table.py SWEEP OUTPUT`."""

import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev

from scipy.stats import ttest_ind

from alexnet.files import write_text
from alexnet.reporting.tables import Row, markdown_table

KEYS = ("top1_error", "top5_error")
# Each makes the paper's net worse. Its figures are points of top-1 / top-5 error on ImageNet.
PAPER = {
    "no_normalisation": ("No normalisation", "+1.4 / +1.2"),
    "no_overlap": ("Non-overlapping pooling", "+0.4 / +0.3"),
    "no_dropout": ("No dropout", "overfits; converges in half the steps"),
    "no_colour_noise": ("No colour noise", "over +1 of top-1"),
    "no_crops": ("No crops or mirrors", "overfits"),
    "tanh": ("tanh", "learns several times more slowly"),
    "one_column": ("One column", "+1.7 / +1.2"),
}

Errors = dict[str, list[float]]  # by key, over the seeds


def read_sweep(sweep: Path) -> dict[str, Errors]:
    errors: dict[str, Errors] = defaultdict(lambda: defaultdict(list))
    for path in sorted(sweep.glob("*/metrics.json")):
        (ablation,) = re.findall(r"ablation=(\w+)", path.parent.name)
        for key in KEYS:
            errors[ablation][key].append(json.loads(path.read_text())[key])
    return errors


def row(title: str, errors: Errors, baseline: Errors, paper: str, reading: str) -> Row:
    top1, top5 = (
        f"{fmean(each):.1f}" + (f" ± {stdev(each):.1f}" if len(each) > 1 else "")
        for each in (errors[key] for key in KEYS)
    )
    effect = " / ".join(f"{fmean(errors[key]) - fmean(baseline[key]):+.1f}" for key in KEYS)
    return {
        "Change": title,
        "Top-1 error %": top1,
        "Top-5 error %": top5,
        "Effect here": "" if errors is baseline else effect,
        "In the paper": paper,
        "Top-1 reading": reading,
    }


def judge(errors: list[float], baseline: list[float]) -> str:
    test = ttest_ind(errors, baseline, equal_var=False)
    direction = "worse" if test.statistic > 0 else "better, unlike in the paper"
    verdict = direction if test.pvalue < 0.05 else "within the noise"
    return f"{verdict} (p = {test.pvalue:.1g})"


def main(sweep: Path, output: Path) -> None:
    errors = read_sweep(sweep)
    baseline = errors["none"]
    rows = [row("None", baseline, baseline, "", "")]
    for name, (title, paper) in PAPER.items():
        reading = judge(errors[name]["top1_error"], baseline["top1_error"])
        rows.append(row(title, errors[name], baseline, paper, reading))
    ensemble = json.loads((output / "ensemble" / "metrics.json").read_text())
    beats_all = ensemble["top1_error"] < min(baseline["top1_error"])
    rows.append(
        row(
            f"{ensemble['nets']} nets averaged",
            {key: [ensemble[key]] for key in KEYS},
            baseline,
            "−2.6 / −1.8 with 5 nets",
            "better than each of its nets" if beats_all else "no better than its best net",
        )
    )
    table = markdown_table(rows)
    write_text(output / "effects.md", table + "\n")
    print(table)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
