"""What is special about the files of Kaggle's competitions, and of its ImageNet."""

import re
from pathlib import Path

import numpy as np

from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.names import is_number
from alexnet.data.sources.tables.columns import Column
from alexnet.data.sources.tables.table import Table

_IMAGE_FOLDERS = ("ilsvrc", "data", "cls-loc")


def is_submission(document: Document) -> bool:
    """A competition's sample has the look of labels, and holds made-up ones."""
    return "submission" in document.name.lower()


def is_prediction(column: Column) -> bool:
    """In LOC_val_solution.csv, the true labels are headed PredictionString."""
    return bool(re.search(r"pred(?!iction.?string)", column.header, re.I))


def counts_the_rows(column: Column, table: Table) -> bool:
    """As in ImageSets/. From 0 and by itself, the column may label one image of each class."""
    if len(column.values) < max(len(column.codes), 2) or not all(map(is_number, column.values)):
        return False
    steps = np.diff(list(map(int, column.values)))
    is_a_count = (steps == 1).all() or (steps == np.diff(table.lines)).all()
    return bool(is_a_count) and (len(table.columns) > 1 or "0" not in column.values)


def levels_below_the_labels(root: Path) -> int:
    """The labels lie beside ILSVRC/, and the root may be any folder of ILSVRC/Data/CLS-LOC."""
    names = tuple(each.lower() for each in root.parts)
    return next((n for n in (1, 2, 3) if names[-n:] == _IMAGE_FOLDERS[:n]), 0)
