"""Files that name images or classes, however they were saved."""

import csv
import functools
import io
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from alexnet.data.classes import folded, is_number, tidy, wordnet_id_in
from alexnet.data.names import has_image_ending, plain_split, split_in, stem, unpacked, words
from alexnet.data.sources.folder.tree import LARGEST_TABLE, Document
from alexnet.data.sources.source import Entry
from alexnet.errors import UserError

Row = tuple[int, list[str]]  # a line's number, and its cells

_SAMPLED_ROWS = 500
_PADDING = " \t\r\n\xa0\"'\ufeff"
_CLASS_HEADER = re.compile(
    r"label|class|categor|target|breed|species|kind|synset|wnid|wordnet|truth|gt$|y$|cls"
)
_OTHER_HEADERS = {
    *("width", "height", "w", "h", "x", "size", "bytes", "date", "time", "md", "sha", "hash"),
    *("fold", "kfold", "score", "confidence", "weight", "caption", "unnamed", "split", "partition"),
    *("url", "license", "copyright", "author", "photographer", "owner", "pred", "predicted"),
}
_NAME_HEADERS = {"id", "image", "img", "file", "filename", "name", "path", "imageid", "fname"}
# A class's name, with a WordNet id before it, and a number before either of them or at the end.
_CLASS_LINE = re.compile(
    r"(?:(\d+)[\s,;:|\"']+)?(?:(n\d{8})[\s,;:|\"']*(?:(\d+)\s)?)?(.*?)(?:[\t,;:|]\s*(\d+))?", re.I
)
_MEASURE = re.compile(r"[-+\d.,e\s]*\d[.,\s][-+\d.,e\s]*\d|[\[{].*")  # a fraction, or a box


class UnreadableTableError(UserError):
    pass


class Column(NamedTuple):
    header: str
    cells: list[str]

    @property
    def is_headed_as_class(self) -> bool:
        return _names_a_class(self.header)

    def splits(self) -> dict[str, str | None] | None:
        """The split that each value stands for, if this is a column of splits."""
        said, values = words(self.header), set(self.cells)
        if said[:1] == ["is"] and (split := split_in(self.header)):
            other = "test" if split == "train" else "train"
            return {e: split if e.lower() in ("1", "true", "yes") else other for e in values}
        if self.is_headed_as_class or len(values) > 10:
            return None
        found = {value: plain_split(value) for value in values}
        is_meant = said in (["split"], ["partition"]) or len(set(found.values()) - {None}) > 1
        return found if is_meant or all(found.values()) else None


@dataclass
class Table:
    """The rows that name one of the images."""

    document: Document
    images: list[Entry]
    lines: list[int]
    columns: list[Column]  # all but that of the names
    absent: list[tuple[int, str]]  # the line and the name of each row whose image is not there
    tie: str | None  # the first name that fits several images, in words

    def where(self, row: int) -> str:
        return f"{self.document.path}, line {self.lines[row]}"

    def class_columns(self) -> list[Column]:
        """Those headed as classes, or else those whose values recur as classes do."""
        headed = [each for each in self.columns if each.is_headed_as_class and any(each.cells)]
        if headed:
            return [each for each in headed if each.header.lower() == "label"] or headed
        found = []
        for column in self.columns:
            values = set(column.cells)
            is_other = _OTHER_HEADERS & {*words(column.header)} or "prediction" in column.header
            if len(values) > 1 and not (is_other or column.splits()):
                recurs = len(values) < len(column.cells) or all(map(wordnet_id_in, values))
                found += [column] * (recurs and not any(map(_MEASURE.fullmatch, values)))
        return [each for each in found if all(map(wordnet_id_in, set(each.cells)))] or found


