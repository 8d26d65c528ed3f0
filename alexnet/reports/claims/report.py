"""The record of the claims as one web page, and as a Markdown table."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2

from alexnet.model.presets import configure_model
from alexnet.reports.claims.claim import Claim, load_claims
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.record import Entry, Trial, with_every_claim
from alexnet.reports.claims.rules import Agreement, Run, SpeedUp, describe_mean
from alexnet.reports.plots import figure_files, new_figure, plot_curves, save_figure, tidy
from alexnet.reports.strategies.timeline import plot_timelines
from alexnet.reports.tables import doubts_about_timing, table
from alexnet.system.files import write_json, write_text
from alexnet.system.machine import (
    describe_code,
    describe_cores,
    describe_machine,
    summarise_machine,
)

FILES = ["report.html", "report.json"]
FIGURES = "figures"  # a folder beside them
# These are drawn from the runs' folders. The other pictures need only the record.
FROM_RUNS = ["figure3", "figure4-left", "figure4-right", "timeline"]


def files(figure_format: str) -> list[str]:
    """All that a report may consist of."""
    pictures = ["figure1", *FROM_RUNS, *(f"curves-{name}" for name in load_claims())]
    return [*FILES, *figure_files((f"{FIGURES}/{each}" for each in pictures), figure_format)]


def write_report(entries: Sequence[Entry], to: Path, figure_format: str = "png") -> None:
    """`to` already has the pictures that are drawn from the runs' folders."""
    claims, code, tables = load_claims(), describe_code(describe_machine()), {}
    for entry in (each for each in entries if each["runs"]):
        claim = claims[entry["name"]]
        _draw(claim, entry, to / FIGURES, figure_format)
        tables[entry["name"]] = {run["title"]: claim.rule.cells(run) for run in entry["runs"]}
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("alexnet.reports.claims", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["mean"] = describe_mean
    page = pages.get_template("reproduction.html").render(
        claims=with_every_claim(entries),
        tables=tables,
        pictures={
            each.stem: base64.b64encode(each.read_bytes()).decode()
            for each in (to / FIGURES).glob("*.png")
        },
        net=configure_model("original"),
        credits=dict.fromkeys(IMAGE_SETS[claims[name].data].credit for name in tables),
        code=code,
    )
    left_out = sorted(claims.keys() - {each["name"] for each in entries})
    write_json(to / "report.json", {"version": code, "left_out": left_out, "claims": entries})
    write_text(to / "report.html", page)


def claims_table(entries: Sequence[Entry]) -> str:
    """In Markdown, from the `claims` of a report.json."""
    rows = [
        {
            "The authors' claim": f"{each['says']} ({each['source']})",
            "Published": each["published"],
            "Our runs": each["setting"],
            "Ours": each["ours"],
            "Verdict": each["verdict"],
        }
        for each in with_every_claim(entries)
    ]
    return table(rows, "markdown")


def draw_timeline(trials: Sequence[Trial], folder: Path, ending: str) -> None:
    for trial in (each for each in trials if each.runs and isinstance(each.claim.rule, Agreement)):
        runs = [seeds[0].folder.results() for seeds in trial.planned.values()]
        hardware = summarise_machine(runs[0]["machine"]) + describe_cores("cpu", None)
        setting = f"{trial.setting}, in {runs[0]['precision']} on {hardware}."
        caption = " ".join([setting, *doubts_about_timing(runs)])
        plot_timelines(runs, folder / f"timeline.{ending}", caption)


def _draw(claim: Claim, entry: Entry, folder: Path, ending: str) -> None:
    runs, caption = entry["runs"], f"{entry['setting']}."
    if isinstance(claim.rule, SpeedUp):
        _plot_race(runs, claim.rule, folder / f"figure1.{ending}", caption)
    if len(runs[0]["seeds"][0]["history"]) > 1:
        # The record has the training loss of each epoch, and not that of each step.
        curves = {run["title"]: [each | {"losses": []} for each in run["seeds"]] for run in runs}
        plot_curves(curves, folder / f"curves-{entry['name']}.{ending}", caption)


def _plot_race(runs: Sequence[Run], rule: SpeedUp, path: Path, caption: str) -> None:
    """Figure 1, with each activation at its best learning rate."""
    figure = new_figure(6.5, 4)
    axes = figure.subplots()
    for prefix, style in ((rule.fast, ".-"), (rule.slow, ".--")):
        run = rule.quickest(runs, prefix)
        history = run["seeds"][0]["history"]
        epochs, errors = ([each[key] for each in history] for key in ("epoch", "train_top1_error"))
        axes.plot(epochs, errors, style, color="black", label=run["title"])
    axes.axhline(rule.training_error, color="grey", linewidth=0.8)
    axes.set(xlabel="Epoch", ylabel="Training error, %", xlim=0, ylim=0)
    axes.legend(frameon=False)
    tidy(axes)
    save_figure(figure, path, caption + " The first seed is drawn." * (len(runs[0]["seeds"]) > 1))
