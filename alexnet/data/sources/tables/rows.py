"""A document as rows of cells, however it was saved."""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from alexnet.data.file_types import has_image_ending
from alexnet.data.sources.containers.listing import LARGEST_JSON
from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.names import names_a_class, split_in

Rows = Iterator[tuple[int, list[str]]]  # each with its line's number; none is empty

_PADDING = " \t\n\xa0\"'\ufeff"
_LINES_IN_A_CELL = 20
_OPEN = re.compile(r'(^|[\t;,|]) *"([^"]|"")*$')
_ENDING = re.compile(r"\.\w+[\"']?(?=\s)")


def readings(document: Document) -> list[Callable[[], Rows]]:
    """The ways in which it may be meant, the likeliest first."""
    if (content := parsed_json(document)) is not None:
        return [lambda: _cleaned(enumerate(_json_rows(content), 1))]
    head = list(itertools.islice(filter(str.strip, document.lines()), 100))
    shares = {each: sum(each in line for line in head) / max(len(head), 1) for each in "\t;,|"}
    separators = sorted((each for each in shares if shares[each] >= 0.3), key=lambda s: -shares[s])
    by_blanks = partial(_separated_by_blanks, document, _has_more_columns(head))
    by_colons = partial(_separated, document, ":")  # last, since paths and addresses hold them too
    return [*(partial(_separated, document, each) for each in separators), by_blanks, by_colons]


def parsed_json(document: Document) -> Any:
    """JSON, or JSON Lines as a list. None for anything else."""
    is_small = document.size <= LARGEST_JSON
    if is_small and document.start().lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[")):
        with suppress(ValueError, RecursionError):
            return json.loads("".join(document.lines()))
        with suppress(ValueError, RecursionError):
            return [json.loads(line) for line in document.lines() if line.strip()]
    return None


def lacking_form(document: Document) -> str | None:
    """What its ending promises, if it is not that."""
    ending = document.name.lower().rpartition(".")[2]
    if ending == "json":
        return "valid JSON" if parsed_json(document) is None else None
    return "UTF-8 text" if ending in ("txt", "csv", "tsv") and not document.is_text else None


def _separated(document: Document, separator: str) -> Rows:
    read = partial(csv.reader, delimiter=separator, skipinitialspace=True)
    return _cleaned((line, next(read(texts), [])) for line, texts in _records(document))


def _records(document: Document) -> Iterator[tuple[int, list[str]]]:
    """A quoted cell may go on for some lines, but a stray quote must not swallow the rest."""
    longest = csv.field_size_limit() // (_LINES_IN_A_CELL + 1)
    lines: Iterator[tuple[int, str]] = enumerate((e[:longest] for e in document.lines()), 1)
    while found := next(lines, None):
        number, line = found
        more = 0
        if line.count('"') % 2 and _OPEN.search(line):
            lines, ahead = itertools.tee(lines)
            quotes = (text.count('"') % 2 for _, text in itertools.islice(ahead, _LINES_IN_A_CELL))
            more = next(itertools.compress(itertools.count(1), quotes), 0)
            del ahead, quotes  # or every line from here on is kept for them
        yield number, [line, *(text for _, text in itertools.islice(lines, more))]


def _separated_by_blanks(document: Document, has_more_columns: bool) -> Rows:
    rows: Iterator[list[str]] = map(_two_cells, document.lines())
    if has_more_columns:
        rows = (row[:1] + " ".join(row[1:]).split() for row in rows)
    return _cleaned(enumerate(rows, 1))


def _two_cells(line: str) -> list[str]:
    """Both a path and a class may hold blanks."""
    line = line.strip(_PADDING + ",;")
    for ending in _ENDING.finditer(line):
        if has_image_ending(ending[0].rstrip("\"'")):
            return [line[: ending.end()], line[ending.end() :]]
    return [line] if has_image_ending(line) and "/" in line.split()[0] else line.split(None, 1)


def _has_more_columns(head: list[str]) -> bool:
    """As many words in every row, and a header or a column of splits to make them cells."""
    rests = ["".join(_two_cells(line)[1:]).split() for line in head]
    body = rests[2:]  # below a title and a header
    if len(widths := set(map(len, body))) != 1 or min(widths) < 2:
        return False
    has_header = any(
        len(rest) in widths and not re.search(r"[\d.]", line)
        for line, rest in zip(head[:2], rests, strict=False)
    )
    return has_header or any(all(map(split_in, column)) for column in zip(*body, strict=True))


def _cleaned(rows: Iterator[tuple[int, list[Any]]]) -> Rows:
    for number, row in rows:
        cells = ["" if cell is None else str(cell).strip(_PADDING) for cell in row]
        if any(cell.strip(",;") for cell in cells):
            yield number, cells


def _json_rows(content: Any) -> Iterator[list[Any]]:
    if isinstance(content, list):
        if header := list(Counter(key for e in content if isinstance(e, dict) for key in e)):
            yield header
        for each in content:
            row = [each.get(key) for key in header] if isinstance(each, dict) else each
            yield row if isinstance(row, list) else [row]
    elif isinstance(content, dict):
        lists = {key: each for key, each in content.items() if isinstance(each, list) and each}
        tables = {key: each for key, each in lists.items() if isinstance(each[0], list | dict)}
        if tables and all(map(split_in, tables)):
            yield from _json_rows([_with_split(row, key) for key in tables for row in tables[key]])
        elif tables:
            yield from _json_rows(max(tables.values(), key=len))
        elif _holds_columns(content):
            yield list(content)
            yield from map(list, zip(*map(values_of, content.values()), strict=True))
        elif all(isinstance(each, dict) for each in content.values()):
            yield from _json_rows([{"name": key, **each} for key, each in content.items()])
        else:
            for key, value in content.items():  # an image's class, or a class's images
                yield from ([key, each] for each in values_of(value))


def _with_split(row: Any, split: str) -> Any:
    return {**row, "split": split} if isinstance(row, dict) else [*values_of(row), split]


def _holds_columns(content: dict[str, Any]) -> bool:
    """As pandas saves a table. With a class's name for each key, it would list their images."""
    sizes = {len(values_of(each)) for each in content.values()}
    headers = [names_a_class(key) for key in content]
    return (
        len(sizes) == 1
        and sizes != {1}
        and any(headers)
        and not all(headers)
        and not any(map(has_image_ending, content))
    )


def values_of(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [value]
