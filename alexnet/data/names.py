"""What the name of a file or a folder says."""

import functools
import re
from contextlib import suppress
from pathlib import Path

from PIL import Image

# Pillow knows these too, but they hold no photograph, or it would hand them to another program.
NO_PHOTOGRAPHS = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF")
IMAGE_START = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP", re.DOTALL)

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.I)
PARQUET = re.compile(r"\.(parquet|arrow|feather)$", re.I)
TABLE = re.compile(r"\.(txt|[ct]sv|jsonl?|lst|dat|names|parquet)$", re.I)
NO_DATA = re.compile(r"\.(xml|html?|py|ipynb|sh|m|lock|log|pt|pth|bin|pdf)$", re.I)

_IGNORED = {
    *("__macosx", "network trash folder", "temporary items", "lost+found", "found.000"),
    *("thumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "@recycle", "@__thumb", "@tmp", "@recently-snapshot", "#recycle", "#snapshot"),
    *("__pycache__", "node_modules", "site-packages", "wandb", "mlruns", "lightning_logs"),
}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_FILLER = "set|data|dataset|images?|imgs?|pics|pictures|photos|files|split|part|jpe?gs?|png"
_SPLITS = {
    "train": re.compile(f"(train|training|trn|trainval)({_FILLER})?"),
    "val": re.compile(f"(val|vali|valid|validation|dev|eval|evaluation|h[eo]ldout)({_FILLER})?"),
    "test": re.compile(f"(test|testing)({_FILLER})?"),
}
_FILLER_WORD = re.compile(f"{_FILLER}|ilsvrc|imagenet|of|[a-z]")
_PART = re.compile(
    r"(images?|imgs?|jpegimages|data)([-_. ]?\d+)?"
    r"|(.*[-_. ])?(part|shard|chunk|batch)[-_. ]?\d+([-_ ]of[-_ ]\d+)?",
    re.I,
)


def is_ignored(name: str) -> bool:
    """Hidden files, and those of systems and tools."""
    return name.startswith((".", "~$")) or name.lower() in _IGNORED


@functools.cache
def _image_endings() -> set[str]:
    known = Image.registered_extensions()
    # These count even without a decoder, so that such photographs are reported and not ignored.
    endings = {".heic", ".heif", ".avif", ".webp", ".jp2"}
    return endings | {ending for ending in known if known[ending] not in NO_PHOTOGRAPHS}


def has_image_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _image_endings()


def is_image(path: str | Path) -> bool:
    """Judge by the ending, or else by the first bytes: scraped files often have no ending."""
    if has_image_ending(name := str(path)):
        return True
    if not (TABLE.search(name) or NO_DATA.search(name)) and Path(path).is_file():
        with suppress(OSError), Path(path).open("rb") as file:
            return bool(IMAGE_START.match(file.read(12)))
    return False


def is_packed(name: str) -> bool:
    """Whether this is an archive or a Parquet or Arrow file, which are read as folders are."""
    return bool(ARCHIVE.search(name) or PARQUET.search(name))


def unpacked(name: str) -> str:
    return PARQUET.sub("", ARCHIVE.sub("", name))


def stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_ending(name) else name


def words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@functools.lru_cache(4096)
def split_in(name: str) -> str | None:
    """The one split that a name mentions, as `seg_train` and `imagenet1k-validation-07` do."""
    found = {split for word in words(name) for split in _SPLITS if _SPLITS[split].fullmatch(word)}
    if found == {"train", "val"}:
        return "train"
    return found.pop() if len(found) == 1 else None


def other_words(name: str) -> tuple[str, ...]:
    """What a name says beside its split. `bullet train` says more, and `training_set` does not."""
    known = (_FILLER_WORD, *_SPLITS.values())
    return tuple(word for word in words(name) if not any(each.fullmatch(word) for each in known))


def plain_split(name: str) -> str | None:
    """The split, if the name says nothing else."""
    return split if (split := split_in(name)) and not other_words(name) else None


def is_a_test_split(path: str) -> bool:
    """As `meta/test.txt` and `test/images` are."""
    above, name = ("", "", *Path(path).parts)[-2:]
    return (split_in(name) or plain_split(above)) == "test"


def is_part(name: str) -> bool:
    """A folder such as `images` or `batch_1` holds images together, and names no class."""
    return bool(_PART.fullmatch(name))


def shape(name: str) -> str:
    """The same for the parts of one thing, which differ in a number or a single letter.

    Versions and folds are no parts, since each holds the same images again.
    """
    if re.search(r"(?<![a-z])(v|fold)[-_ ]?\d", name := name.lower()):
        return re.sub(r"(?<=[-_.])\d{3,}", "#", name)
    return re.sub(r"\d+(-of-\d+-[0-9a-f]{16})?|(?<=[-_. ])[a-z]$", "#", name)
