"""Results as text: a line, a table in Markdown or LaTeX, or a CSV file."""

import csv
import io
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from tabulate import tabulate

from alexnet.runs.records import has_top5
from alexnet.system.console import one_line

Row = Mapping[str, object]

MEASURES = {  # of a run, each with its heading and format
    "top1_error": ("Top-1 error %", ".2f"),
    "top5_error": ("Top-5 error %", ".2f"),
    "images_per_second": ("Images/s", ".1f"),
}
BUSY_SHARE = 0.2  # of a machine's cores; other programs that use more spoil a timing


def says_something(key: str, runs: Iterable[Mapping[str, Any]]) -> bool:
    """Whether to show this key of their results."""
    return "top5" not in key or any(has_top5(run.get("classes")) for run in runs)


def pixel_traffic(run: Mapping[str, Any], runs: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """A cell for the images that a rank decodes for others, if any of these runs has sent some."""
    if not any(each.get("pixel_bytes_per_step") for each in runs):
        return {}
    return {"MB of images sent per step": f"{run.get('pixel_bytes_per_step', 0) / 1e6:.2f}"}


def doubts_about_timing(runs: Sequence[Mapping[str, Any]]) -> list[str]:
    """A sentence for each reason not to trust the speeds of these runs."""
    doubts = []
    if any(run.get("is_warm_up") for run in runs):
        doubts.append("A run ended while it warmed up, so its times are not its speed.")
    if (share := max(run.get("other_work_share", 0) for run in runs)) > BUSY_SHARE:
        doubts.append(
            f"The machine was busy: other programs used up to {share:.0%} of its cores. "
            "So the speeds may be too low, and their ratios wrong."
        )
    return doubts


def describe_errors(metrics: Mapping[str, Any]) -> str:
    errors = f"Top-1 error {metrics['top1_error']:.2f}%"
    if says_something("top5_error", [metrics]):
        errors += f", top-5 error {metrics['top5_error']:.2f}%"
    return f"{errors} ({describe_views(metrics)}) on {metrics['data']}"


def describe_views(results: Mapping[str, Any]) -> str:
    if results["views"] == 1:
        return "1 view"
    return "10 views" if results.get("mirrored", True) else "5 unmirrored views"


def describe_hours(seconds: float) -> str:
    hours = seconds / 3600
    if hours >= 1:
        return f"about {hours:,.1f} hours"
    rounded = f"{seconds / 60:.0f} minutes" if seconds >= 120 else f"{seconds:.0f} seconds"
    return f"about {rounded} ({hours:.2g} hours)"


def mean_and_spread(values: Sequence[float]) -> tuple[float, float | None]:
    """The spread is the sample's standard deviation, which a single value does not have."""
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


def plus_minus(mean: float, spread: float | None, style: str = ".2f") -> str:
    return format(mean, style) + ("" if spread is None else f" ± {spread:{style}}")


def table(
    rows: Sequence[Row], style: Literal["plain", "markdown", "latex", "csv"] = "plain"
) -> str:
    """The rows' keys are the headings. Users' text stays text in every style."""
    if not rows:
        return ""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    lines: list[list[object]] = [[*keys], *([row.get(key) for key in keys] for row in rows)]
    if style == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_no_formula, line) for line in lines)
        return text.getvalue()
    escape = markdown if style == "markdown" else one_line
    headings, *cells = [["" if each is None else escape(each) for each in line] for line in lines]
    laid_out = tabulate(
        cells,
        headings,
        tablefmt={"plain": "simple", "markdown": "github", "latex": "latex_booktabs"}[style],
        disable_numparse=True,
        colalign=["right" if _are_numbers(each) else "left" for each in zip(*cells, strict=True)],
    )
    if style == "latex":  # a row's first [ or * would count as a part of the \\ before it
        return re.sub(
            r"(?m)^( *)(?=[\[*])", r"\1{}", f"% This needs the package booktabs.\n{laid_out}\n"
        )
    return laid_out


def _are_numbers(cells: Sequence[str]) -> bool:
    return all(re.fullmatch(r"[-+\d,.e%± ]*", cell) for cell in cells)


def _no_formula(value: object) -> object:
    """A spreadsheet would run text that starts with one of these signs."""
    is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value


def markdown(text: object) -> str:
    """Keep paths and class names from being read as markup. A `_` inside a word is harmless."""
    return re.sub(r"[\\`*|<\[&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
