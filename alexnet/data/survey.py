"""Looking through a source, while noting enough to tell later whether it has changed."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

Stamps = dict[str, str]

_LITTER = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "lost+found")
# HEIC cannot be decoded, but it is counted, so that such photos are reported rather than ignored.
_IMAGE_ENDING = re.compile(r"\.(jpe?g|jfif|png|webp|bmp|gif|tiff?|p[pg]m|avif|jp2|hei[cf])$", re.I)
_SIDECAR_ENDING = re.compile(r"\.(txt|xml|json|csv|cls|tar)$", re.I)
_IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)


def is_litter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _LITTER


def has_image_ending(name: str) -> bool:
    return bool(_IMAGE_ENDING.search(name))


def is_image(path: str | Path) -> bool:
    """By its ending, or else by its first bytes: scraped files often have no ending."""
    if has_image_ending(str(path)):
        return True
    if not _SIDECAR_ENDING.search(str(path)) and Path(path).is_file():
        with suppress(OSError), Path(path).open("rb") as file:
            return bool(_IMAGE_START.match(file.read(12)))
    return False


def stamp(path: str | Path) -> str:
    """Changes when a file is written, or a folder gains or loses an entry."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_mode:o}"


def unchanged(stamps: Stamps) -> bool:
    return all(stamp(path) == before for path, before in stamps.items())


class Survey:
    """Every folder listed and every file watched leaves a stamp: the source's cheap fingerprint."""

    def __init__(self) -> None:
        self.stamps: Stamps = {}

    def watch(self, path: Path) -> Path:
        self.stamps.setdefault(str(path), stamp(path))
        return path

    def children(self, folder: Path) -> list[Path]:
        return [Path(each.path) for each in self._scan(folder)]

    def child(self, folder: Path, name: str) -> Path | None:
        """The entry with this lower-case name, in any letter case."""
        names = (each.name for each in self._scan(folder))
        return next((folder / each for each in names if each.lower() == name), None)

    def images(self, folder: Path, _above: tuple[Path, ...] = ()) -> Iterator[str]:
        """The paths of the images at any depth, through symbolic links but not round a loop."""
        if (real := folder.resolve()) in _above:
            return
        for child in self._scan(folder):
            if child.is_dir():
                yield from self.images(Path(child.path), (*_above, real))
            elif is_image(child.path):
                yield child.path

    def _scan(self, folder: Path) -> list[os.DirEntry[str]]:
        with os.scandir(self.watch(folder)) as found:
            return sorted((each for each in found if not is_litter(each.name)), key=os.fspath)
