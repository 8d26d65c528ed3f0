"""Caffe's lists: a path and a label on each line. The list says what is in the set."""

import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from alexnet.compat.layouts.labels import read_list
from alexnet.compat.layouts.numbering import Numbering
from alexnet.compat.layouts.survey import Survey
from alexnet.data.source import Entry
from alexnet.errors import require

logger = logging.getLogger(__name__)


def listed_entries(
    file: Path, folder: Path | None, numbering: Numbering, survey: Survey
) -> Iterator[Entry]:
    """Paths start from the split's `folder`, from the list's own, from images/, or from /."""
    starts = filter(None, [folder, file.parent, file.parent / "images", Path(file.anchor)])
    finder, found, missing = _Finder(list(starts), survey), 0, 0
    for where, written, number in read_list(file):
        class_id = numbering.class_id(number, written.rpartition("/")[2], where)
        if path := finder.find(written):
            found += 1
            yield Entry.of_file(class_id, path)
        else:
            missing += 1
            if missing == 1:
                example = f"{written!r} ({where})"
    require(found or missing, f"{file} is empty. Fill it or remove it.")
    if missing:
        require(
            found,
            f"None of the listed images is there, such as {example}.\n"
            f"Put them under {folder or file.parent}, or mend the paths.",
        )
        logger.warning(f"{missing:,} listed images are not there, such as {example}.")


def listed_val_entries(
    file: Path, folder: Path | None, numbering: Numbering, survey: Survey
) -> Iterator[Entry]:
    """Each image counts once, and none is left out silently."""
    numbers: dict[str, int] = {}
    for where, written, number in read_list(file):
        require(
            numbers.setdefault(written, number) == number,
            f"{where}: an earlier line gives this image another label. Remove one of them.",
        )
    entries = {entry.path: entry for entry in listed_entries(file, folder, numbering, survey)}
    yield from entries.values()
    if folder and (unlisted := [path for path in survey.images(folder) if path not in entries]):
        logger.warning(f"Left out {len(unlisted):,} images not in {file}, such as {unlisted[0]}.")


class _Finder:
    def __init__(self, starts: list[Path], survey: Survey) -> None:
        self._starts, self._survey = starts, survey
        self._folders = functools.cache(self._folders_named)
        self._by_lower_case = functools.cache(self._children)

    def find(self, written: str) -> str | None:
        parent, _, name = written.rpartition("/")
        for folder in self._folders(parent):
            if os.path.lexists(path := f"{folder}{os.sep}{name}"):
                return path
            if other_case := self._by_lower_case(folder).get(name.casefold()):
                return str(other_case)
        return None

    def _folders_named(self, parent: str) -> list[Path]:
        found = []
        for folder in self._starts[: None if parent.startswith("/") else -1]:
            for part in filter(None, parent.split("/")):
                exact = folder / part
                is_there = exact.exists()
                folder = (
                    exact if is_there else self._by_lower_case(folder).get(part.casefold(), exact)
                )
            if self._survey.watch(folder).is_dir():  # watched even if absent: it may arrive
                found.append(folder)
        return found

    def _children(self, folder: Path) -> dict[str, Path]:
        children = self._survey.children(folder) if folder.is_dir() else []
        return {child.name.casefold(): child for child in children}