class Finder:
    """Finds the image that a cell names, by a path or a bare name and in any letter case."""

    def __init__(self, images: Iterable[Entry]) -> None:
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for image in images:
            self._by_name[folded(stem(image.name))].append(image)
        self._by_folder = functools.cache(self._sort_by_folder)
        self._folders = {_last(e.folder) for each in self._by_name.values() for e in each}

    def __call__(self, cell: str) -> list[Entry]:
        *folders, name = cell.replace("\\", "/").split("/")
        found = self._by_name.get(key := folded(stem(name)), [])
        # A path may start on another machine, so only a folder that is here counts.
        if found and folders and (last := _last(folders[-1])) in self._folders:
            if len(found) > 1:
                found = self._by_folder(key).get(last, [])
            elif last not in map(_last, found[0].folder.split("/")):
                found = []
        for depth in range(2, len(folders) + 1) if len(found) > 1 else ():
            ending = folded("/".join(["", *folders[-depth:]]))
            found = [e for e in found if folded(f"/{e.folder}").endswith(ending)] or found
        if 1 < len(found) < 10:  # such as a.jpg and a.png
            return [each for each in found if each.name == name] or found
        return found

    def _sort_by_folder(self, key: str) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for image in self._by_name[key]:
            found[_last(image.folder)].append(image)
        return found


@functools.lru_cache(1 << 16)
def _last(folder: str) -> str:
    return folded(unpacked(folder.rpartition("/")[2]))


def read_table(document: Document, find: Callable[[str], list[Entry]]) -> Table | None:
    """None if the document names none of the images."""
    for rows in _readings(document):
        if (column := _name_column(rows, find)) is not None:
            return _table(document, rows, column, find)
    return None


