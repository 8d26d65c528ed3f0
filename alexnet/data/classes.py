"""Class ids and the names that people see. Classes are keyed by id: two are called "crane"."""

import functools
import re
from collections.abc import Iterable
from importlib import resources

WORDNET_ID = re.compile(r"n\d{8}")
MOST_CLASSES = 100_000


@functools.cache
def imagenet_classes() -> dict[str, str]:
    """ILSVRC-2012's 1,000 WordNet ids in label order, each with a short name."""
    table = resources.files("alexnet.data").joinpath("imagenet_classes.txt").read_text("utf-8")
    return dict(line.split(" ", 1) for line in table.splitlines() if not line.startswith("#"))


def class_name(class_id: str) -> str:
    return imagenet_classes().get(class_id, class_id)


def display_name(class_id: str) -> str:
    name = class_name(class_id)
    return class_id if name == class_id else f"{name} ({class_id})"


def display_some(ids: Iterable[str], limit: int = 5) -> str:
    """The first few of these classes, for a message."""
    ordered = sorted(ids)
    more = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return ", ".join(map(display_name, ordered[:limit])) + more


def are_wordnet_ids(ids: Iterable[str]) -> bool:
    return {bool(WORDNET_ID.fullmatch(each)) for each in ids} == {True}
