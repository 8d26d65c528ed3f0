"""What every data set boils down to: streams of entries, each saying where an image's bytes lie."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from alexnet.data.decode import Pixels, UnreadableImageError

WHOLE_FILE = -1


class Entry(NamedTuple):
    class_id: str
    name: str  # the image's own file name, which is the same in every form
    path: str  # the file that holds it
    offset: int = WHOLE_FILE  # in an archive, its first byte; in a table, its row
    length: int = 0
    content: bytes | None = None  # filled in by `Source.fetch`
    container: int = 0  # for `Source.fetch`: which of the things inside `path` the offset counts in

    @classmethod
    def of_file(cls, class_id: str, path: str) -> "Entry":
        return cls(class_id, path.rpartition(os.sep)[2], path)

    @property
    def location(self) -> str:
        return self.path if self.offset == WHOLE_FILE else f"{self.name} in {self.path}"

    def read(self) -> bytes:
        if self.content is not None:
            return self.content
        try:
            with Path(self.path).open("rb") as file:
                if self.offset == WHOLE_FILE:
                    return file.read()
                file.seek(self.offset)
                return file.read(self.length)
        except OSError as error:
            raise UnreadableImageError(self.location, error.strerror or str(error)) from error


@dataclass(frozen=True)
class Source:
    """The splits are lazy, and come in the order in which they are cheapest to read."""

    form: str
    train: Iterable[Entry] | None
    val: Iterable[Entry] | None
    # For containers without random access: adds the content to entries as they stream past.
    fetch: Callable[[Iterable[Entry]], Iterator[Entry]] = iter
    # For generated images: takes the place of decoding.
    draw: Callable[[Entry, int], Pixels] | None = None
    # In label order, where the source numbers its classes itself. Otherwise they are sorted.
    classes: list[str] | None = None
