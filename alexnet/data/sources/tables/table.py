"""Tables. One is known by what it holds: a column of these images' names."""

import itertools
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from alexnet.data.classes import MOST_CLASSES
from alexnet.data.file_types import has_image_ending
from alexnet.data.sources.containers.store import Indices
from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.ground_truth import known_class
from alexnet.data.sources.names import (
    is_number,
    names_a_class,
    words,
)
from alexnet.data.sources.tables.columns import (
    ABSENT,
    Column,
    class_word,
    is_number_or_id,
    without_one_hot,
)
from alexnet.data.sources.tables.finding import Finder
from alexnet.data.sources.tables.rows import Rows, readings

_ROWS_SEARCHED = 60_000  # for a first image, in a file that shows no image's ending at its start
_SAMPLE = 50

_NAME_WORDS = {"id", "image", "img", "file", "filename", "name", "path", "imageid", "fname"}


@dataclass
class Table:
    """The rows that name one of the images, or an official one whose class is known."""

    document: Document
    images: "array[int]" = field(default_factory=lambda: array("i"))  # per row, or ABSENT
    lines: "array[int]" = field(default_factory=lambda: array("i"))
    known: list[tuple[int, str, str]] = field(default_factory=list)  # row, class and image's name
    columns: list[Column] = field(default_factory=list)
    has_header: bool = False
    absent: int = 0
    first_absent: str = ""
    fault: str | None = None  # why it cannot be relied on
    is_upper_case: bool = True

    @classmethod
    def of_labels(cls, document: Document) -> Self:
        """For a file that holds nothing but labels, which `add_label` then adds."""
        return cls(document, columns=[Column("label")], is_upper_case=False)

    def add_label(self, image: int, line: int, label: str) -> None:
        self.images.append(image)
        self.lines.append(line)
        self.columns[0].add(label)

    def positions_in(self, images: Indices) -> tuple[Indices, Indices]:
        """The rows that name one of the images, and those images' positions."""
        named = np.frombuffer(self.images, np.int32)
        rows = np.flatnonzero(named != ABSENT).astype(np.int32)
        return rows, np.searchsorted(images, named[rows]).astype(np.int32)

    def where(self, row: int) -> str:
        return f"{self.document.path}, line {self.lines[row]}"


def read_table(document: Document, finder: Finder) -> Table | None:
    """None if it names none of the finder's images."""
    for rows in readings(document):
        if found := _name_column(rows(), finder):
            return _read(document, rows, *found, finder)
    return None


def _name_column(rows: Rows, finder: Finder) -> tuple[int, int, list[str]] | None:
    """Which column names the images, the line on which they start, and the header above it."""
    head = list(itertools.islice(rows, 200))
    shows_endings = any(has_image_ending(cell) for _, cells in head for cell in cells)
    named: dict[int, set[str]] = {}
    first: dict[int, int] = {}
    rest = itertools.islice(rows, None if shows_endings else _ROWS_SEARCHED)
    for line, cells in itertools.chain(head, rest):
        for column, cell in enumerate(cells[:32]):
            if cell and finder.knows(cell):
                named.setdefault(column, set()).add(cell)
                first.setdefault(column, line)
        if named and (
            max(map(len, named.values())) >= _SAMPLE or line > min(first.values()) + 2000
        ):
            break
    if not named:
        return None

    def header_for(column: int) -> tuple[int, list[str]]:
        """A title may stand above it, and rows of absent images below it."""
        above = [
            (line, cells)
            for line, cells in head
            if line < first[column] and column < len(cells) and not _is_like_a_name(cells[column])
        ]
        headers = [row for row in above if any(map(names_a_class, row[1]))]
        full = [row for row in above if sum(map(bool, row[1])) > 1]
        return (
            max(headers, key=lambda row: (len(row[1]), row[0]))
            if headers
            else (full[-1] if full else (0, []))
        )

    def merit(column: int) -> tuple[bool, ...]:
        """Images called 1.jpg and 2.jpg are also named by a column of labels, or of row numbers."""
        header = " ".join(header_for(column)[1][column : column + 1])
        return (
            2 * len(named[column]) > max(map(len, named.values())) or has_endings(column),
            has_endings(column),
            not all(map(is_number, named[column])),
            not names_a_class(header),
            bool(_NAME_WORDS.intersection(words(header))),
        )

    def has_endings(column: int) -> bool:
        return any(map(has_image_ending, named[column]))

    column = max(sorted(named), key=lambda each: (merit(each), len(named[each])))
    return column, *header_for(column)


