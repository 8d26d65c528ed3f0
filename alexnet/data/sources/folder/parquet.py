"""Parquet and Arrow files, whose own metadata says which columns hold images and labels."""

import functools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from alexnet.data.classes import imagenet_classes, tidy
from alexnet.errors import import_extra, require

Row = tuple[str, int, Callable[[], bytes], str | None]  # the fields of an archive's `Member`
ReadGroup = Callable[[int, list[str]], Any]  # some columns of a group of rows

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "cls", "target")
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
_APPENDED_CLASS = re.compile(r"(?<=\d)_n\d{8}(?=\.\w+$)")  # in Hugging Face's ImageNet


def read_rows(file: Any, name: str) -> Iterator[Row]:
    """Yield each image. A file without images is a table, which comes whole, as JSON."""
    try:
        yield from _rows(name, *_open(file, name))
    except import_extra("pyarrow", "parquet").ArrowException as error:
        raise OSError(error) from error


def _open(file: Any, name: str) -> tuple[Any, int, ReadGroup]:
    """The schema, the number of groups of rows, and the way to read one."""
    arrow = import_extra("pyarrow", "parquet")
    if name.lower().endswith(".parquet"):
        opened = import_extra("pyarrow.parquet", "parquet").ParquetFile(
            file, page_checksum_verification=True
        )
        return opened.schema_arrow, opened.num_row_groups, opened.read_row_group
    is_on_disk = Path(str(file.name)).is_absolute() and Path(file.name).name == name
    content = arrow.memory_map(file.name).read_buffer() if is_on_disk else file.read()
    is_stream = bytes(content[:6]) != b"ARROW1"
    if is_stream and bytes(content[-8:]) != _END_OF_STREAM:  # zeros would read as its end
        raise OSError("it lacks its end mark")
    reader = (arrow.ipc.open_stream if is_stream else arrow.ipc.open_file)(content)
    batches = reader.read_all().to_batches()
    return reader.schema, len(batches), lambda group, _: batches[group]


def _rows(name: str, schema: Any, groups: int, read_group: ReadGroup) -> Iterator[Row]:
    features = _features(schema)
    images = [each for each in features if features[each].get("_type") == "Image"]
    images = images or [field.name for field in schema if _holds_bytes(field.type)]
    if not images:
        rows = [row for n in range(groups) for row in read_group(n, schema.names).to_pylist()]
        content = json.dumps(rows, default=str).encode()
        yield "", len(content), lambda: content, None
        return
    labels = [each for each in features if features[each].get("_type") == "ClassLabel"]
    labels = labels or [each for each in schema.names if each.lower() in _LABEL_COLUMNS]
    image = _choose(name, images, ("image", "img"))
    label = _choose(name, labels, _LABEL_COLUMNS) if labels else ""
    classes = _class_names(features.get(label, {}))
    has_paths = "path" in _fields(schema.field(image).type)
    loaded = functools.lru_cache(1)(lambda group: read_group(group, [image])[image])

    def read(group: int, row: int) -> bytes:
        cell = loaded(group)[row].as_py()
        return (cell.get("bytes") if isinstance(cell, dict) else cell) or b""

    number, field = 0, import_extra("pyarrow.compute", "parquet").struct_field
    for group in range(groups):
        table = read_group(group, [f"{image}.path"] * has_paths + [label] * bool(label))
        unknown = [None] * table.num_rows
        paths = field(table[image], "path").to_pylist() if has_paths else unknown
        for row, stored in enumerate(table[label].to_pylist() if label else unknown):
            own = (paths[row] or f"{Path(name).stem}-{number:08}").rpartition("/")[2]
            class_id = _class_of(name, stored, classes)
            yield _APPENDED_CLASS.sub("", own), 0, functools.partial(read, group, row), class_id
            number += 1


def _class_of(name: str, label: object, classes: list[str]) -> str:
    if label is None or (isinstance(label, int) and label < 0):  # Hugging Face writes -1
        return ""
    if not (isinstance(label, int) and classes):
        return tidy(str(label))
    require(
        label < len(classes),
        f"{name} has the label {label}, but declares only {len(classes):,} classes.\n"
        "Write the file again, with labels that count its classes from 0.",
    )
    return classes[label]


def _choose(name: str, columns: list[str], usual: tuple[str, ...]) -> str:
    chosen = [each for word in usual for each in columns if each.lower() == word]
    require(
        chosen or len(columns) == 1,
        f"In {name}, the {usual[0]} could be any of the columns {', '.join(columns)}.\n"
        f"Call the right one {usual[0]}.",
    )
    return (chosen or columns)[0]


def _fields(kind: Any) -> list[str]:
    return [kind.field(number).name for number in range(kind.num_fields)]


def _holds_bytes(kind: Any) -> bool:
    return str(kind) in ("binary", "large_binary") or "bytes" in _fields(kind)


def _features(schema: Any) -> dict[str, dict[str, Any]]:
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {k: features[k] for k in schema.names if isinstance(features.get(k), dict)}
    return {}


def _class_names(feature: dict[str, Any]) -> list[str]:
    names = [str(name) for name in feature.get("names", [])]
    if len(names) == 1000 and names[0].startswith("tench"):  # of which two are the same
        return list(imagenet_classes())
    # Tidying must neither join two classes, nor drop one that is called `null`.
    forms = (list(map(tidy, names)), names)
    return next((each for each in forms if len(set(each) - {""}) == len(names)), [])
