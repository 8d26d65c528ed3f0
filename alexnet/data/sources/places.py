"""Where under a root the splits and the tables lie, as the `data` keys name them or as found."""

import functools
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from alexnet.data.config import LABEL_RULES, whole_path
from alexnet.data.sources.containers.listing import Listing, is_packed
from alexnet.data.sources.containers.tree import Document, Folder
from alexnet.data.sources.names import is_usual_split_name, split_in
from alexnet.data.sources.split_folders import (
    Candidates,
    check_none_is_lost,
    choose,
    find_splits,
    holders,
)
from alexnet.data.sources.tables import devkit, kaggle
from alexnet.data.sources.tables.class_maps import ClassMap, Line, read_class_map
from alexnet.data.sources.tables.columns import ABSENT
from alexnet.data.sources.tables.finding import Finder
from alexnet.data.sources.tables.table import read_table
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import UserError, require

# To train; to validate as a run on this root would; or to score a net that never saw this root.
Purpose = Literal["training", "validation", "whole"]


@dataclass
class Request:
    root: Path
    purpose: Purpose = "training"
    imagenet: bool = False
    train: str | list[Path] | None = None
    val: str | list[Path] | None = None
    labels: str | None = None
    counts_classes: bool = False  # a subset is drawn from the training classes
    classes: list[str] | None = None  # in the order of labels that are numbers


