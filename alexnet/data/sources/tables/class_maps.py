"""Class maps: lists of classes, which say what a number or a name stands for."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import yaml

from alexnet.data.classes import MOST_CLASSES, imagenet_classes
from alexnet.data.config import whole_path
from alexnet.data.file_types import has_image_ending
from alexnet.data.sources.containers.tree import Document, Folder
from alexnet.data.sources.names import class_key, is_number, wordnet_id_in
from alexnet.data.sources.tables.rows import parsed_json, values_of
from alexnet.errors import UserError, require

_LIKELY_NAME = re.compile(r"class|label|categor|synset|names|words|legend", re.I)
_SEPARATORS = " \t\n,;:|\"'{}[]\ufeff"
_NUMBER = re.compile(r"^(\d{1,9})(?:[\s,;:|\"']+|$)|[\t,;:|][\s\"']*(\d{1,9})$")
_ID = re.compile(r"(?<![^\s,;:|\"'])n\d{8}(?![^\s,;:|\"'])", re.I)
_ID_IN_LIST = re.compile(r"\bn\d{8}\b", re.I)
_HEADER = re.compile(
    r"(\W|_|class(es)?|labels?|names?|ids?|index|idx|synsets?|wnids?|category|number)+", re.I
)


class Line(NamedTuple):
    number: int | None
    wordnet_id: str | None
    name: str


@dataclass
class ClassMap:
    title: str
    lines: list[Line]
    is_declared: bool = True  # as a list of classes, by its ids or its name; else it is any text

    @property
    def classes(self) -> list[str]:
        return [line.wordnet_id or line.name for line in self.lines]

    @property
    def numbers(self) -> list[int] | None:
        """Where it states them."""
        numbers = [line.number for line in self.lines if line.number is not None]
        return numbers if len(set(numbers)) == len(self.lines) else None

    @functools.cached_property
    def ids_by_name(self) -> dict[str, str]:
        """Without the names that two classes share, as the two called "crane" do."""
        found: dict[str, str] = {}
        for cut in (lambda name: name.partition(",")[0], str):
            pairs = [(class_key(cut(e.name)), e.wordnet_id) for e in self.lines if e.wordnet_id]
            counts = Counter(name for name, _ in pairs)
            found |= {name: class_id for name, class_id in pairs if name and counts[name] == 1}
        return found


@functools.cache
def imagenet_class_map() -> ClassMap:
    # Other lists call these two as they call another class.
    names = {"crane bird": "crane", "maillot tank suit": "maillot"}
    lines = [Line(None, key, names.get(name, name)) for key, name in imagenet_classes().items()]
    return ClassMap("ImageNet's sorted ids", lines)


def wordnet_ids(names: Iterable[str], class_maps: list[ClassMap]) -> dict[str, str]:
    """A list translates all of the names or none: `plane` among CIFAR's is no carpenter's tool."""
    found = {name: wordnet_id_in(name) for name in names}
    rest = [name for name in found if not found[name]]
    for class_map in (*class_maps, imagenet_class_map()) if rest else ():
        known = class_map.ids_by_name
        ids = [known.get(class_key(e)) or known.get(class_key(e.partition(",")[0])) for e in rest]
        if all(ids):
            found.update(zip(rest, ids, strict=True))
            break
    return {name: class_id for name, class_id in found.items() if class_id}


def read_class_map(document: Document, *, is_named: bool = False) -> ClassMap | None:
    if (content := parsed_json(document)) is not None:
        lines = _json_lines(_innermost_list(content))
    elif document.name.lower().endswith((".yaml", ".yml")):
        lines = _json_lines(_innermost_list(_parsed_yaml(document)))
    else:
        texts = (line.strip(_SEPARATORS) for line in document.lines() if not line.startswith("#"))
        rows = list(itertools.islice(filter(None, texts), MOST_CLASSES))
        if len(rows) == 1:
            rows = [each.strip(_SEPARATORS) for each in re.split(r"[,;\t]", rows[0])]
        lines = list(map(_line, rows))
    with_ids = [line for line in lines if line.wordnet_id]
    if has_ids := 2 * len(with_ids) > len(lines):
        lines = list(itertools.dropwhile(lambda line: not line.wordnet_id, lines))  # a title
        if len(lines) > len(with_ids):
            return None
    elif lines and _HEADER.fullmatch(lines[0].name) and lines[0].number is None:
        lines = lines[1:]
    is_declared = has_ids or is_named or bool(_LIKELY_NAME.search(document.name))
    class_map = ClassMap(document.path, lines, is_declared)
    if any(
        has_image_ending(word) for line in lines[:20] for word in re.split(r"[\s,;]", line.name)
    ):
        return None
    return class_map if 1 < len(lines) == len(set(filter(None, class_map.classes))) else None


def read_class_list(path: str, root: str | None) -> list[str]:
    """The file that `data.classes` names, from the current folder or else from the root."""
    places = [whole_path(path), whole_path(root or ".") / path]
    file = next((each for each in places if each.is_file()), None)
    if not file:
        raise UserError(
            f"data.classes={path} is no count, no list such as [cat,dog], and no file. Check it."
        )
    folder = Folder(0, file.parent.name, str(file.parent), None)
    document = Document(file.name, folder, file.stat().st_size, lambda: file.open("rb"))
    ids = [found.lower() for line in document.lines() for found in _ID_IN_LIST.findall(line)]
    class_map = None if ids else read_class_map(document, is_named=True)
    classes = class_map.classes if class_map else ids
    require(
        len(set(classes)) > 1,
        f"data.classes={path} must be UTF-8 text with two classes or more, each on its own line.",
    )
    return classes


def _line(text: str) -> Line:
    class_id = _ID.search(text)
    text = _ID.sub("", text, 1).strip(_SEPARATORS)
    number = _NUMBER.search(text)
    name = _NUMBER.sub("", text, 1).strip(_SEPARATORS)
    return Line(
        int(number[1] or number[2]) if number else None,
        class_id[0].lower() if class_id else None,
        name if name or class_id else text,
    )


def _parsed_yaml(document: Document) -> Any:
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        return yaml.load("".join(document.lines()), yaml.BaseLoader)  # a class `no` stays a word
    return []


def _innermost_list(content: Any) -> Any:
    """A file of settings holds its classes under a key such as `names` or `id2label`."""
    for key, value in content.items() if isinstance(content, dict) else ():
        if _LIKELY_NAME.search(key) and not re.search(r"\d$", key) and len(values_of(value)) > 1:
            return _innermost_list(value)
    return content


def _json_lines(content: Any) -> list[Line]:
    def scalars(value: Any) -> list[str]:
        return [str(each) for each in values_of(value)]

    def line(cells: list[str]) -> Line:
        ids = [cell.lower() for cell in cells if wordnet_id_in(cell) == cell.lower()]
        numbers = [int(cell) for cell in cells if is_number(cell)]
        names = [cell for cell in cells if cell.lower() not in ids and not is_number(cell)]
        return Line(numbers[0] if numbers else None, ids[0] if ids else None, [*names, ""][0])

    if isinstance(content, dict):
        return [line([key, *scalars(value)]) for key, value in content.items()]
    return [line(scalars(each)) for each in values_of(content)]