def _name_column(rows: list[Row], find: Callable[[str], list[Entry]]) -> int | None:
    named = defaultdict(set)
    for _, cells in rows[:_SAMPLED_ROWS] + rows[:: len(rows) // _SAMPLED_ROWS + 1]:
        for column, cell in enumerate(cells[:32]):
            if cell and find(cell):
                named[column].add(cell)

    def merit(column: int) -> tuple[int, ...]:
        """Images called 1.jpg and 2.jpg are also named by a column of labels or of row numbers."""
        above = [cells[column] for _, cells in rows[:5] if column < len(cells)]
        return (
            any(map(has_image_ending, named[column])),
            2 * len(named[column]) > max(map(len, named.values())),
            not all(map(is_number, named[column])),
            any(_NAME_HEADERS & {*words(each)} and not _names_a_class(each) for each in above),
            len(named[column]),
        )

    return max(sorted(named), key=merit, default=None)


def _table(
    document: Document, rows: list[Row], column: int, find: Callable[[str], list[Entry]]
) -> Table | None:
    table, header, kept = Table(document, [], [], [], [], None), list[str](), []
    for line, cells in rows:
        name = cells[column] if column < len(cells) else ""
        if len(found := find(name) if name else []) > 1:  # a table speaks of the images around it
            around = f"{document.folder}/{name}".rpartition("/")[0].strip("/")
            found = [each for each in found[:9] if each.folder == around] or found
        if found:
            if len(found) > 1 and not table.tie:
                table.tie = f"{document.path}, line {line}: {name!r} could be "
                table.tie += f"{found[0].path} or {found[1].path}"
            table.images.append(found[0])
            table.lines.append(line)
            kept.append(cells)
        elif kept or has_image_ending(name) or (header and re.search(r"\d", name)):
            if name and cells != header and not cells[0].startswith("#"):
                table.absent.append((line, name))
        elif len(cells) >= len(header) and not any(map(is_number, cells)):  # it follows any title
            header = cells
    is_upper_case = all("".join(cells).isupper() for cells in (header or kept[0], *kept[:100]))
    for n in range(max(len(header), len(kept[0]))):
        if n != column:
            values = _tidied([cells[n] if n < len(cells) else "" for cells in kept])
            values = [each.lower() for each in values] if is_upper_case else values
            title = header[n] if n < len(header) else ""
            table.columns.append(Column(title.lower() if is_upper_case else title, values))
    table.columns = _without_one_hot(table.columns)
    is_by_chance = all(is_number(cells[column]) for cells in kept) and not _is_about_them(table)
    return None if is_by_chance else table


def _tidied(cells: list[str]) -> list[str]:
    """Codes such as 01 and 001 stay as they are, if tidying would make them one."""
    codes = set(filter(is_number, cells))
    are_distinct = len(set(map(tidy, codes))) == len(codes)
    return [each if is_number(each) and not are_distinct else tidy(each) for each in cells]


def _is_about_them(table: Table) -> bool:
    """Any column of numbers names images such as 1.jpg: a log's epochs, or a list of classes."""
    rows = len(table.images)
    has_each_once = len(set(table.images)) == rows > max(len(table.absent) / 100, 1)
    telling = table.class_columns() + [each for each in table.columns if each.splits()]
    is_telling = not table.columns or any(len(set(each.cells)) < rows for each in telling)
    return has_each_once and is_telling and not table.tie


def _without_one_hot(columns: list[Column]) -> list[Column]:
    """A column per class, with a single 1 in each row, becomes one column of their headers."""
    flags = [e for e in columns if e.header and set(e.cells) <= {"0", "1"} and not e.splits()]
    rows = list(zip(*(each.cells for each in flags), strict=True)) if len(flags) > 1 else []
    is_chance = len(flags) == 2 and any(each.is_headed_as_class for each in columns)
    if not rows or is_chance or any(row.count("1") != 1 for row in rows):
        return columns
    merged = Column("label", [flags[row.index("1")].header for row in rows])
    return [merged, *(each for each in columns if each not in flags)]


def _names_a_class(header: str) -> bool:
    said = words(header)
    return any(map(_CLASS_HEADER.match, said)) and _OTHER_HEADERS.isdisjoint(said)


def _text(document: Document) -> str:
    if document.size > LARGEST_TABLE:
        raise UserError(
            f"{document.path} has {document.size >> 20:,} MB, and a table may have "
            f"{LARGEST_TABLE >> 20} MB.\nDivide it into smaller files, or drop its other columns."
        )
    if b"\0" in (content := document.read())[:512]:
        raise UnreadableTableError(f"{document.path} is not UTF-8 text.\nSave it as that.")
    return content.decode("utf-8-sig", "surrogateescape")  # file names need not be valid Unicode


def _json(text: str) -> Any:
    """JSON, or JSON Lines as a list. None for anything else."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):
            return [json.loads(line) for line in text.splitlines() if line.strip()]
    return None


def _readings(document: Document) -> Iterator[list[Row]]:
    """The ways in which its rows may be meant, the likeliest first."""
    if (content := _json(text := _text(document))) is not None:
        yield _cleaned(enumerate(_json_rows(content), 1))
        return
    head = [line for line in text[:20_000].splitlines() if line.strip(_PADDING + ",;")][:100]
    counts = {each: sum(each in line for line in head) for each in "\t;,|"}
    for separator in sorted(counts, key=lambda each: -counts[each]):
        if 3 * counts[separator] > len(head):
            reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
            with suppress(csv.Error):
                yield _cleaned((reader.line_num, cells) for cells in reader)
    for split in (str.split, _two_cells) if _has_columns(head) else (_two_cells, str.split):
        yield _cleaned(enumerate(map(split, io.StringIO(text, None)), 1))


def _two_cells(line: str) -> list[str]:
    """Split a line after the image's name. Both a path and a class may hold blanks."""
    line = line.strip(_PADDING + ",;")
    for ending in re.finditer(r"(\.\w+)[\"':]?(?=\s|$)", line):
        if has_image_ending(ending[1]):
            return [line[: ending.end(1)], line[ending.end() :]]
    return line.split(None, 1)


def _has_columns(head: list[str]) -> bool:
    """Whether blanks part more than two columns, as a header, splits, numbers or padding show."""
    rows = [line.split() for line in head]
    if len(widths := set(map(len, rows[2:]))) != 1 or min(widths) < 3:
        return False
    has_header = any(len(row) in widths and all(map(str.isidentifier, row)) for row in rows[:2])
    columns = list(zip(*rows[2:], strict=True))
    has_splits = any(all(map(plain_split, each)) for each in columns)
    has_numbers = any(all(re.fullmatch(r"[-+]?[\d.]+", e) for e in each) for each in columns[1:-1])
    is_padded = any(len(re.findall(r"\S {2,}(?=\S)", line)) > 1 for line in head)
    return (
        has_header or has_splits or (has_image_ending(columns[0][0]) and (has_numbers or is_padded))
    )


def _cleaned(rows: Iterable[tuple[int, list[Any]]]) -> list[Row]:
    stripped = (
        (line, ["" if cell is None else str(cell).strip(_PADDING) for cell in cells])
        for line, cells in rows
    )
    return [(line, cells) for line, cells in stripped if "".join(cells).strip(",;")]


def _values(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]


def _json_rows(content: Any) -> list[list[Any]]:
    if isinstance(content, list):  # of records, of rows or of names
        header = list({key: 0 for each in content if isinstance(each, dict) for key in each})
        rows = (list(map(e.get, header)) if isinstance(e, dict) else _values(e) for e in content)
        return [header, *rows]
    lists = {key: each for key, each in content.items() if isinstance(each, list) and each}
    if lists and all(map(plain_split, lists)):  # a list for each split
        return _json_rows([_with_split(each, key) for key in lists for each in lists[key]])
    if tables := [each for each in lists.values() if isinstance(each[0], list | dict)]:
        return _json_rows(max(tables, key=len))
    if 0 < sum(map(_names_a_class, content)) < len(content) < 32:  # by columns, as from pandas
        return [list(content), *map(list, zip(*map(_values, content.values()), strict=False))]
    if all(isinstance(each, dict) for each in content.values()):
        return _json_rows([{"name": key, **each} for key, each in content.items()])
    # An image's class, or a class's images.
    return [[key, each] for key, value in content.items() for each in _values(value)]


def _with_split(row: Any, split: str) -> Any:
    return {**row, "split": split} if isinstance(row, dict) else [*_values(row), split]


class ListedClass(NamedTuple):
    number: int | None
    wordnet_id: str | None
    name: str

    @property
    def class_id(self) -> str:
        return self.wordnet_id or self.name


def read_class_list(document: Document) -> list[ListedClass]:
    """A class on each line, or in JSON or YAML. Empty if the document is no such list."""
    content = _json(text := _text(document))
    if document.name.lower().endswith((".yaml", ".yml")):
        with suppress(yaml.YAMLError, RecursionError):
            content = yaml.load(text, yaml.BaseLoader)  # so that a class `no` stays a word
    if isinstance(content, dict):  # a file of settings has them under a key such as `names`
        inner = (v for k, v in content.items() if re.fullmatch("names|classes|labels|id2label", k))
        content = next(inner, content)
    if isinstance(content, dict):
        rows = [[key, *_values(value)] for key, value in content.items()]
    elif isinstance(content, list):
        rows = list(map(_values, content))
    else:
        lines = [line.strip(_PADDING + ",;{}") for line in text.splitlines()]
        lines = [line for line in lines if line and not line.startswith("#")]
        lines = re.split(r"[,;\t]", lines[0]) if len(lines) == 1 else lines
        rows = [list(found.groups("")) for line in lines if (found := _CLASS_LINE.fullmatch(line))]
    listed = [_listed_class([str(cell).strip(_PADDING) for cell in row]) for row in rows]
    if listed and listed[0].number is None and not listed[0].wordnet_id:  # it may be a header
        said = words(listed[0].name)
        is_header = said and all(_CLASS_HEADER.match(e) or e in ("id", "name") for e in said)
        listed = listed[bool(is_header or listed[-1].wordnet_id or listed[-1].number) :]
    is_list = 1 < len(listed) == len({each.class_id for each in listed} - {""})
    return listed if is_list and not any(has_image_ending(each.name) for each in listed) else []


def _listed_class(cells: list[str]) -> ListedClass:
    numbers = [int(cell) for cell in cells if is_number(cell)]
    ids = [cell.lower() for cell in cells if wordnet_id_in(cell) == cell.lower()]
    names = [cell for cell in cells if cell and not is_number(cell) and cell.lower() not in ids]
    if not (ids or names):  # the classes are called by numbers
        return ListedClass(None, None, str(numbers[-1]) if numbers else "")
    return ListedClass(next(iter(numbers), None), next(iter(ids), None), next(iter(names), ""))
