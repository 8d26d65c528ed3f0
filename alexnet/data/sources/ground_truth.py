"""The known classes of some official validation images, to check any source of labels against.

There are two for each class, one from each end of the set. So they tell what any numbering of the
classes means, and show a file that lost a line anywhere.
"""

import functools
import re
from importlib import resources

OFFICIAL_IMAGES = 50_000

_OFFICIAL_NAME = re.compile(r"ilsvrc2012_val_(\d{8})(?!\d)", re.I)


def official_number(name: str) -> int | None:
    match = _OFFICIAL_NAME.search(name)
    return int(match[1]) if match else None


def official_name(number: int) -> str:
    return f"ILSVRC2012_val_{number:08}.JPEG"


def known_class(name: str) -> str | None:
    return known_classes().get(official_number(name) or 0)


@functools.cache
def known_classes() -> dict[int, str]:
    table = resources.files(__package__).joinpath("ground_truth.txt").read_text("utf-8")
    rows = (line.split() for line in table.splitlines() if not line.startswith("#"))
    return {int(number): class_id for class_id, *numbers in rows for number in numbers}
