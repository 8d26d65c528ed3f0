"""Files with a label on each line and no names, as the devkit's ground truth is."""

import itertools
from collections import Counter
from collections.abc import Callable

from alexnet.data.sources.answers import OFFICIAL_IMAGES, known_class, official_name
from alexnet.data.sources.columns import (
    ABSENT,
    Column,
    class_word,
    is_number_or_id,
)
from alexnet.data.sources.finding import Finder
from alexnet.data.sources.rows import parsed_json
from alexnet.data.sources.tables import Table
from alexnet.data.sources.tree import Document
from alexnet.errors import UserError, require


def read_in_order(document: Document, images: list[int] | None, finder: Finder) -> Table | None:
    """For `images`, or else for the official ones."""
    content = parsed_json(document)
    numbered = enumerate(map(str, content) if isinstance(content, list) else document.lines(), 1)
    lines = ((n, line.strip(" \t\n,;\"'")) for n, line in numbered)
    rows = ((number, class_word(line)) for number, line in lines if line)
    is_label: Callable[[str], object] = bool if images else is_number_or_id
    head = list(itertools.islice(rows, 10))
    head = list(itertools.dropwhile(lambda row: not is_label(row[1]), head))  # a title
    if not head or not all(is_label(value) for _, value in head[:2]):
        return None
    found = head + list(rows)
    counts = Counter(value for _, value in found)
    if len(counts) == len(found):  # a list of classes, or of images
        return None
    wanted = len(images) if images else OFFICIAL_IMAGES
    for number, value in found:
        if not is_label(value):
            raise UserError(
                f"{document.path}, line {number}: expected a label, but found {value[:80]!r}.\n"
                "Mend that line."
            )
    require(
        len(found) == wanted,
        f"{document.path} has a label on each of {len(found):,} lines, but the images that it "
        f"counts are {wanted:,}. One line too few or too many shifts every label after it.\n"
        "Fetch the file again, remove it, or name the right one with data.labels=FILE.",
    )
    table = Table(document, columns=[Column("label")], is_upper_case=False)
    for row, (line, value) in enumerate(found):
        name = "" if images else official_name(row + 1)
        image = images[row] if images else finder.official().get(row + 1, ABSENT)
        if known := known_class(name):
            table.known.append((len(table.images), known, name))
        if known or image != ABSENT:
            table.images.append(image)
            table.lines.append(line)
            table.columns[0].add(value)
    return table