class Places:
    def __init__(self, listing: Listing, request: Request) -> None:
        self.listing, self.request = listing, request
        require(
            request.root.is_dir() or is_packed(request.root.name),
            f"data.root is the file {request.root}, which is no tar, zip, Parquet or Arrow file.\n"
            "Name one of those, or the folder that holds the data set.",
        )
        self.root = listing.at(request.root)
        self.named: Candidates = {}  # the folders that data.train and data.val name
        self.lists: dict[str, list[Document]] = {}  # the lists of images that they name
        self.labels: list[Document] = []  # the files that data.labels names
        for role, path in (("train", request.train), ("val", request.val)):
            if path:
                self._take(role, path)
        if request.labels and request.labels not in LABEL_RULES:
            for each in self._look_up("data.labels", request.labels):
                self.labels += listing.documents_in(each) if isinstance(each, Folder) else [each]
        self.documents = functools.cache(self._find_documents)
        self.tops = functools.cache(self._choose)
        self.vocabulary = Vocabulary(self._read_class_maps)
        self.found = self._find_candidates()
        self._place_the_lists()
        has_both = self.found.get("train") and self.found.get("val")
        self.names_one_split = bool(self.named) and not has_both

    def others(self, tops: list[Folder]) -> set[Folder]:
        """The folders of all other splits, rivals too."""
        above, others = {each for top in tops for each in top.lineage()}, set()
        for each in set(itertools.chain(*self.found.values())) - set(tops):
            others.update(holders(each) if each in above else [each])  # all beside this split
        return others - above

    def title(self, path: str) -> str:
        return path.removeprefix(self.root.path + os.sep).removeprefix(self.root.path + "/")

    def titles(self, things: Iterable[Folder | Document]) -> str:
        titles = [self.title(each.path) for each in dict.fromkeys(things)]
        return (
            " and ".join(titles) if len(titles) < 3 else f"{titles[0]} and {len(titles) - 1:,} more"
        )

    def _take(self, role: str, path: str | list[Path]) -> None:
        if isinstance(path, list):
            self.named[role] = list(map(self.listing.at, path))
            return
        found = self._look_up(f"data.{role}", path)
        inside = [each for each in found if isinstance(each, Folder)]
        lists = [each for each in found if isinstance(each, Document)]
        lists += [e for each in inside if each.kind == "columnar" for e in each.contents.documents]
        if folders := [each for each in inside if each.has_images]:
            self.named[role] = folders
        else:
            require(
                lists,
                f"data.{role}={path} holds no images.\n"
                "Name a folder, an archive, Parquet files, or a file that lists the images.",
            )
            self.lists[role] = lists

    def _look_up(self, key: str, text: str) -> list[Folder | Document]:
        """From the root, or else from the current folder."""
        listing, path = self.listing, whole_path(text) if text.startswith("~") else Path(text)
        if not path.is_absolute() and (found := listing.find(self.root, path.parts)):
            return found
        for start in (self.request.root, Path.cwd()):
            whole = Path(os.path.normpath(start / path))
            for link in filter(Path.is_symlink, (whole, *whole.parents)):
                listing.fingerprint.watch(link)
            if whole.is_file() and not is_packed(whole.name):
                return [listing.document_at(whole)]
            there = next(each for each in (whole, *whole.parents) if each.exists())
            if there != start or whole == start or "*" in text:
                rest = whole.relative_to(there).parts
                if (there.is_dir() or is_packed(there.name)) and (
                    found := listing.find(listing.at(there.resolve()), rest)
                ):
                    return found
        words = f", and is neither {' nor '.join(LABEL_RULES)}" * (key == "data.labels")
        raise UserError(
            f"{key}={text} is neither in {self.request.root} nor in the current folder{words}. "
            "Check the path."
        )

    def _find_candidates(self) -> Candidates:
        root, any_name = self.root, self.request.labels == "folders"
        is_settled = len(self.named) == 2 or isinstance(self.request.train, list)
        found = {} if is_settled else dict(find_splits(root, any_name=any_name))
        if not is_settled:
            check_none_is_lost(root, found | self.named)
        if not found and is_usual_split_name(root.name) and not self.named:
            found = {split_in(root.name) or "": [root]}
        parent = found["test"][0].parent if found.keys() == {"test"} else None
        if parent and not set(holders(parent)) <= set(found["test"]):
            found["train"] = [parent]  # class folders, and test/ among them
        taken = set(itertools.chain(*self.named.values()))
        return {  # with data.labels=folders, those inside a named split are its classes
            split: [e for e in group if taken.isdisjoint(e.lineage() if any_name else [e])]
            for split, group in (found or {"train": [root]}).items()
        } | self.named

    def _place_the_lists(self) -> None:
        """A list's split is the folders of its images. Two lists may divide the same folders."""
        if not self.lists:
            return
        homes = {role: self._homes_of(role) for role in self.lists}
        train = homes.get("train") or self.tops("train")
        val = homes.get("val") or self.tops("val")
        if not set(train).isdisjoint(val):
            if len(homes) == 1 and not ("val" in homes and set(val) <= set(train)):
                raise UserError(
                    f"{self.titles(*self.lists.values())} lists images of the other split too.\n"
                    "Name a list for each split, with data.train=FILE and data.val=FILE."
                )
            train, val = list(dict.fromkeys(train + val)), []
        rest = set(itertools.chain(*self.found.values())) - {*train, *val}
        test = [each for each in self.found.get("test", []) if each in rest]
        self.found = {"train": train, "val": val, "test": test, "unused": list(rest - {*test})}
        self.tops = functools.cache(self.found.__getitem__)

    def _homes_of(self, role: str) -> list[Folder]:
        everywhere = [self.root, *itertools.chain(*self.named.values())]
        tops, homes = {self.root, *itertools.chain(*self.found.values())}, set()
        for document in self.lists[role]:
            # Several splits may have a 1.jpg. Then the list means the split that it is named for.
            own = [
                each for split in document.splits or {role} for each in self.found.get(split, [])
            ]
            own = own or self.named.get("train", [])
            tables = (
                read_table(document, Finder(self.listing, {e for t in where for e in t.walk()}))
                for where in (everywhere, own)
            )
            if not (table := next(tables)):
                raise UserError(
                    f"data.{role}: {document.path} names no image in {self.root.path}.\nGive a "
                    "UTF-8 file with an image's name on each line, and point data.root at the "
                    "folder that holds the images."
                )
            table = (table.fault and next(tables)) or table
            require(not table.fault, str(table.fault))
            images = np.frombuffer(table.images, np.int32)
            for number in np.unique(self.listing.folder_numbers(images[images != ABSENT])):
                homes.add(next(e for e in self.listing.folders[number].lineage() if e in tops))
        return sorted(homes, key=lambda each: each.number)

    def _choose(self, split: str) -> list[Folder]:
        if split in self.named:
            return self.named[split]
        candidates = self.found.get(split, [])
        while (chosen := choose(split, candidates, self.listing.warn)) and not any(
            each.has_images for each in chosen
        ):
            candidates = [each for each in candidates if each not in chosen]
        if split == "val" and not chosen and self.request.labels != "folders":
            training = set(self.found.get("train", []))
            for parent in {each.parent for each in training if each.parent}:
                for each in set(parent.children) - training:
                    require(
                        not is_usual_split_name(each.name) or split_in(each.name) != "val",
                        f"The validation split {each.path} holds no images.\n"
                        "Fill it, or remove it to hold out a share of the training images.",
                    )
        return chosen

    def _find_documents(self) -> list[Document]:
        """Outside all splits."""
        splits = set(itertools.chain(*self.found.values()))
        splits -= {above for each in splits for above in each.lineage()[1:]}
        found = list(self.listing.documents_in(self.root, splits))
        # A root that is one split has its labels above it, where only a file's name can show them.
        path = self.request.root
        levels = kaggle.levels_below_the_labels(path) or int(is_usual_split_name(self.root.name))
        if levels and os.access(above := path.parents[levels - 1], os.R_OK):
            folder = self.listing.above(above)
            others = {each for each in folder.children if not _may_hold_labels(each.name)}
            outside = self.listing.documents_in(folder, others)
            found += [each for each in outside if each.splits or _may_hold_labels(each.name)]
        return found

    def _read_class_maps(self) -> list[ClassMap]:
        if stated := self.request.classes:
            return [ClassMap("the stated classes", [Line(None, None, each) for each in stated])]
        if named := self.named_class_maps():
            return named
        tops = (top for group in self.found.values() for top in group if not top.fill)
        inside = [each for top in tops for each in top.contents.documents]
        documents = map(self.listing.watch, dict.fromkeys(self.documents() + inside))
        return list(filter(None, (devkit.read_meta(e) or read_class_map(e) for e in documents)))

    def named_class_maps(self) -> list[ClassMap]:
        found = (devkit.read_meta(e) or read_class_map(e, is_named=True) for e in self.labels)
        return list(filter(None, found))


def _may_hold_labels(name: str) -> bool:
    return any(word in name.lower() for word in ("devkit", "meta", "label", "synset", "class"))
