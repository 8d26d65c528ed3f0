"""Runs that exist, as a table and as curves: averaged over their seeds, or one by one."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from alexnet.custom.fingerprints import differing_parts
from alexnet.errors import require
from alexnet.reports.plots import MOST_CURVES, figure_files, plot_curves
from alexnet.reports.record import RunRecord, State, describe_whole_time, find_runs, runs_of_sweep
from alexnet.reports.sweeps.keys import plot_errors_by_key
from alexnet.reports.tables import (
    MEASURES,
    Row,
    describe_views,
    doubts_about_timing,
    markdown,
    mean_and_spread,
    plus_minus,
    says_something,
    table,
)
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Fingerprints
from alexnet.system.files import outputs, write_json, write_text
from alexnet.system.machine import summarise_machine
from alexnet.training.config import INCIDENTAL_KEYS

Traits = dict[str, Any]  # what tells a run from the others: its keys, own parts and images

MOST_KEYS = 5  # that get a column each on a terminal
TABLES = ["sweep.md", "sweep.tex", "sweep.csv", "sweep.json"]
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


def report_sweep(sweep: Path, output: Path, figure_format: str = "png") -> None:
    """Print and write a row for each experiment under `sweep`, ranked if their errors compare."""
    runs = runs_of_sweep(sweep)
    experiments, scored = _group_seeds(runs), [run for run in runs if run.has_results]
    are_ranked = len({run.scoring for run in scored}) == 1
    if are_ranked:
        experiments.sort(key=lambda each: _rank(each[1]))
    all_traits = [traits for traits, _ in experiments]
    groups = dict(zip(_labels(all_traits), (seeds for _, seeds in experiments), strict=True))
    cells: list[dict[str, object]] = []
    numbers: list[dict[str, object]] = []
    for label, all_seeds in groups.items():
        seeds = [run for run in all_seeds if run.has_results]
        cells.append({"Runs": len(seeds)})
        numbers.append({"settings": label, "runs": len(seeds)})
        for state in (State.FAILED, State.UNFINISHED):
            if any(run.state is state for run in runs):
                count = sum(run.state is state for run in all_seeds)
                cells[-1][state.capitalize()] = numbers[-1][state] = count
        for key, (title, style) in MEASURES.items() if seeds else ():
            if key == "images_per_second" and not _have_one_speed(seeds):
                continue
            mean, spread = mean_and_spread([run.results[key] for run in seeds])
            if says_something(key, (run.results for run in scored)):
                cells[-1][title] = plus_minus(mean, spread, style)
            numbers[-1] |= {f"{key}_mean": mean, f"{key}_std": spread}

    views = " or ".join(sorted({describe_views(run.results) for run in scored}))
    spreads = ", as mean ± standard deviation over seeds" * (len(groups) < len(runs))
    notes = [f"Final errors on {views}{spreads}. {_describe_setting(scored)}"]
    notes += doubts_about_timing([run.results for run in scored])
    notes += describe_whole_time([run.results for run in scored], "sweep")
    notes += [f"{run.path.name} failed: {run.failure}" for run in runs if run.state is State.FAILED]
    if not are_ranked:
        notes.append("The rows are not ranked, since they were scored on other images or views.")
    elif any(run.may_be_on_a_test_split for run in scored):
        notes.append(
            "No best run is named: these errors may be a test split's, and one that is chosen by "
            "them would look better than it is."
        )
    elif first_row := [run for run in experiments[0][1] if run.has_results]:
        best = min(first_row, key=lambda run: run.results["top1_error"])
        last = RunFolder(best.path).last
        notes.append(
            f"The best run of the first row ends at {best.results['top1_error']:.2f}% top-1 error. "
            + (f"Its checkpoint is {last}" if last.exists() else f"It is in {best.path}")
        )
    groups = {label: [run for run in each if run.has_results] for label, each in groups.items()}
    _publish(output, figure_format, groups, all_traits, cells, numbers, notes)


def _have_one_speed(seeds: Sequence[RunRecord]) -> bool:
    are_timed = not any(run.results.get("is_warm_up") for run in seeds)
    return are_timed and len({run.hardware for run in seeds}) == 1


def _rank(seeds: Sequence[RunRecord]) -> tuple[bool, bool, float]:
    """The mean of the seeds that did not fail would flatter a row, so such rows come later."""
    errors = [run.results["top1_error"] for run in seeds if run.has_results]
    return not errors, any(run.state is State.FAILED for run in seeds), fmean(errors or [0])


def report_runs(folders: Sequence[Path], output: Path, figure_format: str = "png") -> None:
    """Print and write a row for each run in these folders, finished or not."""
    named = _named_runs(folders)
    runs = list(named.values())
    all_traits = _varying(_traits(runs))
    cells, numbers = [], []
    for name, run in named.items():
        latest = run.results["history"][-1] if run.results["history"] else {}
        known = {**latest, **run.results, "run": name, "state": run.state.value}
        numbers.append({key: known.get(key) for key in RUN_COLUMNS})
        cells.append(
            {
                title: format(known[key], style) if key in known else None
                for key, (title, style) in RUN_COLUMNS.items()
                if says_something(key, (each.results for each in runs))
            }
        )
    notes = [_describe_setting(runs), *doubts_about_timing([run.results for run in runs])]
    if len(runs) > 1 and not all_traits[0]:
        notes.append("Their settings are the same.")
    groups = {name: [run] for name, run in named.items()}
    _publish(output, figure_format, groups, all_traits, cells, numbers, notes)


def _publish(
    output: Path,
    figure_format: str,
    groups: Mapping[str, list[RunRecord]],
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
    brief_labels = [re.sub(r"(?<!\S)\w+\.(?!name=)(?=[\w.]+=)", "", each) for each in labels]
    legend = next(each for each in (brief_labels, labels, groups) if len({*each}) == len(groups))
    drawn = (each for each in zip(legend, results.values(), strict=True) if each[1])
    curves = dict(islice(drawn, MOST_CURVES))
    caption = setting = _describe_setting([run for runs in groups.values() for run in runs])
    if len(groups) > MOST_CURVES:
        caption = f"The first {MOST_CURVES} of the table's {len(groups)} rows. {caption}"
    text = "\n\n".join([table(side_by_side(columns, cells), "markdown"), *map(markdown, notes)])
    with outputs(output, TABLES + figure_files(["sweep", "keys"], figure_format)) as drafts:
        write_text(drafts / "sweep.md", f"{text}\n")
        write_text(drafts / "sweep.tex", table(side_by_side(brief, cells), "latex"))
        write_text(drafts / "sweep.csv", table(side_by_side(numbers, all_traits), "csv"))
        write_json(drafts / "sweep.json", results)
        plot_curves(curves, drafts / f"sweep.{figure_format}", caption)
        rows = [(a, b) for a, b in zip(columns, groups.values(), strict=True) if b]
        plot_errors_by_key(rows, drafts / f"keys.{figure_format}", setting)
    print(table(side_by_side(brief, cells)), *aside, *notes, f"Saved in {output}", sep="\n\n")


def _named_runs(folders: Sequence[Path]) -> dict[str, RunRecord]:
    """Name each run by its path from their common folder."""
    require(folders, "sweep=[] is empty. Name the folders of runs: sweep=[RUN,RUN].")
    runs: list[RunRecord] = []
    for folder in folders:
        found = find_runs(Path(os.path.normpath(folder.absolute())))
        require(found, f"There is no run in {folder}. Name a run_dir, or a sweep's folder.")
        runs += found
    common = os.path.commonpath([run.path.parent for run in runs])
    return {str(run.path.relative_to(common)): run for run in runs}


def _describe_setting(runs: Sequence[RunRecord]) -> str:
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


def _group_seeds(runs: Sequence[RunRecord]) -> list[tuple[Traits, list[RunRecord]]]:
    """Each experiment, with the runs that repeat it from other seeds."""
    all_traits = _traits(runs)
    for run, traits in zip(runs, all_traits, strict=True):
        cut = run.results["steps"] if run.has_results else run.settings["train.max_steps"]
        traits["steps"] = "all" if run.state is State.FINISHED or cut is None else cut

    def group(left_out: set[str]) -> list[tuple[Traits, list[RunRecord]]]:
        kept = [{key: each[key] for key in each if key not in left_out} for each in all_traits]
        groups: dict[str, tuple[Traits, list[RunRecord]]] = {}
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


def _traits(runs: Sequence[RunRecord]) -> list[Traits]:
    """Each run's settings, and which variant it has of what they leave open."""
    common = os.path.commonpath([run.path.parent for run in runs])
    all_traits, variants = [], defaultdict[str, list[tuple[Fingerprints, str]]](list)
    by_settings: dict[str, list[tuple[RunRecord, Traits]]] = defaultdict(list)
    for run in runs:
        traits = {k: e for k, e in run.settings.items() if k not in ("run_dir", "data.cache_dir")}
        its_own = f"as in {os.path.relpath(run.path, common)}"
        for part, ours in _by_part(run.fingerprints).items():
            alike = [
                name
                for theirs, name in variants[part]
                if not ours.keys() & theirs.keys() & set(differing_parts(ours, theirs))
            ]  # a stored run may have been given fewer trials
            variants[part] += [] if alike else [(ours, its_own)]
            traits[f"own {part}"] = alike[0] if alike else its_own
        if run.has_unknown_parts:
            traits["own parts"] = its_own
        if run.scheduled_epochs != run.settings["train.epochs"]:
            traits["schedule for epochs"] = run.scheduled_epochs
        all_traits.append(traits)
        defining = sorted(run.settings.keys() - INCIDENTAL_KEYS - {"seed"})
        by_settings[repr([run.settings[key] for key in defining])].append((run, traits))

    # The same keys may have met other images, or a device with another precision.
    for peers in by_settings.values():
        scored = [(run, traits) for run, traits in peers if run.has_results]
        firsts: dict[object, str] = {}
        for run, _ in scored:
            firsts.setdefault(run.images, f"as in {os.path.relpath(run.path, common)}")
        for run, traits in scored if len(firsts) > 1 else ():
            traits["images"] = firsts[run.images]
        if len({run.results["precision"] for run, _ in scored}) > 1:
            for run, traits in scored:
                traits["precision"] = run.results["precision"]
    return all_traits


def _by_part(fingerprints: Fingerprints) -> dict[str, Fingerprints]:
    """A part such as the loss has several fingerprints, each of which names it."""
    parts: dict[str, Fingerprints] = defaultdict(dict)
    for key, values in fingerprints.items():
        named = re.search("loss|transform|optimizer|augment|net", key)
        parts[named[0] if named else key][key] = values
    return {part: each for part, each in parts.items() if any(each.values())}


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
