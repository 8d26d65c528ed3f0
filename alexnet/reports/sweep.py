"""Runs that exist, as a table and as curves: averaged over their seeds, or one by one."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from alexnet.errors import require
from alexnet.files import own_files, write_json, write_text
from alexnet.machine import summarise_machine
from alexnet.records import differing_parts
from alexnet.reports.plots import MOST_CURVES, plot_curves
from alexnet.reports.runs import (
    INCIDENTAL_KEYS,
    Run,
    describe_whole_time,
    find_runs,
    finished_runs,
)
from alexnet.reports.tables import (
    MEASURES,
    Row,
    describe_views,
    markdown,
    mean_and_spread,
    plus_minus,
    says_something,
    table,
)
from alexnet.training.folder import RunFolder

Traits = dict[str, Any]  # what tells a run from the others: its keys, own parts and images

MOST_KEYS = 5  # that get a column each on a terminal
FILES = ["sweep.md", "sweep.csv", "sweep.json", "sweep.png"]
RUN_COLUMNS = {  # each with its heading and format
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


def report_sweep(sweep: Path, output: Path) -> None:
    """Print and write a row for each experiment under `sweep`, with the lowest error first."""
    runs = finished_runs(sweep)
    experiments = _group_seeds(runs)
    experiments.sort(key=lambda each: fmean(run.results["top1_error"] for run in each[1]))
    all_traits = [traits for traits, _ in experiments]
    groups = dict(zip(_labels(all_traits), (seeds for _, seeds in experiments), strict=True))
    cells: list[dict[str, object]] = []
    numbers: list[dict[str, object]] = []
    for label, seeds in groups.items():
        cells.append({"Runs": len(seeds)})
        numbers.append({"settings": label, "runs": len(seeds)})
        for key, (title, style) in MEASURES.items():
            mean, spread = mean_and_spread([run.results[key] for run in seeds])
            if says_something(key, (run.results for run in runs)):
                cells[-1][title] = plus_minus(mean, spread, style)
            numbers[-1] |= {f"{key}_mean": mean, f"{key}_std": spread}

    views = " or ".join(sorted({describe_views(run.results["views"]) for run in runs}))
    spreads = ", as mean ± standard deviation over seeds" * (len(groups) < len(runs))
    notes = [f"Final errors on {views}{spreads}. {_describe_setting(runs)}"]
    notes += describe_whole_time([run.results for run in runs], "sweep")
    if any(run.may_be_on_a_test_split for run in runs):
        notes.append(
            "No best run is named: these errors may be a test split's, and one that is chosen by "
            "them would look better than it is."
        )
    else:
        best = min(experiments[0][1], key=lambda run: run.results["top1_error"])
        notes.append(
            f"The best run of the first row ends at {best.results['top1_error']:.2f}% top-1 error. "
            f"Its checkpoint is {RunFolder(best.path).last}"
        )
    _publish(output, groups, all_traits, cells, numbers, notes)


def report_runs(folders: Sequence[Path], output: Path) -> None:
    """Print and write a row for each run in these folders, finished or not."""
    named = _named_runs(folders)
    runs = list(named.values())
    all_traits = _varying([_traits(run, runs) for run in runs])
    cells, numbers = [], []
    for name, run in named.items():
        latest = run.results["history"][-1] if run.results["history"] else {}
        state = "unfinished" if not run.is_finished else "finished"
        if run.is_finished and not _is_whole(run):
            state = "at max_steps"
        known = {**latest, **run.results, "run": name, "state": state}
        numbers.append({key: known.get(key) for key in RUN_COLUMNS})
        cells.append(
            {
                title: format(known[key], style) if key in known else None
                for key, (title, style) in RUN_COLUMNS.items()
                if says_something(key, (each.results for each in runs))
            }
        )
    notes = [_describe_setting(runs)]
    if len(runs) > 1 and not all_traits[0]:
        notes.append("Their settings are the same.")
    groups = {name: [run] for name, run in named.items()}
    _publish(output, groups, all_traits, cells, numbers, notes)


def _publish(
    output: Path,
    groups: Mapping[str, list[Run]],
    all_traits: Sequence[Traits],
    cells: Sequence[Row],
    numbers: Sequence[Row],
    notes: Sequence[str],
) -> None:
    """Each row has its runs, its traits, its results as `cells` to read, and them as `numbers`."""
    labels = _labels(all_traits)
    columns = [{key: _as_typed(each) for key, each in traits.items()} for traits in all_traits]
    brief, aside = columns, []
    if len(columns[0]) > MOST_KEYS:
        brief = [{"Settings": label} for label in labels]
        aside = [f"sweep.md has a column for each of the {len(columns[0])} keys that differ."]

    def side_by_side(left: Sequence[Row], right: Sequence[Row]) -> list[Row]:
        return [{**first, **second} for first, second in zip(left, right, strict=True)]

    results = {
        name: [{"seed": run.settings["seed"], **run.results} for run in runs]
        for name, runs in groups.items()
    }
    legend = labels if len(set(labels)) == len(groups) else list(groups)
    curves = dict(islice(zip(legend, results.values(), strict=True), MOST_CURVES))
    caption = _describe_setting([run for runs in groups.values() for run in runs])
    if len(groups) > MOST_CURVES:
        caption = f"The first {MOST_CURVES} of the table's {len(groups)} rows. {caption}"
    text = "\n\n".join([table(side_by_side(columns, cells), "markdown"), *map(markdown, notes)])
    with own_files(output, FILES):
        write_text(output / "sweep.md", f"{text}\n")
        write_text(output / "sweep.csv", table(side_by_side(numbers, all_traits), "csv"))
        write_json(output / "sweep.json", results)
        plot_curves(curves, output / "sweep.png", caption)
    print(table(side_by_side(brief, cells)), *aside, *notes, f"Saved in {output}", sep="\n\n")


def _named_runs(folders: Sequence[Path]) -> dict[str, Run]:
    """Name each run by its path from their common folder."""
    require(folders, "sweep=[] is empty. Name the folders of runs: sweep=[RUN,RUN].")
    runs: list[Run] = []
    for folder in folders:
        found = find_runs(Path(os.path.normpath(folder.absolute())))
        require(found, f"There is no run in {folder}. Name a run_dir, or a sweep's folder.")
        runs += found
    common = os.path.commonpath([run.path.parent for run in runs])
    return {str(run.path.relative_to(common)): run for run in runs}


def _describe_setting(runs: Sequence[Run]) -> str:
    known = [run.results for run in runs]
    named = {
        "Data": {each["data"] for each in known if "data" in each},
        "Hardware": {
            summarise_machine(each["machine"], each["device"]) for each in known if "device" in each
        },
        "Emulated link": {f"{each['link']:g} Gbit/s" for each in known if each.get("link")},
    }
    return " ".join(f"{key}: {'; '.join(sorted(each))}." for key, each in named.items() if each)


# Telling runs apart


def _group_seeds(runs: Sequence[Run]) -> list[tuple[Traits, list[Run]]]:
    """Each experiment, with the runs that repeat it from other seeds."""
    all_traits = [
        _traits(run, runs) | {"steps": "all" if _is_whole(run) else run.results["steps"]}
        for run in runs
    ]

    def group(left_out: set[str]) -> list[tuple[Traits, list[Run]]]:
        kept = [{key: each[key] for key in each if key not in left_out} for each in all_traits]
        groups: dict[str, tuple[Traits, list[Run]]] = {}
        for run, traits in zip(runs, _varying(kept), strict=True):
            groups.setdefault(repr(traits), (traits, []))[1].append(run)
        return list(groups.values())

    groups = group({"seed", *INCIDENTAL_KEYS} - {"eval.views"})
    if any(len({run.settings["seed"] for run in seeds}) < len(seeds) for _, seeds in groups):
        groups = group({"seed"})  # the sweep was over an incidental key, such as data.workers
    # A copy of a run's folder is no further seed.
    return [
        (traits, list({str((r.settings["seed"], r.results["losses"])): r for r in seeds}.values()))
        for traits, seeds in groups
    ]


def _is_whole(run: Run) -> bool:
    return any(each["epoch"] >= run.settings["train.epochs"] for each in run.results["history"])


def _traits(run: Run, runs: Sequence[Run]) -> Traits:
    """The run's settings, and which variant among `runs` it has of what no key describes."""
    traits = {k: each for k, each in run.settings.items() if k not in ("run_dir", "data.cache_dir")}
    for part, fingerprint in run.fingerprints.items():
        if not fingerprint:  # such as the frozen layers of a net that has none
            continue
        alike = (
            other
            for other in runs
            if part not in differing_parts({part: fingerprint}, other.fingerprints)
        )
        traits[f"own {part}"] = f"as in {_shortest_name(next(alike, run), runs)}"
    if run.has_unknown_parts:
        traits["own parts"] = f"as in {_shortest_name(run, runs)}"

    def keys_of_the_images(each: Run) -> Traits:
        keys = each.settings.keys() - INCIDENTAL_KEYS
        return {k: each.settings[k] for k in keys if k.startswith(("data.", "model.image_size"))}

    ours = keys_of_the_images(run)
    peers = [each for each in runs if each.images and keys_of_the_images(each) == ours]
    if run.images and len({each.images for each in peers}) > 1:
        first = next(each for each in peers if each.images == run.images)
        traits["images"] = f"as in {_shortest_name(first, runs)}"
    return traits


