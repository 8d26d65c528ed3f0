"""Map-style data sets of images and labels as a source. A label keeps its number in the pack."""

import hashlib
import operator
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from alexnet.data.classes import MOST_CLASSES, are_wordnet_ids
from alexnet.data.decode import load_rgb
from alexnet.data.names import plain_split
from alexnet.data.published import published_set
from alexnet.data.sources.source import LOOSE, Entry, Source, file_stat
from alexnet.errors import UserError, require
from alexnet.system.console import progress

_IMAGE_KEYS = ("image", "img")
_LABEL_KEYS = ("label", "labels", "fine_label")


class MapStyle(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def map_style_source(
    form: str, train: MapStyle | None, val: MapStyle | None, exif_rotation: bool | None
) -> tuple[Source, str]:
    """Also return a digest of all images, labels and class names, for which each item is read."""
    given = {k: e for k, e in {"training": train, "validation": val}.items() if e is not None}
    stated = {name: _class_names(items) for name, items in given.items()}
    classes = next(filter(None, stated.values()), [])
    rotate = not are_wordnet_ids(classes) if exif_rotation is None else exif_rotation
    splits = {name: _Split(name, items, rotate) for name, items in given.items()}
    count = 1 + max(max(split.labels) for split in splits.values())
    classes = classes or [f"{label:03}" for label in range(count)]
    entries = {name: split.labelled(stated[name] or classes) for name, split in splits.items()}

    def fetch(chosen: Iterable[Entry]) -> Iterator[bytes | None]:
        for each in chosen:
            yield None if each.number == LOOSE else splits[each.name.partition("-")[0]].read(each)

    contents = [
        classes,
        *((name, stated[name], e.digest.hexdigest()) for name, e in splits.items()),
    ]
    source = Source(form, entries.get("training", []), entries.get("validation", []), fetch)
    source.classes = classes
    if val is not None and _is_a_test_split(inner := _unwrapped(val)):
        source.val_split = "test"
        is_pair = train is not val and type(train) is type(val) is type(inner)
        if is_pair and published_set(name := type(val).__name__):
            source.official = {"train": name, "val": name}
    return source, hashlib.sha256(ascii(contents).encode()).hexdigest()[:16]


class _Split:
    """An item's image may also be the `Path` of its file, which is then decoded like any other."""

    def __init__(self, name: str, items: MapStyle, exif_rotation: bool) -> None:
        is_a_stream = isinstance(items, IterableDataset)
        require(
            hasattr(items, "__len__") and hasattr(items, "__getitem__") and not is_a_stream,
            f"The {name} set is of type {type(items).__name__}, which has no items by index.\n"
            "Pass a map-style data set of (image, label), such as a DataLoader's .dataset. For an "
            "iterable one that fits in memory, pass list(dataset).",
        )
        require(len(items), f"The {name} set is empty. Pass one that holds images.")
        self._name, self._items, self._exif_rotation = name, items, exif_rotation
        self._entries, self.labels, self.digest = list[Entry](), list[int](), hashlib.sha256()
        with progress(f"Reading the {name} set", len(items)) as bar:
            for index in range(len(items)):
                image, label = self._item(index)
                if isinstance(image, Path):
                    entry = Entry(image.name, str(image.parent))
                    self.digest.update(ascii((image, file_stat(image))).encode())
                else:  # the checksum tells possible copies apart, as a file's size does
                    entry = Entry(f"{name}-{index:08}", number=index, size=zlib.crc32(image))
                    self.digest.update(image)
                self._entries.append(entry)
                self.labels.append(label)
                bar.advance()
        self.digest.update(np.array(self.labels, np.int32).data)

    def labelled(self, classes: list[str]) -> list[Entry]:
        for index, (entry, label) in enumerate(zip(self._entries, self.labels, strict=True)):
            require(
                label < len(classes),
                f"{self._where(index)} has the label {label}, but .classes has only "
                f"{len(classes):,} names.\nCount the labels from 0, and name every class.",
            )
            entry.class_id = classes[label]
        return self._entries

    def read(self, entry: Entry) -> bytes:
        content, _ = self._item(entry.number)
        if not isinstance(content, bytes) or zlib.crc32(content) != entry.size:
            raise UserError(
                f"{self._where(entry.number)} gives another image each time, but is packed only "
                "once.\nRemove the random transforms from the data set, and pass them to fit as "
                "augment. Training crops and mirrors the images by itself."
            )
        return content

    def _item(self, index: int) -> tuple[bytes | Path, int]:
        where = self._where(index)
        try:
            image, label = _pair(self._items[index], where)
            return _image(image, where, self._exif_rotation), _label(label, where)
        except OSError as error:
            raise UserError(f"{where} cannot be read: {error}.\nReplace or remove it.") from error

    def _where(self, index: int) -> str:
        return f"Item {index} of the {self._name} set"


def _pair(item: Any, where: str) -> Any:
    if isinstance(item, Mapping):  # as Hugging Face's rows are
        keys = [next((k for k in each if k in item), None) for each in (_IMAGE_KEYS, _LABEL_KEYS)]
        require(
            all(keys),
            f"{where} has the keys {', '.join(map(str, item))}.\nCall them image and label.",
        )
        return [item[key] for key in keys]
    require(
        isinstance(item, tuple | list) and len(item) == 2,
        f"{where} is {_describe(item)}.\nMake each item a pair of an image and its label.",
    )
    return item


def _image(image: object, where: str, exif_rotation: bool) -> bytes | Path:
    """The pixels as a PPM file, which is lossless and quick to read."""
    if isinstance(image, Path):
        return image
    pixels: Any = image
    if isinstance(image, torch.Tensor) and image.dtype == torch.uint8 and image.ndim in (2, 3):
        pixels = (image.permute(1, 2, 0) if image.ndim == 3 else image).numpy(force=True)
    if isinstance(pixels, np.ndarray) and pixels.dtype == np.uint8 and pixels.size:
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        is_image = pixels.ndim == 2 or pixels.shape[2:] in ((2,), (3,), (4,))
        pixels = Image.fromarray(pixels) if is_image else pixels
    if not isinstance(pixels, Image.Image):
        raise UserError(
            f"{where} has {_describe(image)} for its image.\nGive a PIL image, a uint8 H×W×C array "
            "or a uint8 C×H×W tensor, without ToTensor or Normalize."
        )
    try:
        rgb = load_rgb(pixels, exif_rotation)
    except ValueError as error:
        raise OSError(error) from error
    return b"P6 %d %d 255\n" % rgb.size + rgb.tobytes()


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


def _unwrapped(items: Any) -> Any:
    while isinstance(items, Subset) and not hasattr(items, "classes"):
        items = items.dataset
    return items


def _is_a_test_split(items: Any) -> bool:
    """By the attributes of torchvision's and Hugging Face's sets, or by an ImageFolder's root."""
    said = (str(getattr(items, each, "")) for each in ("split", "_split", "root"))
    is_named_so = any(plain_split(Path(each).name) == "test" for each in said)
    is_published = published_set(type(items).__name__)
    return is_named_so or bool(is_published and getattr(items, "train", None) is False)


def _class_names(items: Any) -> list[str]:
    """In label order, or none if they cannot be known. Classes of one name get their labels."""
    if isinstance(items := _unwrapped(items), ConcatDataset) and not hasattr(items, "classes"):
        stated = {tuple(_class_names(each)) for each in items.datasets}
        require(
            len(stated - {()}) < 2,
            "The concatenated data sets have different classes, so one label stands for several."
            "\nGive them all the same class_to_idx.",
        )
        return list(stated.pop()) if len(stated) == 1 else []
    if getattr(items, "target_transform", None):  # it may change what the numbers stand for
        return []
    by_label = _names_by_label(items)
    names = [by_label.get(n, f"{n:03}") for n in range(max(by_label, default=-1) + 1)]
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def _names_by_label(items: Any) -> dict[int, str]:
    features = getattr(items, "features", None)
    if isinstance(features, Mapping):  # Hugging Face's
        label = next((features[key] for key in _LABEL_KEYS if key in features), None)
        return dict(enumerate(getattr(label, "names", ())))
    stated = getattr(items, "class_to_idx", None) or getattr(items, "classes", None)
    if isinstance(stated, Mapping):
        found: dict[int, str] = {}
        is_by_name = all(isinstance(each, int | np.integer) for each in stated.values())
        for label, name in ((v, k) if is_by_name else (k, v) for k, v in stated.items()):
            if not str(label).isdecimal() or int(label) >= MOST_CLASSES:
                return {}
            found[int(label)] = "/".join(filter(None, [found.get(int(label)), str(name)]))
        return found
    if not isinstance(stated, Iterable) or isinstance(stated, str | set | frozenset):
        return {}
    names = [str(name) for name in stated]
    is_per_item = len(names) == len(items) and len(names) >= 2 * len(set(names))
    return {} if is_per_item else dict(enumerate(names))
