"""The shape of a listing, in which an archive or a Parquet file is a folder like any other."""

import functools
import io
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, Literal

from alexnet.data.sources.containers.archives import ARCHIVE_ENDING, CLOSED_ENDING
from alexnet.data.sources.containers.columnar import COLUMNAR_ENDING
from alexnet.data.sources.names import splits_in


@dataclass(eq=False)
class Document:
    """A file that is no image, and may hold labels."""

    name: str
    folder: "Folder"
    size: int
    open: Callable[[], IO[bytes]]

    @property
    def path(self) -> str:
        return f"{self.folder.path}/{self.name}".removesuffix("/")

    @property
    def splits(self) -> frozenset[str]:
        """Those that its name mentions, or else its folder's."""
        return splits_in(self.name) or splits_in(self.folder.name if self.folder.parent else "")

    def start(self) -> bytes:
        with self.open() as file:
            return file.read(512)

    @property
    def is_text(self) -> bool:
        return b"\0" not in self.start()

    def lines(self) -> Iterator[str]:
        """Nothing, if it is not text. File names in it need not be valid Unicode."""
        if self.is_text:
            with io.TextIOWrapper(self.open(), "utf-8-sig", "surrogateescape") as text:
                yield from text


@dataclass
class Contents:
    folders: dict[str, "Folder"] = field(default_factory=dict)
    hidden: dict[str, "Folder"] = field(default_factory=dict)  # folders with ignored names
    documents: list[Document] = field(default_factory=list)
    images: int = 0
    others: int = 0  # files that are no images, the documents among them
    other_names: list[str] = field(default_factory=list)  # the first few
    endings: Counter[str] = field(default_factory=Counter)  # of those
    labelled: bool = False  # its images bring labels, in a column or in a file each
    columns: Sequence[str] = ()  # of a Parquet or Arrow file
    class_names: Collection[str] = ()  # that such a file declares
    broken_links: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)  # archives of kinds that cannot be listed


@dataclass(eq=False)
class Folder:
    """Listed when it is first looked into, so that a split that is not needed costs nothing."""

    number: int
    file_name: str
    path: str
    parent: "Folder | None"
    kind: Literal["folder", "archive", "columnar"] = "folder"
    size: int = 0  # of an archive, in bytes
    fill: Callable[["Folder"], None] | None = None
    _contents: Contents = field(default_factory=Contents)
    _fault: Exception | None = None

    @property
    def name(self) -> str:
        ending = ARCHIVE_ENDING if self.kind == "archive" else COLUMNAR_ENDING
        return self.file_name if self.kind == "folder" else ending.sub("", self.file_name)

    @property
    def contents(self) -> Contents:
        fill, self.fill = self.fill, None
        if fill:
            try:
                fill(self)
            except Exception as error:
                self._fault = error
        if self._fault:  # every time, or half a listing would pass for the whole
            raise self._fault
        return self._contents

    @property
    def children(self) -> list["Folder"]:
        return list(self.contents.folders.values())

    @functools.cached_property
    def has_images(self) -> bool:
        return bool(self.contents.images) or any(child.has_images for child in self.children)

    def hidden_holders(self) -> list["Folder"]:
        """The folders with ignored names that hold images themselves."""
        found = []
        for each in self.contents.hidden.values():
            with suppress(OSError):
                found += [each] if each.contents.images else []
        return found

    def closed_archives(self) -> dict[str, str]:
        """From name to path, for those that do not also lie here in a form that can be read."""
        names = {each.name for each in self.children} if self.contents.closed else ()
        stems = {CLOSED_ENDING.sub("", each): each for each in self.contents.closed}
        return {stem: f"{self.path}/{stems[stem]}" for stem in stems if stem not in names}

    def walk(self) -> Iterator["Folder"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def lineage(self) -> list["Folder"]:
        return [self, *(self.parent.lineage() if self.parent else [])]
