"""Map-style data sets of (image, label) as a source. A label keeps its number in the pack."""

import hashlib
import operator
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Protocol

import torch
from PIL import Image

from alexnet.console import progress
from alexnet.data.classes import MOST_CLASSES
from alexnet.data.decode import load_rgb
from alexnet.data.fingerprint import file_stat
from alexnet.data.source import Entry, Source
from alexnet.errors import UserError, require


class MapStyle(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def map_style_source(form: str, train: MapStyle | None, val: MapStyle | None) -> tuple[Source, str]:
    """Also returns a digest of all images, labels and class names, for which it reads each item."""
    given = {"training": train, "validation": val}
    splits = {name: _Split(name, items) for name, items in given.items() if items is not None}
    named = (split.classes for split in splits.values() if split.classes)
    count = 1 + max(max(split.labels) for split in splits.values())
    classes = next(named, None) or [f"{label:03}" for label in range(count)]
    entries = {name: split.entries(split.classes or classes) for name, split in splits.items()}

    def fetch(chosen: Iterable[Entry]) -> Iterator[Entry]:
        for entry in chosen:
            yield entry if entry.path else splits[entry.name.partition("-")[0]].fetch(entry)

    contents = [classes, *((name, e.classes, e.digest.hexdigest()) for name, e in splits.items())]
    source = Source(form, entries.get("training"), entries.get("validation"), fetch, None, classes)
    return source, hashlib.sha256(ascii(contents).encode()).hexdigest()[:16]


class _Split:
    """An item's image may also be the `Path` of its file, which is then decoded like any other."""

    def __init__(self, name: str, items: MapStyle) -> None:
        require(
            hasattr(items, "__len__") and hasattr(items, "__getitem__"),
            f"The {name} set is of type {type(items).__name__}, which has no items by index.\n"
            "Pass a map-style data set of (image, label), such as a DataLoader's .dataset.",
        )
        require(len(items), f"The {name} set is empty. Pass one that holds images.")
        self._name, self._items, self.classes = name, items, _class_names(items)
        self.labels, self._crcs, self.digest = array("i"), array("q"), hashlib.sha256()
        with progress(f"Reading the {name} set", len(items)) as bar:
            for index in range(len(items)):
                image, label = self._item(index)
                is_file = isinstance(image, Path)
                content = (
                    ascii((image, file_stat(image))).encode() if isinstance(image, Path) else image
                )
                self.labels.append(label)
                self._crcs.append(-1 if is_file else zlib.crc32(content))
                self.digest.update(content)
                bar.advance()
        self.digest.update(self.labels)

    def entries(self, classes: list[str]) -> Iterator[Entry]:
        for index, label in enumerate(self.labels):
            require(
                label < len(classes),
                f"{self._where(index)} has the label {label}, but .classes has only "
                f"{len(classes):,} names.\nCount the labels from 0, and name every class.",
            )
            if self._crcs[index] < 0:
                yield Entry.of_file(classes[label], str(self._item(index)[0]))
            else:
                yield Entry(
                    classes[label], f"{self._name}-{index:08}", "", index, self._crcs[index]
                )

    def fetch(self, entry: Entry) -> Entry:
        content, _ = self._item(entry.offset)
        if not isinstance(content, bytes) or zlib.crc32(content) != entry.length:
            raise UserError(
                f"{self._where(entry.offset)} gives another image each time, but is packed only "
                "once.\nRemove the random transforms from the data set. Training crops and mirrors "
                "the images by itself."
            )
        return entry._replace(content=content)

    def _item(self, index: int) -> tuple[bytes | Path, int]:
        where = self._where(index)
        try:
            item = self._items[index]
            require(
                isinstance(item, tuple | list) and len(item) == 2,
                f"{where} is {_describe(item)}.\nMake each item a pair of an image and its label.",
            )
            return _image(item[0], where), _label(item[1], where)
        except OSError as error:
            raise UserError(f"{where} cannot be read: {error}.\nReplace or remove it.") from error

    def _where(self, index: int) -> str:
        return f"Item {index} of the {self._name} set"


def _image(image: object, where: str) -> bytes | Path:
    """The pixels as a PPM file, which is lossless and quick to read."""
    if isinstance(image, Path):
        return image
    is_tensor = isinstance(image, torch.Tensor) and image.dtype == torch.uint8 and image.ndim == 3
    if isinstance(image, torch.Tensor) and is_tensor and 1 <= len(image) <= 4 and image.numel():
        image = Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy(force=True))
    if not isinstance(image, Image.Image):
        raise UserError(
            f"{where} has {_describe(image)} for its image.\nGive a PIL image or a uint8 C×H×W "
            "tensor, without ToTensor or Normalize. Image.fromarray converts a NumPy array."
        )
    return b"P6 %d %d 255\n" % image.size + load_rgb(image, exif_rotation=False).tobytes()


def _label(label: Any, where: str) -> int:
    try:
        number = operator.index(label)
    except TypeError:
        raise UserError(
            f"{where} has {_describe(label)} for its label.\n"
            "Give an integer from 0, and put the names of the classes in .classes."
        ) from None
    require(
        0 <= number < MOST_CLASSES,
        f"{where} has the label {number}.\nCount the classes from 0 to at most "
        f"{MOST_CLASSES - 1:,}, and leave out the items that have none.",
    )
    return number


def _describe(value: Any) -> str:
    kind = f"a value of type {type(value).__name__}"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"{kind} ({value.dtype}, shape {tuple(value.shape)})"
    return kind + f" and length {len(value)}" if isinstance(value, tuple | list) else kind


def _class_names(items: Any) -> list[str]:
    """A name that two classes share gets their labels added, so that they stay two."""
    while isinstance(items, torch.utils.data.Subset) and not hasattr(items, "classes"):
        items = items.dataset
    stated = getattr(items, "classes", None)
    names = [str(name) for name in stated] if isinstance(stated, Iterable) else []
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]
