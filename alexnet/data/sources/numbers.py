"""What a label that is a number means. That is settled from evidence, and never assumed."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from alexnet.data.classes import display_name
from alexnet.data.sources.names import class_key, is_number
from alexnet.data.sources.tables.class_maps import ClassMap, imagenet_class_map
from alexnet.errors import UserError

Meaning = dict[int, str]

_IMAGENET_CLASSES = 1000


class Reading(NamedTuple):
    title: str
    meaning: Meaning
    # Without other evidence, this number must occur: it tells counting from 0 and from 1 apart.
    telltale: int | None


def readings_of(class_map: ClassMap) -> Iterator[Reading]:
    classes, size = class_map.classes, len(class_map.lines)
    if (numbers := class_map.numbers) is None:
        yield Reading(class_map.title, dict(enumerate(classes)), 0)
        telltale = -1 if size == _IMAGENET_CLASSES else size  # the devkit also counts 1 to 1,000
        yield Reading(f"{class_map.title}, from 1", dict(enumerate(classes, 1)), telltale)
    elif size == _IMAGENET_CLASSES:  # such lists lie about, whichever numbering is in use
        telltale = size if size in numbers else 0
        yield Reading(class_map.title, dict(zip(numbers, classes, strict=True)), telltale)
    else:
        yield Reading(class_map.title, dict(zip(numbers, classes, strict=True)), None)


def likely_readings(
    class_maps: list[ClassMap], training: list[str], *, imagenet: bool
) -> list[list[Reading]]:
    """In ranks, of which the first that fits decides."""
    names = {int(name): name for name in training if is_number(name)}
    orders = list(readings_of(imagenet_class_map())) if imagenet else []
    if training:
        title = "the sorted training classes"
        orders.append(Reading(title, dict(enumerate(sorted(training))), 0))
        orders.append(Reading(f"{title}, from 1", dict(enumerate(sorted(training), 1)), -1))
    if training and len(names) == len(training):
        by_value = dict(enumerate(sorted(training, key=int)))
        orders.append(Reading("the training classes in numeric order", by_value, 0))
    digits = {int(found[0]): name for name in training if (found := re.findall(r"\d+", name))}
    if training and len(digits) == len(training):  # as in class_10, or 001.albatross
        orders.append(Reading("the numbers in the training classes' names", digits, max(digits)))
    keys = set(map(class_key, training))
    class_maps = [e for e in class_maps if e.is_declared or set(map(class_key, e.classes)) == keys]
    return [
        [Reading("the training classes' names", names, None)],
        [reading for class_map in class_maps for reading in readings_of(class_map)],
        orders,
    ]


def settle(
    source: str,
    numbers: set[int],
    evidence: Meaning,
    ranks: list[list[Reading]],
    training: set[str],
    spelled: Callable[[str], str],
) -> Reading | None:
    """`evidence` comes from images whose class is known. `spelled` gives a class its name here."""

    def fits(reading: Reading) -> bool:
        meaning = reading.meaning
        if not numbers <= meaning.keys() or not evidence.items() <= meaning.items():
            return False
        meant = {meaning[number] for number in numbers}
        if training and meant <= training and 2 * len(training) <= len(meaning):
            return True  # that is no coincidence
        # Any subset may count its classes 0, 1, 2, ..., and then starts as the whole does.
        if len(meaning) >= _IMAGENET_CLASSES and _is_a_short_count(numbers, len(meaning)):
            return max(numbers) in evidence and max(numbers) > 0
        if any(evidence):
            return True
        is_related = not training or meant <= training or training <= meant
        return is_related and reading.telltale in (None, *numbers)

    for rank in ranks:
        named = (r._replace(meaning={n: spelled(c) for n, c in r.meaning.items()}) for r in rank)
        if fitting := list(filter(fits, named)):
            _require_one_meaning(source, numbers, fitting)
            return fitting[0]
    return None


def _is_a_short_count(numbers: set[int], size: int) -> bool:
    return 2 * len(numbers) > max(numbers) and max(numbers) < size - 1


def _require_one_meaning(source: str, numbers: set[int], fitting: list[Reading]) -> None:
    first = fitting[0]
    for other in fitting[1:]:
        for number in sorted(numbers):
            if first.meaning[number] != other.meaning[number]:
                raise UserError(
                    f"In {source}, the label {number} could be "
                    f"{display_name(first.meaning[number])}, by {first.title}, or "
                    f"{display_name(other.meaning[number])}, by {other.title}.\n"
                    "Name a file that lists the classes in the labels' order with data.labels=FILE."
                )
