"""The image that a table's cell names: by a path or a bare name, in any letter case."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable

from alexnet.data.sources.containers.listing import Listing
from alexnet.data.sources.containers.tree import Document, Folder
from alexnet.data.sources.names import folded, image_key, other_words, split_in


class Finder:
    """Among some folders' images. `rivals` are the other splits, which the table may also mean."""

    def __init__(
        self,
        listing: Listing,
        folders: Collection[Folder],
        splits: Collection[str] = (),
        rivals: Iterable[Folder] = (),
    ) -> None:
        self._listing, self._splits = listing, splits
        self._own = _Places(folders)
        self._rivals = functools.cache(lambda: _Places(list(rivals)))
        self.size = sum(folder.contents.images for folder in folders)

    def knows(self, cell: str) -> bool:
        return bool(self._listing.called(image_key(_parted(cell)[1]), self._own.all))

    def find(self, cell: str, row: list[str]) -> tuple[list[int], bool]:
        """Our images that fit, and whether another split has one that fits as well."""
        folders, name = _parted(cell)
        key, own, rivals = image_key(name), self._own, self._rivals()
        ours = self._listing.called(key, own.under(folders))
        theirs = self._listing.called(key, rivals.under(folders)) if rivals.all else []
        if ours and theirs and (stated := _splits_among(folders) or _splits_among("/".join(row))):
            ours, theirs = (ours, []) if stated.intersection(self._splits) else ([], theirs)
        if len(ours) > 1:  # a.jpg and a.png, or cat/1.jpg and cat/old/1.jpg
            ours = [each for each in ours if os.fsdecode(each[2]) == name] or ours
            last = folded(folders.rpartition("/")[2])
            ours = [e for e in ours if folded(self._listing.folders[e[1]].name) == last] or ours
        return [each[0] for each in ours], bool(theirs)

    def describe_tie(self, document: Document, line: int, name: str, images: list[int]) -> str:
        first, second = map(self._listing.path_of, images[:2])
        return (
            f"{document.path}, line {line}: {name!r} could be {first} or {second}.\n"
            "Give their folders in the table, or name the right folder with data.train or data.val."
        )


class _Places:
    def __init__(self, folders: Collection[Folder]) -> None:
        self.all = {folder.number for folder in folders if folder.contents.images}
        self._below = defaultdict(set)
        for folder in folders:
            for above in folder.lineage() if folder.number in self.all else ():
                self._below[folded(above.name)].add(folder.number)
        self.under = functools.cache(self._under)

    def _under(self, folders: str) -> set[int]:
        """A path may start on another machine, so only the folders that are here count."""
        names = map(folded, folders.split("/"))
        sets = sorted((self._below[name] for name in names if name in self._below), key=len)
        return sets[0].intersection(*sets[1:]) if sets else self.all


def _parted(cell: str) -> tuple[str, str]:
    folders, _, name = cell.replace("\\", "/").rpartition("/")
    return folders, name


@functools.lru_cache(4096)
def _splits_among(path: str) -> set[str]:
    names = (name for name in path.split("/") if not other_words(name))
    return set(filter(None, map(split_in, names)))
