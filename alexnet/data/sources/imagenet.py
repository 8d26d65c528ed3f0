"""ILSVRC-2012, whose labels follow from its file names."""

import functools
import re
from collections import Counter
from importlib import resources

from alexnet.data.classes import display_some, imagenet_classes, wordnet_id_in
from alexnet.data.sources.source import Entry
from alexnet.errors import require

IMAGENET_COUNTS = {"train": 1_281_167, "val": 50_000}

_VALIDATION_NAME = re.compile(r"ilsvrc2012_val_(\d{8})(?!\d)", re.I)


def official_number(name: str) -> int | None:
    """The number, from 1, in the name of an official validation image."""
    found = _VALIDATION_NAME.search(name)
    return int(found[1]) if found and 0 < int(found[1]) <= len(validation_classes()) else None


@functools.cache
def validation_classes() -> list[str]:
    """The WordNet id of each official validation image, in the order of their numbers."""
    ids = list(imagenet_classes())
    return [ids[int(label)] for label in _words_in("imagenet_labels.txt")]


def imagenet100_classes() -> list[str]:
    return _words_in("imagenet100.txt")


def _words_in(name: str) -> list[str]:
    rows = resources.files(__package__).joinpath(name).read_text("utf-8").splitlines()
    return [word for row in rows if row[0] != "#" for word in row.split()]


def class_in_name(name: str) -> str | None:
    """A training image's name holds its WordNet id, and a validation image's holds its number."""
    number = official_number(name)
    return validation_classes()[number - 1] if number else wordnet_id_in(name)


def is_of_imagenet(split: str, images: list[Entry]) -> bool:
    """Whether all have the file names of its `train` split, or of its `val` split."""
    if split == "val":
        return all(official_number(each.name) for each in images)
    return all(wordnet_id_in(each.name) and not official_number(each.name) for each in images)


def require_whole_imagenet(splits: dict[str, Counter[str]]) -> None:
    """`splits` has the number of images in each class, for `val` and perhaps for `train`."""
    faults = []
    for split, counts in splits.items():
        name, expected = {"train": "training", "val": "validation"}[split], IMAGENET_COUNTS[split]
        if counts.total() != expected:
            faults.append(f"{counts.total():,} {name} images instead of {expected:,}")
        if counts and (missing := imagenet_classes().keys() - counts.keys()):
            faults.append(f"no {name} images of {display_some(missing)}")
        if foreign := counts.keys() - imagenet_classes().keys():
            faults.append(f"{name} classes that are not ImageNet's: {display_some(foreign)}")
    require(
        not faults,
        "\n  ".join(["data.root is not the whole of ILSVRC-2012. It has:", *faults])
        + "\nComplete the copy, or use what is there with data=folder.",
    )
