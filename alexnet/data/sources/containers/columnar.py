"""Parquet and Arrow files, whose own metadata says which columns hold images and labels."""

import bisect
import io
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from alexnet.data.classes import imagenet_classes
from alexnet.data.sources.containers.streams import Container, DamagedArchiveError, Span
from alexnet.errors import import_extra, require

COLUMNAR_ENDING = re.compile(r"\.(parquet|arrow|feather)$", re.I)

_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "cls", "target")
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Columnar(Container):
    """A place in it is a row's number. Rows are read a group at a time."""

    def __init__(self, title: str, span: Span) -> None:
        self._span = span.with_random_access()
        super().__init__(title, self._span.container)
        self._arrow = import_extra("pyarrow", "parquet")
        self._file: Any = None
        self._loaded: tuple[int, Any] = (-1, None)
        with self._explained():
            schema = self._open()
        self._starts = [0]
        features = _features(schema)
        images = _columns_of("Image", features) or [
            field.name for field in schema if self._holds_bytes(field.type)
        ]
        self._image = self._choose(images, ("image", "img"), "images") if images else None
        self.has_images = bool(images)
        labels = _columns_of("ClassLabel", features) or [
            name for name in schema.names if name.lower() in _LABEL_COLUMNS
        ]
        self.label = self._choose(labels, _LABEL_COLUMNS, "labels") if images and labels else None
        self.class_names = _class_names(features.get(self.label, {}))
        self._has_paths = bool(images) and "path" in _fields(schema.field(self._image).type)
        self.columns = schema.names

    def rows(self) -> Iterator[tuple[str, str | None]]:
        """Each image's name and label."""
        wanted = [f"{self._image}.path"] * self._has_paths + [self.label] * bool(self.label)
        with self._explained():
            for group in range(self._groups):
                table = self._group(group, wanted)
                unknown = [None] * table.num_rows
                paths = _field(table[self._image], "path") if self._has_paths else unknown
                labels = table[self.label].to_pylist() if self.label else unknown
                for row, (path, label) in enumerate(zip(paths, labels, strict=True)):
                    name = path or f"{Path(self.title).stem}-{self._starts[-1] + row:08}"
                    yield name.rpartition("/")[2], self._class_of(label)
                self._starts.append(self._starts[-1] + table.num_rows)

    def records(self) -> list[dict[str, Any]]:
        """Of a file without images, which may be a table of labels."""
        with self._explained():
            groups = (self._group(group, self.columns) for group in range(self._groups))
            return list(itertools.chain.from_iterable(each.to_pylist() for each in groups))

    def read(self, start: int, length: int) -> bytes:
        group = bisect.bisect(self._starts, start) - 1
        if group != self._loaded[0]:
            with self._explained():
                self._loaded = group, self._group(group, [self._image])[self._image]
        image = self._loaded[1][start - self._starts[group]].as_py()
        return (image.get("bytes") if isinstance(image, dict) else image) or b""

    def close(self) -> None:
        self._file, self._loaded = None, (-1, None)

    def _class_of(self, label: object) -> str | None:
        if label is None or (isinstance(label, int) and label < 0):  # Hugging Face writes -1
            return None
        if not (isinstance(label, int) and self.class_names):
            return str(label)
        require(
            label in self.class_names,
            f"{self.title} has the label {label}, but declares only {len(self.class_names):,} "
            "classes.\nWrite the file again, with labels that count its classes from 0.",
        )
        return self.class_names[label]

    def _open(self) -> Any:
        arrow, (container, _, length) = self._arrow, self._span
        is_whole_file = not container.parent and length == Path(self.path).stat().st_size
        source = arrow.memory_map(self.path) if is_whole_file and length else self._span.open()
        start = self._span.open().read(6)
        if self.title.lower().endswith(".parquet"):
            self._file = import_extra("pyarrow.parquet", "parquet").ParquetFile(
                source, page_checksum_verification=True
            )
            self._groups = self._file.num_row_groups
            return self._file.schema_arrow
        if start != b"ARROW1" and self._ending() != _END_OF_STREAM:  # zeros would read as its end
            raise OSError("it lacks its end mark")
        reader = (arrow.ipc.open_file if start == b"ARROW1" else arrow.ipc.open_stream)(source)
        self._file = reader.read_all().to_batches()
        self._groups = len(self._file)
        return reader.schema

    def _ending(self) -> bytes:
        file = self._span.open()
        file.seek(-len(_END_OF_STREAM), io.SEEK_END)
        return file.read()

    def _group(self, number: int, columns: list[Any]) -> Any:
        if self._file is None:
            self._open()
        if isinstance(self._file, list):
            return self._file[number]
        return self._file.read_row_group(number, columns)

    def _holds_bytes(self, kind: Any) -> bool:
        types = self._arrow.types
        return bool(
            types.is_binary(kind) or types.is_large_binary(kind) or "bytes" in _fields(kind)
        )

    def _choose(self, columns: list[str], usual: tuple[str, ...], what: str) -> str:
        chosen = [each for name in usual for each in columns if each.lower() == name]
        require(
            chosen or len(columns) == 1,
            f"{self.title} has {what} in several columns: {', '.join(columns)}.\n"
            f"Call the right one {usual[0]}.",
        )
        return (chosen or columns)[0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError) as error:
            raise DamagedArchiveError(
                f"{self.title} is cut short or damaged ({error}).\nDownload or copy it again."
            ) from error


def _fields(kind: Any) -> list[str]:
    return [kind.field(number).name for number in range(kind.num_fields)]


def _field(column: Any, name: str) -> list[Any]:
    """Without turning the images beside it into Python objects."""
    return list(import_extra("pyarrow.compute", "parquet").struct_field(column, name).to_pylist())


def _features(schema: Any) -> dict[Any, dict[str, Any]]:
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            name: each
            for name, each in features.items()
            if isinstance(each, dict) and name in schema.names
        }
    return {}


def _columns_of(kind: str, features: dict[Any, dict[str, Any]]) -> list[str]:
    return [name for name, feature in features.items() if feature.get("_type") == kind]


def _class_names(feature: dict[str, Any]) -> dict[int, str]:
    names = [str(name) for name in feature.get("names", [])]
    if len(names) == 1000 and names[0].startswith("tench"):  # names, of which two are the same
        names = list(imagenet_classes())
    return dict(enumerate(names)) if len(set(names)) == len(names) else {}
