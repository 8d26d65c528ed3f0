"""The way from 2012's recipe to today's, on one small net with three seeds.

    python scripts/results/small_net.py data=cifar10

The same command resumes.
"""

import os
import sys
from pathlib import Path
from statistics import fmean, stdev

import alexnet
from alexnet.files import write_json
from alexnet.machine import describe_machine
from alexnet.records import Validation
from alexnet.reports import tables

RUNS = Path(os.environ.get("RUNS", "runs/results")) / "small-net"
OUTPUT = Path("results/small-net")
SEEDS = (0, 1, 2)
# Each step keeps the changes before it. It takes the values of these keys from recipe=modern.
STEPS = {
    "+ AdamW": ["optimizer", "lr", "bias_lr", "weight_decay"],
    "+ cosine schedule": ["schedule"],
    "+ warm-up": ["warmup"],
    "+ label smoothing": ["label_smoothing"],
    "+ mixup": ["mixup"],
}
COLUMNS = {
    "train_top1_error": "Training error %",
    "top1_error": "Test error %",
    "loss": "Test loss",
}

Histories = list[list[Validation]]  # one for each seed


def variants() -> dict[str, list[str]]:
    modern, keys = alexnet.configure("recipe=modern").recipe, []
    found = {"2012, without dropout": ["ablation=no_masks"], "2012": []}
    for title, names in STEPS.items():
        keys = keys + [f"recipe.{name}={getattr(modern, name) or 'null'}" for name in names]
        found[title] = keys
    return found | {"+ BatchNorm": [*keys, "model.batch_norm=true"]}


def train(title: str, keys: list[str], seed: int) -> list[Validation]:
    folder = RUNS / f"{''.join(filter(str.isalnum, title))}-{seed}"
    keys = ["experiment=cifar_small", *keys, f"seed={seed}", f"run_dir={folder}", *sys.argv[1:]]
    return alexnet.fit(alexnet.configure(*keys))["history"]


def table(runs: dict[str, Histories]) -> str:
    def cell(histories: Histories, key: str) -> str:
        values, digits = [each[-1][key] for each in histories], 2 if key == "loss" else 1
        return f"{fmean(values):.{digits}f} ± {stdev(values):.{digits}f}"

    return tables.table(
        [
            {"Recipe": title, **{name: cell(histories, key) for key, name in COLUMNS.items()}}
            for title, histories in runs.items()
        ],
        "markdown",
    )


def main() -> None:
    runs = {
        title: [train(title, keys, seed) for seed in SEEDS] for title, keys in variants().items()
    }
    curves = {
        title: [
            {key: [round(entry[key], 3) for entry in each] for key in COLUMNS} for each in seeds
        ]
        for title, seeds in runs.items()
    }
    OUTPUT.mkdir(parents=True, exist_ok=True)
    write_json(OUTPUT / "curves.json", {"by_epoch": curves, "machine": describe_machine()})
    print(table(runs))


if __name__ == "__main__":
    main()