def _shortest_name(run: Run, runs: Sequence[Run]) -> str:
    return os.path.relpath(run.path, os.path.commonpath([each.path.parent for each in runs]))


def _varying(all_traits: Sequence[Traits]) -> list[Traits]:
    keys = dict.fromkeys(key for traits in all_traits for key in traits)
    varying = [key for key in keys if len({repr(each.get(key)) for each in all_traits}) > 1]
    return [{key: traits.get(key) for key in varying} for traits in all_traits]


def _labels(all_traits: Sequence[Traits]) -> list[str]:
    """Name each row by what it does not share with most. A preset's name stands for its keys."""

    def count_distinct(keys: list[str]) -> int:
        return len({repr([traits[key] for key in keys]) for traits in all_traits})

    keys = list(all_traits[0])
    for key in reversed(keys):
        preset, others = f"{key.partition('.')[0]}.name", [each for each in keys if each != key]
        if preset in others and count_distinct(others) == count_distinct(keys):
            keys = others
    words = [[f"{key}={_as_typed(traits[key])}" for key in keys] for traits in all_traits]
    counts = Counter(word for row in words for word in row)
    return [
        " ".join(word for word in row if 2 * counts[word] <= len(words)) or "baseline"
        for row in words
    ]


def _as_typed(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_as_typed, value))}]"
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    return f"{value:.10g}" if isinstance(value, float) else str(value)
