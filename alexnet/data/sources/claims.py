"""What one source says about the classes of a split's images."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from alexnet.data.sources.columns import ABSENT, Column
from alexnet.data.sources.names import is_number
from alexnet.data.sources.store import Indices
from alexnet.data.sources.tables import Table
from alexnet.errors import UserError

FOLDERS = "class folders"
FILE_NAMES = "WordNet ids in the file names"


@dataclass
class Claim:
    title: str
    values: list[str]  # words, WordNet ids or numbers
    codes: Indices  # for each image, a place in `values`, or ABSENT
    # For official images whose class is known, absent ones too: the code, that class and the name.
    known: list[tuple[int, str, str]] = field(default_factory=list)
    table: Table | None = None
    is_sure: bool = True  # that it means classes at all

    @property
    def is_numbered(self) -> bool:
        return all(is_number(value.removeprefix("-")) for value in self.values)

    def pairs(self, other: Indices) -> dict[tuple[int, int], int]:
        """How often each code goes with each of another source's."""
        found: dict[tuple[int, int], int] = {}
        for start in range(0, len(other), 100_000):  # in blocks, to spare memory
            ours, theirs = self.codes[start : start + 100_000], other[start : start + 100_000]
            both = (ours != ABSENT) & (theirs != ABSENT)
            packed = ours[both].astype(np.int64) << 32 | theirs[both]
            for pair, count in zip(*np.unique(packed, return_counts=True), strict=True):
                key = int(pair >> 32), int(pair & 0xFFFFFFFF)
                found[key] = found.get(key, 0) + int(count)
        return found

    def is_coarser_than(self, other: "Claim") -> bool:
        """Whether it puts whole classes of the other together."""
        pairs = self.pairs(other.codes)
        return len({theirs for _, theirs in pairs}) == len(pairs) > len({ours for ours, _ in pairs})

    def divides_like(self, other: "Claim") -> bool:
        pairs = self.pairs(other.codes)
        return (
            len({theirs for _, theirs in pairs}) == len(pairs) == len({ours for ours, _ in pairs})
        )


class ClaimBuilder:
    def __init__(self, title: str, size: int) -> None:
        self._title, self._codes = title, np.full(size, ABSENT, np.int32)
        self._values: dict[str, int] = {}

    def add(self, position: int, value: str) -> None:
        self._codes[position] = self._values.setdefault(value, len(self._values))

    def claims(self) -> list[Claim]:
        return [Claim(self._title, list(self._values), self._codes)] if self._values else []


def positions_of(table: Table, images: Indices) -> tuple[Indices, Indices]:
    """The table's rows that name one of the images, and those images' positions."""
    named = np.frombuffer(table.images, np.int32)
    rows = np.flatnonzero(named != ABSENT).astype(np.int32)
    return rows, np.searchsorted(images, named[rows]).astype(np.int32)


def class_columns(table: Table) -> Iterable[Column]:
    for column in table.columns:
        if column.may_hold_classes and (
            column.is_headed_as_class or not _counts_the_rows(column, table)
        ):
            yield column


def _counts_the_rows(column: Column, table: Table) -> bool:
    """As Kaggle's ImageSets do. From 0 and by itself, it may be one image of each class."""
    if len(column.values) < max(len(column.codes), 2) or not all(map(is_number, column.values)):
        return False
    steps = np.diff(list(map(int, column.values)))
    is_a_count = (steps == 1).all() or (steps == np.diff(table.lines)).all()
    return bool(is_a_count) and (len(table.columns) > 1 or "0" not in column.values)


def claim_of(table: Table, column: Column, images: Indices, title: str) -> Claim:
    rows, positions = positions_of(table, images)
    stated = np.frombuffer(column.codes, np.int32)
    values = [each.lower() if table.is_upper_case else each for each in column.values]
    codes = np.full(len(images), ABSENT, np.int32)
    codes[positions[::-1]] = stated[rows[::-1]]  # the first of an image's rows stays
    known = [(int(stated[row]), class_id, name) for row, class_id, name in table.known]
    return Claim(title, values, codes, [each for each in known if each[0] != ABSENT], table)


def require_one_label_each(table: Table, column: Column, claim: Claim, images: Indices) -> None:
    rows, positions = positions_of(table, images)
    for row in rows[claim.codes[positions] != np.frombuffer(column.codes, np.int32)[rows]]:
        raise UserError(
            f"{table.where(row)}: an earlier line gives this image another label.\n"
            "Remove one of them, or name other labels with data.labels=FILE or data.labels=folders."
        )
