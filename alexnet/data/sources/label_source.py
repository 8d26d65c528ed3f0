"""What one source says about the classes of a split's images."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from alexnet.data.sources.containers.store import Indices
from alexnet.data.sources.names import is_number
from alexnet.data.sources.tables.columns import ABSENT
from alexnet.data.sources.tables.table import Table

FOLDERS = "class folders"


@dataclass(eq=False)
class LabelSource:
    title: str
    values: list[str]  # words, WordNet ids or numbers
    codes: Indices  # for each image, a place in `values`, or ABSENT
    # For official images whose class is known, absent ones too: the code, that class and the name.
    known: list[tuple[int, str, str]] = field(default_factory=list)
    table: Table | None = None
    is_sure: bool = True  # that it means classes at all
    is_declared: bool = False  # values that differ at all are different classes

    @classmethod
    def of(cls, title: str, labels: Iterable[str | None]) -> Self:
        """From each image's label, where it has one."""
        values: dict[str, int] = {}
        codes = (values.setdefault(each, len(values)) if each else ABSENT for each in labels)
        found = np.fromiter(codes, np.int32)
        return cls(title, list(values), found)

    @property
    def is_numbered(self) -> bool:
        return len({int(each) for each in self.values if is_number(each)}) == len(self.values)

    def pairs(self, other: Indices) -> Counter[tuple[int, int]]:
        """How often each code goes with each of another source's."""
        found = Counter[tuple[int, int]]()
        for start in range(0, len(other), 100_000):  # in blocks, to spare memory
            ours, theirs = self.codes[start : start + 100_000], other[start : start + 100_000]
            both = (ours != ABSENT) & (theirs != ABSENT)
            packed = ours[both].astype(np.int64) << 32 | theirs[both]
            for pair, count in zip(*np.unique(packed, return_counts=True), strict=True):
                found[int(pair >> 32), int(pair & 0xFFFFFFFF)] += int(count)
        return found

    def is_coarser_than(self, other: Self) -> bool:
        """Whether it puts whole classes of the other together."""
        pairs, ours, theirs = self._overlap(other)
        return theirs == pairs > ours

    def divides_like(self, other: Self) -> bool:
        pairs, ours, theirs = self._overlap(other)
        return theirs == pairs == ours

    def cuts_across(self, other: Self) -> bool:
        """Far from one to one, and not just by a few wrong labels."""
        pairs, ours, theirs = self._overlap(other)
        return pairs >= 1.5 * max(1, min(ours, theirs))

    def _overlap(self, other: Self) -> tuple[int, int, int]:
        """How many pairs of codes occur, and how many of each side's codes are in them."""
        pairs = self.pairs(other.codes)
        return len(pairs), len({ours for ours, _ in pairs}), len({theirs for _, theirs in pairs})
