"""Looking through a source, while noting enough to tell later whether it has changed."""

import functools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from PIL import Image

Stamps = dict[str, str]

_LITTER = {
    *("__macosx", "network trash folder", "temporary items", "lost+found"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"),
    *(
        "found.000",
        "@eadir",
        "@recycle",
        "@__thumb",
        "@tmp",
        "@recently-snapshot",
        "#recycle",
        "#snapshot",
    ),
    *("__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs"),
}
# Pillow knows these too, but they hold no photograph, or it would hand them to another program.
NO_PHOTOGRAPHS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF")
SIDECAR_ENDING = re.compile(r"\.(txt|xml|json|csv|cls|tar)$", re.I)
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _LITTER


@functools.cache
def _image_endings() -> set[str]:
    known = Image.registered_extensions()
    # These are counted even without a decoder, so that such photos are reported and not ignored.
    endings = {".heic", ".heif", ".avif", ".webp", ".jp2"}
    return endings | {ending for ending in known if known[ending] not in NO_PHOTOGRAPHS}


def has_image_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _image_endings()


def is_image(path: str | Path) -> bool:
    """By its ending, or else by its first bytes: scraped files often have no ending."""
    if has_image_ending(str(path)):
        return True
    if not SIDECAR_ENDING.search(str(path)) and Path(path).is_file():
        with suppress(OSError), Path(path).open("rb") as file:
            return bool(IMAGE_START.match(file.read(12)))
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
