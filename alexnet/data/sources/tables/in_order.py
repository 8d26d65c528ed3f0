"""Files with a label on each line and no names."""

import itertools
import re
from collections.abc import Callable

from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.tables.columns import class_word
from alexnet.data.sources.tables.rows import parsed_json
from alexnet.data.sources.tables.table import Table
from alexnet.errors import require


def read_in_order_of_names(document: Document, names: dict[int, str]) -> Table | None:
    """`names` has each image's file name, by its number in the listing."""

    def natural(image: int) -> list[str | int]:
        return [int(e) if n % 2 else e for n, e in enumerate(re.split(r"(\d+)", names[image]))]

    ordered = sorted(names, key=names.__getitem__)
    if not ordered or ordered != sorted(ordered, key=natural):  # is 10.jpg before 2.jpg, or after?
        return None
    table = Table.of_labels(document)
    for image, row in zip(ordered, label_per_line(document, len(ordered), bool), strict=False):
        table.add_label(image, *row)
    return table if table.images else None


def label_per_line(
    document: Document, count: int, is_label: Callable[[str], object]
) -> list[tuple[int, str]]:
    """`count` labels with their lines' numbers, or none if this is another kind of file."""
    content = parsed_json(document)
    numbered = enumerate(map(str, content) if isinstance(content, list) else document.lines(), 1)
    lines = ((n, line.strip(" \t\n,;\"'")) for n, line in numbered)
    rows = ((number, class_word(line)) for number, line in lines if line)
    head = list(itertools.islice(rows, 10))
    head = list(itertools.dropwhile(lambda row: not is_label(row[1]), head))  # a title
    if not head or not all(is_label(value) for _, value in head[:2]):
        return []
    found = head + list(rows)
    if len({value for _, value in found}) == len(found):  # a list of classes, or of images
        return []
    for number, value in found:
        require(
            is_label(value),
            f"{document.path}, line {number}: expected a label, but found {value[:80]!r}.\n"
            "Mend that line.",
        )
    require(
        len(found) == count,
        f"{document.path} has a label on each of {len(found):,} lines, but the images that it "
        f"counts are {count:,}. One line too few or too many shifts every label after it.\n"
        "Fetch the file again, remove it, or name the right one with data.labels=FILE.",
    )
    return found
