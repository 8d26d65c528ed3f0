"""A table's column, and whether it holds classes, splits or neither."""

import re
from array import array
from dataclasses import dataclass, field

import numpy as np

from alexnet.data.classes import MOST_CLASSES
from alexnet.data.sources.names import (
    composed,
    is_number,
    names_a_class,
    names_no_class,
    other_words,
    split_in,
    wordnet_id_in,
    words,
)

ABSENT = -1

_NUMBER = re.compile(r"[-+]?\d{1,9}([.,]\d+)?([eE]\+\d\d)?")
# How spreadsheets, pandas and people say that a row has no label.
_NO_VALUE = re.compile(r"nan|#?n/a|<na>|null|#[A-Z/0]+[!?]|unlabell?ed|-1(00)?([.,]0+)?", re.I)
_MEASURE = re.compile(r"[-+\d.,e\s]*\d[.,\s][-+\d.,e\s]*\d|[\[{].*")  # a fraction, or a box


@dataclass
class Column:
    header: str
    codes: "array[int]" = field(default_factory=lambda: array("i"))  # a place in `values` per row
    values: dict[str, int] = field(default_factory=dict)
    _seen: dict[str, int] = field(default_factory=dict)

    def add(self, cell: str) -> None:
        if (code := self._seen.get(cell)) is None:
            value = class_word(cell)
            code = self.values.setdefault(value, len(self.values)) if value else ABSENT
            if len(self._seen) < MOST_CLASSES:
                self._seen[cell] = code
        self.codes.append(code)

    @property
    def is_headed_as_class(self) -> bool:
        return names_a_class(self.header)

    @property
    def splits(self) -> list[str] | None:
        """The split that each value stands for, if that is what the column holds."""
        found = [None if other_words(value) else split_in(value) for value in self.values]
        if all(found) and not self.is_headed_as_class:
            return list(filter(None, found))
        truths = [value.lower() in ("1", "true", "yes") for value in self.values]
        if (split := split_in(self.header)) and words(self.header)[0] == "is" and len(truths) <= 2:
            other = "test" if split == "train" else "train"
            return [split if truth else other for truth in truths]
        return None

    @property
    def unknown_split(self) -> str | None:
        """A value that is no split, in a column that is meant to hold them."""
        found = {value: None if other_words(value) else split_in(value) for value in self.values}
        is_meant = words(self.header) in (["split"], ["partition"]) or len({*found.values()}) > 2
        unknown = (value for value in found if not found[value])
        return next(unknown, None) if is_meant and not self.is_headed_as_class else None

    @property
    def may_hold_classes(self) -> bool:
        if self.splits is not None or any(map(_MEASURE.fullmatch, self.values)):
            return False
        return self.is_headed_as_class or not names_no_class(self.header)


def class_word(cell: str) -> str:
    cell = " ".join(composed(cell).split())
    if _NO_VALUE.fullmatch(cell):
        return ""
    if _NUMBER.fullmatch(cell) and (number := float(cell.replace(",", "."))).is_integer():
        return str(int(number))
    # A WordNet id may be followed by boxes, or by the class's names.
    first = re.split(r"[\s,;]", cell, maxsplit=1)[0]
    return first.lower() if wordnet_id_in(first) == first.lower() else cell


def without_one_hot(columns: list[Column]) -> list[Column]:
    """A column per class, with a single 1 in each row, becomes one column of their headers."""
    flags = [e for e in columns if e.header and e.values.keys() <= {"0", "1"} and not e.splits]
    ones = np.array([np.frombuffer(e.codes, np.int32) == e.values.get("1", -2) for e in flags])
    if len(flags) < 2 or (ones.sum(0) != 1).any():
        return columns
    merged = Column("class")
    for number in ones.argmax(0):
        merged.add(flags[number].header)
    others = [each for each in columns if not any(each is flag for flag in flags)]
    is_chance = len(flags) == 2 and any(each.is_headed_as_class for each in columns)
    return columns if is_chance else [*others, merged]


def is_number_or_id(value: str) -> bool:
    return is_number(value) or wordnet_id_in(value) == value
