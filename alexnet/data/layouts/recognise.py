"""Which form a root is in."""

from collections.abc import Iterator
from pathlib import Path

from alexnet.data.source import Entry, Source
from alexnet.data.survey import Survey


def recognise(root: Path, survey: Survey) -> Source:
    def entries(split: Path) -> Iterator[Entry]:
        for folder in survey.children(split):
            yield from (Entry.of_file(folder.name, path) for path in survey.images(folder))

    survey.watch(root)
    return Source("class folders", entries(root / "train"), entries(root / "val"))
