"""Where under a root the splits and the tables lie, as found or as the `data` keys name them."""

import functools
import itertools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from alexnet.data.sources.evidence import (
    Surroundings,
    documents_in,
    splits_of,
)
from alexnet.data.sources.labelling import Context
from alexnet.data.sources.legends import Legend, Line, read_legend
from alexnet.data.sources.listing import Listing, is_packed
from alexnet.data.sources.names import is_usual_split_name, split_in
from alexnet.data.sources.splits import (
    SETTLED_BY,
    Candidates,
    check_none_is_lost,
    choose,
    find_splits,
    holders,
)
from alexnet.data.sources.tree import Document, Folder
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import UserError, require

# To train; to validate as a run on this root would; or to score a net that never saw this root.
Purpose = Literal["training", "validation", "whole"]

_KAGGLE_FOLDERS = ("cls-loc", "data", "ilsvrc")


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
        self._named = {
            split: self._named_folders(SETTLED_BY[split], path)
            for split, path in (("train", request.train), ("val", request.val))
            if path
        }
        folders_only = request.labels == "folders"
        named = [] if folders_only or not request.labels else self._named_documents(request.labels)
        self._documents = functools.cache(self._find_documents)
        self._legends = functools.cache(self._read_legends)
        self.tops = functools.cache(self._choose)
        self.vocabulary = Vocabulary(self._legends)
        self.found = self._find_candidates()
        context = Context(self.vocabulary, list, request.imagenet)
        is_one = bool(self._named) and not (self.found.get("train") and self.found.get("val"))
        self.around = Surroundings(
            listing, context, self._documents, named, folders_only, is_one, self.title
        )

    def _find_candidates(self) -> Candidates:
        root = self.root
        is_settled = len(self._named) == 2 or isinstance(self.request.train, list)
        found = {} if is_settled else dict(find_splits(root))
        if not is_settled:
            check_none_is_lost(root, found | self._named)
        if not found and is_usual_split_name(root.name) and not self._named:
            found = {split_in(root.name) or "": [root]}
        parent = found["test"][0].parent if found.keys() == {"test"} else None
        if parent and any(each not in found["test"] for each in holders(parent)):
            found["train"] = [parent]  # class folders, and test/ among them
        taken = set(itertools.chain(*self._named.values()))
        found = found or {"train": [root]}
        found = {s: [each for each in group if each not in taken] for s, group in found.items()}
        return found | self._named

    def _choose(self, split: str) -> list[Folder]:
        if split in self._named:
            return self._named[split]
        candidates = self.found.get(split, [])
        while (chosen := choose(split, candidates)) and not any(e.has_images for e in chosen):
            candidates = [each for each in candidates if each not in chosen]
        if split == "val" and not chosen:
            for each in self._beside_training():
                require(
                    not is_usual_split_name(each.name) or split_in(each.name) != "val",
                    f"The validation split {each.path} holds no images.\n"
                    "Fill it, or remove it to hold out a share of the training images.",
                )
        return chosen

    def _beside_training(self) -> list[Folder]:
        parents = {each.parent for each in self.found.get("train", []) if each.parent}
        return [
            each
            for parent in parents
            for each in parent.children
            if each not in self.found["train"]
        ]

    def others(self, tops: list[Folder]) -> list[Folder]:
        """The folders of all other splits, rivals too."""
        above = {each for top in tops for each in top.lineage()}
        others = []
        for each in itertools.chain(*self.found.values()):
            if each not in tops:  # where it holds this split, all that lies beside it
                others += holders(each) if each in above else [each]
        return [each for each in others if each not in above]

    def _named_folders(self, key: str, path: str | list[Path]) -> list[Folder]:
        if isinstance(path, list):
            return list(map(self.listing.at, path))
        found = [each for each in self._lookup(key, path) if isinstance(each, Folder)]
        found = [each for each in found if each.has_images]
        require(found, f"{key}={path} holds no images. Name a folder, an archive or Parquet files.")
        return found

    def _named_documents(self, path: str) -> list[Document]:
        found = self._lookup("data.labels", path)
        inside = (documents_in(e, ()) if isinstance(e, Folder) else [e] for e in found)
        return [document for documents in inside for document in documents]

    def _lookup(self, key: str, text: str) -> list[Folder | Document]:
        """From the root, or else from the current folder."""
        listing, path = self.listing, Path(text).expanduser()
        if not path.is_absolute() and (found := listing.find(self.root, path.parts)):
            return found
        for start in (self.request.root, Path.cwd()):
            whole = Path(os.path.normpath(start / path))
            if whole.is_file() and not is_packed(whole.name):
                return [listing.document_at(whole)]
            there = next(each for each in (whole, *whole.parents) if each.exists())
            if there != start or whole == start:
                rest = whole.relative_to(there).parts
                if (there.is_dir() or is_packed(there.name)) and (
                    found := listing.find(listing.at(there.resolve()), rest)
                ):
                    return found
        raise UserError(
            f"{key}={text} is neither in {self.request.root} nor in the current folder. "
            "Check the path."
        )

    def _find_documents(self) -> list[Document]:
        splits = set(itertools.chain(*self.found.values()))
        splits -= {above for each in splits for above in each.lineage()[1:]}
        found = list(documents_in(self.root, splits))
        # A root that is one split, or Kaggle's inner folder, has its labels above it.
        path = self.request.root
        levels = int(is_usual_split_name(self.root.name))
        if path.name.lower() in _KAGGLE_FOLDERS:
            names = _KAGGLE_FOLDERS[_KAGGLE_FOLDERS.index(path.name.lower()) :]
            if tuple(each.name.lower() for each in (path, *path.parents))[: len(names)] == names:
                levels = len(names)
        if levels and os.access(above := path.parents[levels - 1], os.R_OK):
            folder = self.listing.above(above)
            others = [each for each in folder.children if not _may_hold_labels(each.name)]
            found += [each for each in documents_in(folder, others) if self._fits_the_root(each)]
        return found

    def _fits_the_root(self, document: Document) -> bool:
        """Files outside the root may be anything, so their names must speak for them."""
        return bool(splits_of(document)) or _may_hold_labels(document.name)

    def _read_legends(self) -> list[Legend]:
        if stated := self.request.classes:
            return [Legend("the stated classes", [Line(None, None, each) for each in stated])]
        named = [read_legend(each, is_named=True) for each in self.around.named]
        inside = [
            e
            for group in self.found.values()
            for top in group
            if not top.fill
            for e in top.contents.documents
        ]
        documents = [] if any(named) else dict.fromkeys(self._documents() + inside)
        for document in documents:
            self.listing.watch(document)
        return list(filter(None, named + list(map(read_legend, documents))))

    def listed_elsewhere(self) -> list[Folder]:
        """Caffe's lists may give whole paths, to images outside the root."""
        folders: set[str] = set()
        for document in self.root.contents.documents:
            wanted = ("train.txt",) if self.found.get("val") else ("train.txt", "val.txt")
            if document.name.lower() in wanted:
                paths = (line.strip(" \"'") for line in document.lines())
                folders |= {e.rpartition("/")[0] for e in paths if e.startswith(("/", "../"))}
        root = self.request.root
        found = {Path(os.path.normpath(root / each)) for each in folders}
        found = {e for e in found if e.is_dir() and not e.resolve().is_relative_to(root)}
        return [self.listing.at(each) for each in sorted(found) if not found & set(each.parents)]

    def title(self, path: str) -> str:
        return path.removeprefix(self.root.path + os.sep).removeprefix(self.root.path + "/")

    def titles(self, things: Iterable[Folder | Document]) -> str:
        titles = [self.title(each.path) for each in dict.fromkeys(things)]
        return (
            " and ".join(titles) if len(titles) < 3 else f"{titles[0]} and {len(titles) - 1:,} more"
        )


def _may_hold_labels(name: str) -> bool:
    return any(word in name.lower() for word in ("devkit", "meta", "label", "synset", "class"))
