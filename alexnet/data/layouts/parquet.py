"""Hugging Face's Parquet files, with the columns image{bytes, path} and label."""

import bisect
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from alexnet.data.classes import imagenet_classes
from alexnet.data.layouts.numbering import Examples, Numbering
from alexnet.data.source import Entry, Source
from alexnet.errors import UserError, import_extra, require

# Hugging Face's ImageNet appends the class to each file's name.
_APPENDED_CLASS = re.compile(r"(?<=\d)_n\d{8}(?=\.\w+$)")


def parquet_source(
    train: list[Path], val: list[Path], stated: list[str] | None, imagenet: bool
) -> Source:
    def examples() -> Examples:
        return ((entry.name, label) for entry, label in _rows(train))

    def entries(files: list[Path]) -> Iterator[Entry]:
        for entry, label in _rows(files):
            require(label is not None, f"{entry.location} has no label.")
            if not isinstance(label, str):
                label = numbering.class_id(int(label), entry.name, entry.location)
            yield entry._replace(class_id=label)

    stated = _stated_classes((train + val)[0]) or stated
    numbering = Numbering(stated, examples if train else None, imagenet)
    return Source(
        "Parquet files", entries(train) if train else None, entries(val) if val else None, _fetch
    )


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    try:
        with parquet.ParquetFile(path) as file:
            columns = {column.path for column in file.schema}
            require(
                {"image.bytes", "image.path", "label"} <= columns,
                f"{path} needs the columns image.bytes, image.path and label. "
                f"It has: {', '.join(sorted(columns))}.",
            )
            yield file
    except (arrow.ArrowException, OSError) as error:
        raise UserError(f"Cannot read {path}: {error}\nDownload or copy it again.") from error


def _stated_classes(path: Path) -> list[str] | None:
    with _open(path) as file, suppress(KeyError, TypeError, ValueError):
        notes = json.loads(file.schema_arrow.metadata[b"huggingface"])
        names = [str(name) for name in notes["info"]["features"]["label"]["names"]]
        if len(names) == 1000 and names[0].startswith("tench"):  # names, where ids are needed
            return list(imagenet_classes())
        if len(set(names)) == len(names):
            return names
    return None


def _rows(files: list[Path]) -> Iterator[tuple[Entry, Any]]:
    for path in files:
        with _open(path) as file:
            batches = file.iter_batches(4096, columns=["image.path", "label"])
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                written = (row["image"] or {}).get("path") or f"{path.stem}-{number:08}"
                name = _APPENDED_CLASS.sub("", written.rpartition("/")[2])
                yield Entry("", name, str(path), number), row["label"]


def _fetch(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Read each row group once, and only if it holds an image that is wanted."""
    for path, in_file in itertools.groupby(entries, lambda entry: entry.path):
        with _open(Path(path)) as file:
            sizes = (file.metadata.row_group(i).num_rows for i in range(file.num_row_groups))
            starts, loaded = list(itertools.accumulate(sizes, initial=0)), None
            for entry in in_file:
                if (group := bisect.bisect(starts, entry.offset) - 1) != loaded:
                    loaded, images = group, file.read_row_group(group, ["image.bytes"])["image"]
                image = images[entry.offset - starts[group]].as_py() or {}
                yield entry._replace(content=image.get("bytes") or b"")
