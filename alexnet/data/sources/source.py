"""What every data set comes down to: lists of entries, each saying where an image's bytes lie."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path

from alexnet.data.decode import Pixels, read_bytes
from alexnet.data.names import is_ignored

LOOSE = -1

FileStats = dict[str, str]  # `file_stat` by path


@dataclass(slots=True, eq=False)
class Entry:
    """One image. The entries of a folder share its strings, so a million of them stay small."""

    name: str  # its own file name, which is the same in every form of the data set
    place: str = ""  # on the disk: its folder, or the archive that holds it
    number: int = LOOSE  # among the files of that archive
    folder: str = ""  # from `data.root`, through any archives
    size: int = 0  # in bytes, where an archive states it
    label: str | None = None  # stored with it; an empty one says that it has no class
    class_id: str = ""

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}" if self.folder else self.name

    @property
    def file(self) -> str:
        """The file on the disk that holds it."""
        return f"{self.place}{os.sep}{self.name}" if self.number == LOOSE else self.place

    @property
    def location(self) -> str:
        if self.number == LOOSE:
            return self.file
        return f"{self.name} in {self.place}" if self.place else self.name

    def read(self, fetched: bytes | None) -> bytes:
        return read_bytes(Path(self.file)) if fetched is None else fetched


@dataclass
class Source:
    form: str
    train: list[Entry]
    val: list[Entry]  # if there are none, some of `train` are held out
    # Each entry's bytes, or None for a loose file, which any thread can read by itself.
    fetch: Callable[[Iterable[Entry]], Iterator[bytes | None]]
    draw: Callable[[Entry, int], Pixels] | None = None  # in place of decoding
    classes: list[str] | None = None  # in label order; otherwise they are sorted
    val_split: str = "val"  # what the source itself calls `val`, if anything
    # For `train` and `val`, the published set whose own split it is. Such a pair is scored whole.
    official: dict[str, str] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)  # of each split and its labels, in words
    remarks: list[str] = field(default_factory=list)  # further lines of the plan
    aliases: dict[str, str] = field(default_factory=dict)  # from other names to WordNet ids
    stats: FileStats = field(default_factory=dict)  # of its folders and tables


def file_stat(path: str | Path) -> str:
    """Changes when a file is written, a folder gains or loses an entry, or a link is redirected.

    A folder's path with a final separator stands for all the files in it.
    """
    try:
        if isinstance(path, str) and path.endswith(os.sep):
            names = sorted(filterfalse(is_ignored, os.listdir(path)))  # noqa: PTH208
            stats = [(name, file_stat(path + name)) for name in names]
            return hashlib.sha256(ascii(stats).encode()).hexdigest()[:16]
        status, target = os.lstat(path), ""
        if stat.S_ISLNK(status.st_mode):
            status, target = Path(path).stat(), f" -> {os.path.realpath(path)}"
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_mode:o}{target}"
