"""What `reproduce` has found: as a record, as one web page, and as a Markdown table."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from alexnet.model.config import ModelConfig
from alexnet.reports.claims.claim import (
    Agreement,
    Claim,
    Finding,
    SpeedUp,
    describe_mean,
    load_claims,
)
from alexnet.reports.plots import Results, figure_files, new_figure, plot_curves, save_figure, tidy
from alexnet.reports.strategies.timeline import plot_timelines
from alexnet.reports.tables import table
from alexnet.system.files import write_json, write_text
from alexnet.system.machine import describe_cores, summarise_machine
from alexnet.training.config import RunConfig

FILES = ["report.html", "report.json"]
FIGURES = "figures"  # a folder beside them
# These repeat exactly, unlike the timings, so a resumed command writes the same record.
RECORDED = ("top1_error", "top5_error", "views", "steps", "bytes_sent_per_step", "data", "history")


@dataclass(frozen=True)
class ClaimRun:
    config: RunConfig
    command: str  # the `alexnet train` that gives the same run


@dataclass
class Trial:
    """A claim with its runs at one budget, and what came of them."""

    name: str
    claim: Claim
    cut: str | None  # the keys by which the budget shortens the runs
    runs: dict[str, list[ClaimRun]]  # one for each seed
    results: dict[str, list[Results]] = field(default_factory=dict)
    average: Results | None = None  # the errors of the first run's nets, averaged
    other_data: str = ""  # a sentence, if the images are not the claim's own
    finding: Finding | None = None


def files(figure_format: str) -> list[str]:
    """All that a report may consist of."""
    pictures = ["figure1", "figure3", "figure4-left", "figure4-right", "timeline"]
    pictures += [f"curves-{name}" for name in load_claims()]
    return [*FILES, *figure_files((f"{FIGURES}/{each}" for each in pictures), figure_format)]


def write_report(
    trials: Sequence[Trial],
    setting: Mapping[str, Any],
    net: ModelConfig,
    to: Path,
    figure_format: str,
) -> dict[str, Any]:
    """Return the record. `to` already has the nets' pictures, and `net` is drawn as figure 2."""
    figures = to / FIGURES
    record = {**setting, "claims": [_record(each) for each in trials]}
    for trial in trials:
        if trial.results:
            _draw(trial, figures, figure_format)
    pictures = {
        each.stem: base64.b64encode(each.read_bytes()).decode() for each in figures.glob("*.png")
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("alexnet.reports.claims", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["mean"] = describe_mean
    page = pages.get_template("reproduction.html").render(record, pictures=pictures, net=net)
    write_json(to / "report.json", record)
    write_text(to / "report.html", page)
    return record


def claims_table(records: Sequence[Mapping[str, Any]]) -> str:
    """In Markdown, from the `claims` of a report.json."""
    rows = [
        {
            "The authors' claim": f"{each['says']} ({each['source']})",
            "Published": each["published"],
            "Ours": each["ours"],
            "Seeds": len(each["seeds"]) or None,
            "Verdict": each["verdict"],
        }
        for each in records
    ]
    return table(rows, "markdown")


def _record(trial: Trial) -> dict[str, Any]:
    assert trial.finding
    claim, runs = trial.claim, list[dict[str, Any]]()
    for name, results in trial.results.items():
        seeds = [
            {"seed": run.config.seed, "command": run.command}
            | {"hardware": summarise_machine(found["machine"], found["device"])}
            | {"version": found["machine"]["commit"] or found["machine"]["versions"].get("alexnet")}
            | {key: found.get(key) for key in RECORDED}
            for run, found in zip(trial.runs[name], results, strict=True)
        ]
        runs.append({"name": name, "title": claim.runs[name].title, "seeds": seeds})
    return {
        "name": trial.name,
        **{key: getattr(claim, key) for key in ("says", "source", "published", "note")},
        **asdict(trial.finding),
        "seeds": [each["seed"] for each in runs[0]["seeds"]] if runs else [],
        "average": trial.average,
        "runs": runs,
    }


def _draw(trial: Trial, folder: Path, ending: str) -> None:
    rule, results = trial.claim.rule, trial.results
    firsts = [seeds[0] for seeds in results.values()]
    caption = f"Data: {firsts[0]['data']}."
    if isinstance(rule, SpeedUp):
        _plot_race(trial, rule, folder / f"figure1.{ending}", caption)
    if isinstance(rule, Agreement):
        hardware = summarise_machine(firsts[0]["machine"]) + describe_cores("cpu", None)
        setting = f"model={firsts[0]['model']} in {firsts[0]['precision']}, on {hardware}."
        plot_timelines(firsts, folder / f"timeline.{ending}", setting)
    curves = {trial.claim.runs[name].title: seeds for name, seeds in results.items()}
    plot_curves(curves, folder / f"curves-{trial.name}.{ending}", caption)


def _plot_race(trial: Trial, rule: SpeedUp, path: Path, caption: str) -> None:
    """Figure 1, with each activation at its best learning rate."""
    figure = new_figure(6.5, 4)
    axes = figure.subplots()
    for prefix, style in ((rule.fast, ".-"), (rule.slow, ".--")):
        _, name = rule.quickest(trial.results, prefix)
        history, title = trial.results[name][0]["history"], trial.claim.runs[name].title
        epochs, errors = ([each[key] for each in history] for key in ("epoch", "train_top1_error"))
        axes.plot(epochs, errors, style, color="black", label=title)
    axes.axhline(rule.training_error, color="grey", linewidth=0.8)
    axes.set(xlabel="Epoch", ylabel="Training error, %", xlim=0, ylim=0)
    axes.legend(frameon=False)
    tidy(axes)
    save_figure(figure, path, f"One seed. {caption}")
