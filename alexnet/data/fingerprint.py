"""A source's fingerprint: the sizes and times of its files, which show whether it has changed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from alexnet.data.file_types import has_image_ending, is_ignored, is_image

FileStats = dict[str, str]

# Every image file of a small set is watched, and a sample of a large one.
WATCH_ALL_UP_TO = 20_000
WATCHED_SAMPLE = 2_000


def file_stat(path: str | Path) -> str:
    """Changes when a file is written, a folder gains or loses an entry, or a link is redirected."""
    try:
        status, target = os.lstat(path), ""
        if stat.S_ISLNK(status.st_mode):
            status, target = Path(path).stat(), f" -> {os.path.realpath(path)}"
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_mode:o}{target}"


def unchanged(stats: FileStats) -> bool:
    """The packs of earlier releases do not say where a link led."""
    pairs = ((before, file_stat(path)) for path, before in stats.items())
    return all(before in (now, now.partition(" -> ")[0]) for before, now in pairs)


class Fingerprint:
    """Holds the file stats of every folder that is listed and every file that is watched."""

    def __init__(self) -> None:
        self.stats: FileStats = {}

    def watch(self, path: Path) -> Path:
        self.stats.setdefault(str(path), file_stat(path))
        return path

    def watch_tree(self, top: Path) -> None:
        for folder, _, names in os.walk(self.watch(top)):
            self.watch(Path(folder))
            for name in names:
                if len(self.stats) < WATCH_ALL_UP_TO or not has_image_ending(name):
                    self.watch(Path(folder, name))

    def scan(self, folder: Path) -> list[os.DirEntry[str]]:
        with os.scandir(self.watch(folder)) as found:
            return sorted(found, key=os.fspath)

    def images(self, folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
        """The paths of the images at any depth, through symbolic links but not round a loop."""
        if (real := folder.resolve()) in _above:
            return
        for child in self.scan(folder):
            if is_ignored(child.name):
                continue
            if child.is_dir():
                yield from self.images(Path(child.path), (*_above, real))
            elif is_image(child.path):
                yield child.path
