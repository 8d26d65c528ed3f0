"""Which files are images, and which files and folders are ignored."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

# Pillow knows these too, but they hold no photograph, or it would hand them to another program.
NO_PHOTOGRAPHS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF")
SIDECAR_ENDING = re.compile(r"\.(txt|xml|json|csv|cls|tar)$", re.I)
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)

_SYSTEM_NAMES = {
    *("__macosx", "network trash folder", "temporary items", "lost+found", "found.000"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "@recycle", "@__thumb", "@tmp", "@recently-snapshot", "#recycle", "#snapshot"),
    *(".ipynb_checkpoints", ".appledouble", ".thumbnails", ".git", "__pycache__"),
}
_TOOL_NAMES = {"recycler", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs"}


def is_system_name(name: str) -> bool:
    """Nobody calls a class so."""
    return name.lower() in _SYSTEM_NAMES


def is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or is_system_name(name) or name.lower() in _TOOL_NAMES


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
