"""Results as text: a line, a Markdown table or a CSV file."""

import csv
import io
import re
import statistics
from collections.abc import Container, Mapping, Sequence
from typing import Any

from tabulate import tabulate

from alexnet.console import one_line

Row = Mapping[str, object]


def describe_errors(metrics: Mapping[str, Any]) -> str:
    return (
        f"Top-1 error {metrics['top1_error']:.2f}%, top-5 error {metrics['top5_error']:.2f}% "
        f"({describe_views(metrics['views'])}) on {metrics['data']}"
    )


def describe_views(views: int) -> str:
    return "1 view" if views == 1 else f"{views} views"


def mean_and_spread(values: Sequence[float]) -> tuple[float, float | None]:
    """The spread is the sample's standard deviation, which a single value does not have."""
    return statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None


def plus_minus(mean: float, spread: float | None, style: str = ".2f") -> str:
    return format(mean, style) + ("" if spread is None else f" ± {spread:{style}}")


def markdown_table(rows: Sequence[Row]) -> str:
    cells = [{markdown(key): markdown(value) for key, value in row.items()} for row in rows]
    return tabulate(cells, headers="keys", tablefmt="github", disable_numparse=True)


def plain_table(rows: Sequence[Row], numbers: Container[int] = ()) -> str:
    """The columns at the positions `numbers` are aligned to the right."""
    cells = [{key: one_line(value) for key, value in row.items()} for row in rows]
    align = [
        "right" if place in numbers else "left" for place in range(len(rows[0]) if rows else 0)
    ]
    return tabulate(cells, headers="keys", disable_numparse=True, colalign=align)


def markdown(text: object) -> str:
    """Keep paths and class names from being read as markup. A `_` inside a word is harmless."""
    return re.sub(r"[\\`*|<\[&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))


def csv_table(rows: Sequence[Row]) -> str:
    def inert(value: object) -> object:  # a spreadsheet would run these as formulas
        is_formula = isinstance(value, str) and value.startswith(tuple("=+-@\t\r"))
        return f"'{value}" if is_formula else value

    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(inert, rows[0]))
    writer.writerows(map(inert, row.values()) for row in rows)
    return text.getvalue()