def _is_like_a_name(cell: str) -> bool:
    return has_image_ending(cell) or bool(re.search(r"\d", cell))


def _read(
    document: Document,
    rows: Callable[[], Rows],
    name_column: int,
    header_line: int,
    header: list[str],
    finder: Finder,
) -> Table | None:
    table = Table(document, has_header=bool(header))
    columns: dict[int, Column] | None = None
    sharing = _Sharing()
    strays, bare_numbers = [], True
    for line, cells in rows():
        if line <= header_line or cells == header:
            continue
        name = cells[name_column] if name_column < len(cells) else ""
        images, is_a_rivals = finder.find(name, cells)
        known = known_class(name)
        sharing.count(len(table.images), bool(images), is_a_rivals)
        bare_numbers = bare_numbers and (is_number(name) or not (images or known))
        if len(images) > 1:
            table.fault = table.fault or finder.describe_tie(document, line, name, images)
        if len(images) != 1 and not is_a_rivals:
            if columns and not cells[0].startswith("#") and not _is_like_a_name(name):
                strays.append((line, cells))
            table.absent += _is_like_a_name(name)
            table.first_absent = (
                table.first_absent or _is_like_a_name(name) * f"{name!r}, line {line}"
            )
        if len(images) != 1 and not known:
            continue
        if columns is None:
            titles = header + [""] * len(cells)
            width = max(len(header), len(cells))
            columns = {n: Column(titles[n]) for n in range(width) if n != name_column}
        if known:
            table.known.append((len(table.images), known, name))
        table.images.append(images[0] if len(images) == 1 else ABSENT)
        table.lines.append(line)
        table.is_upper_case = table.is_upper_case and "".join(cells + header).isupper()
        for number, column in list(columns.items()):
            column.add(cells[number] if number < len(cells) else "")
            if len(column.values) > MOST_CLASSES:
                del columns[number]
    table.columns = without_one_hot([each for each in (columns or {}).values() if each.values])
    if sharing.is_anothers or (bare_numbers and _is_no_table(table, finder)):
        return None
    if sharing.is_unclear and not table.fault:
        table.fault = (
            f"{table.where(sharing.first)}: several splits have an image of this name.\n"
            "Give the table the split's name, or name the parts with data.train, data.val and "
            "data.labels."
        )
    table.fault = table.fault or _stray_line(table, strays)
    return table


class _Sharing:
    """Splits may each have a 1.jpg. The rows that fit only one split show whose table it is."""

    ours = theirs = both = first = 0

    def count(self, row: int, ours: bool, theirs: bool) -> None:
        self.first = self.first if self.both else row
        self.both += ours and theirs
        self.ours += ours and not theirs
        self.theirs += theirs and not ours

    @property
    def is_anothers(self) -> bool:
        return bool(self.theirs and not self.ours)

    @property
    def is_unclear(self) -> bool:
        return bool(self.both and (self.theirs or not self.ours))


def _is_no_table(table: Table, finder: Finder) -> bool:
    """Any list of numbers names some images that are called by numbers."""
    repeats = any(len(each.values) < len(each.codes) for each in table.columns)
    is_a_list = not table.columns and len(set(table.images)) == len(table.images)
    is_about_them = 2 * len(table.images) >= min(finder.size, len(table.images) + table.absent)
    return not ((repeats or is_a_list) and is_about_them)


def _stray_line(table: Table, strays: list[tuple[int, list[str]]]) -> str | None:
    """Among labels that are numbers or ids, a line with neither was meant to be something."""
    if any(all(map(is_number_or_id, column.values)) for column in table.columns):
        for line, cells in strays:
            if not any(is_number_or_id(class_word(cell)) for cell in cells):
                return (
                    f"{table.document.path}, line {line}: expected an image's name and its label, "
                    f"but found {' '.join(cells)[:80]!r}.\nMend that line."
                )
    return None


def odd_value(table: Table, column: Column) -> str | None:
    """A word among labels that are numbers would make all the numbers words."""
    values = list(column.values)
    is_odd = np.array([*(not is_number(each.lstrip("-")) for each in values), False])
    rows = np.flatnonzero(is_odd[np.frombuffer(column.codes, np.int32)])
    if not 0 < len(rows) <= 0.05 * len(column.codes):
        return None
    value = values[column.codes[rows[0]]]
    return f"{table.where(rows[0])}: expected a number, but found {value[:80]!r}.\nMend that line."
