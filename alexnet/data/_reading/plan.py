"""Step 2: each image's split and class, decided from the listing alone."""

import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from alexnet.data._reading.claims import FOLDERS, positions_of
from alexnet.data._reading.labelling import Context, Labels
from alexnet.data._reading.legends import Legend, Line, read_legend
from alexnet.data._reading.listing import Indices, Listing, is_packed
from alexnet.data._reading.meanings import imagenet_ids
from alexnet.data._reading.names import is_usual_split_name, split_in, splits_in
from alexnet.data._reading.split import (
    Split,
    Surroundings,
    documents_in,
    is_caffe_list,
    splits_of,
)
from alexnet.data._reading.splits import (
    SETTLED_BY,
    Candidates,
    check_none_is_lost,
    choose,
    find_splits,
    holders,
)
from alexnet.data._reading.tables import ABSENT
from alexnet.data._reading.tree import Document, Folder
from alexnet.data._reading.vocabulary import Vocabulary
from alexnet.data.source import Entry, Source
from alexnet.errors import UserError, require

logger = logging.getLogger(__name__)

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


@dataclass
class Plan:
    source: Source
    lines: dict[str, str] = field(default_factory=dict)  # where each split and its labels are from
    unused: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # from other names to WordNet ids


@dataclass
class _Part:
    """The images of a split's folders that serve one role."""

    split: Split
    labels: Labels
    positions: Indices
    listed_in: list[Document] = field(default_factory=list)


def make_plan(listing: Listing, request: Request) -> Plan:
    return _Planner(listing, request).plan()


class _Planner:
    def __init__(self, listing: Listing, request: Request) -> None:
        self._listing, self._request = listing, request
        require(
            request.root.is_dir() or is_packed(request.root.name),
            f"data.root is the file {request.root}, which is no tar, zip, Parquet or Arrow file.\n"
            "Name one of those, or the folder that holds the data set.",
        )
        self._root = listing.at(request.root)
        self._named = {
            split: self._named_folders(SETTLED_BY[split], path)
            for split, path in (("train", request.train), ("val", request.val))
            if path
        }
        folders_only = request.labels == "folders"
        named = [] if folders_only or not request.labels else self._named_documents(request.labels)
        self._documents = functools.cache(self._find_documents)
        self._legends = functools.cache(self._read_legends)
        self._tops = functools.cache(self._choose)
        self._training = functools.cache(self._read_training)
        self._vocabulary = Vocabulary(self._legends)
        self._found = self._find_candidates()
        context = Context(self._vocabulary, list, request.imagenet)
        is_one = bool(self._named) and not (self._found.get("train") and self._found.get("val"))
        self._around = Surroundings(
            listing, context, self._documents, named, folders_only, is_one, self._title
        )

    def plan(self) -> Plan:
        request, is_whole = self._request, self._request.purpose == "whole"
        name = "test" if is_whole and not self._tops("val") else "val"
        skips_training = is_whole or (request.purpose == "validation" and request.imagenet)
        parts: dict[str, _Part] = {}
        if not (self._tops(name) and skips_training) or request.counts_classes:
            parts |= self._training()
        if self._tops(name):
            parts["val"] = self._read_validation(name)
        elif is_whole and parts:
            parts = {"val": parts.get("val") or parts.get("test") or parts["train"]}
        parts.pop("test", None)
        self._require_named_labels_used(list(parts.values()))
        require(parts, self._explain_nothing())

        forms = dict.fromkeys(self._form(part) for part in parts.values())
        train, val = (self._entries(parts[s]) if s in parts else None for s in ("train", "val"))
        known = [each for part in parts.values() for each in part.split.known(part.labels)]
        return Plan(
            Source(", and ".join(forms), train, val, self._listing.fetch),
            {role: self._describe(part) for role, part in parts.items()},
            list(self._unused(list(parts.values()))),
            imagenet_ids(
                self._vocabulary, known, [e.path for p in parts.values() for e in p.split.tops]
            ),
        )

    # Where the splits are

    def _find_candidates(self) -> Candidates:
        root = self._root
        is_settled = len(self._named) == 2 or isinstance(self._request.train, list)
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
        candidates = self._found.get(split, [])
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
        parents = {each.parent for each in self._found.get("train", []) if each.parent}
        return [
            each
            for parent in parents
            for each in parent.children
            if each not in self._found["train"]
        ]

    def _others(self, tops: list[Folder]) -> list[Folder]:
        """The folders of all other splits, rivals too."""
        above = {each for top in tops for each in top.lineage()}
        others = []
        for each in itertools.chain(*self._found.values()):
            if each not in tops:  # where it holds this split, all that lies beside it
                others += holders(each) if each in above else [each]
        return [each for each in others if each not in above]

    def _named_folders(self, key: str, path: str | list[Path]) -> list[Folder]:
        if isinstance(path, list):
            return list(map(self._listing.at, path))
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
        listing, path = self._listing, Path(text).expanduser()
        if not path.is_absolute() and (found := listing.find(self._root, path.parts)):
            return found
        for start in (self._request.root, Path.cwd()):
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
            f"{key}={text} is neither in {self._request.root} nor in the current folder. "
            "Check the path."
        )

    # Where the labels are

    def _find_documents(self) -> list[Document]:
        splits = set(itertools.chain(*self._found.values()))
        splits -= {above for each in splits for above in each.lineage()[1:]}
        found = list(documents_in(self._root, splits))
        # A root that is one split, or Kaggle's inner folder, has its labels above it.
        path = self._request.root
        levels = int(is_usual_split_name(self._root.name))
        if path.name.lower() in _KAGGLE_FOLDERS:
            names = _KAGGLE_FOLDERS[_KAGGLE_FOLDERS.index(path.name.lower()) :]
            if tuple(each.name.lower() for each in (path, *path.parents))[: len(names)] == names:
                levels = len(names)
        if levels and os.access(above := path.parents[levels - 1], os.R_OK):
            folder = self._listing.above(above)
            others = [each for each in folder.children if not _may_hold_labels(each.name)]
            found += [each for each in documents_in(folder, others) if self._fits_the_root(each)]
        return found

    def _fits_the_root(self, document: Document) -> bool:
        """Files outside the root may be anything, so their names must speak for them."""
        return bool(splits_of(document)) or _may_hold_labels(document.name)

    def _read_legends(self) -> list[Legend]:
        if stated := self._request.classes:
            return [Legend("the stated classes", [Line(None, None, each) for each in stated])]
        named = [read_legend(each, is_named=True) for each in self._around.named]
        inside = [
            e
            for group in self._found.values()
            for top in group
            if not top.fill
            for e in top.contents.documents
        ]
        documents = [] if any(named) else dict.fromkeys(self._documents() + inside)
        for document in documents:
            self._listing.watch(document)
        return list(filter(None, named + list(map(read_legend, documents))))

    def _require_named_labels_used(self, parts: list[_Part]) -> None:
        named = self._around.named
        tables = {table.document for part in parts for table in part.split.tables}
        is_used = any(each in tables or read_legend(each, is_named=True) for each in named)
        require(
            is_used
            or self._request.labels in (None, "folders")
            or self._request.purpose != "training",
            f"data.labels={self._request.labels} names none of these images, and is no list of "
            "classes.\nA table needs a column of the images' names, and one of their classes.",
        )

    # The splits' images

    def _read_training(self) -> dict[str, _Part]:
        """With the other splits that tables draw from the same folders."""
        tops = self._tops("train") + self._listed_elsewhere()
        if not tops:
            return {}
        drawn = {split for split in ("val", "test") if not self._found.get(split)}
        names = {"train", *drawn} | {
            each for top in tops if top.parent for each in splits_in(top.name)
        }
        split = Split(self._around, tops, names, lambda: self._others(tops), trains=True)
        if self._root.name.lower() == "train" and self._request.purpose == "training":
            beside = f"data.root={self._request.root.parent}"
            logger.warning(f"To validate on a split beside {self._root.path}, use {beside}.")
        labels = split.label()
        if FOLDERS in labels.sources and self._request.purpose != "whole":
            split.structure.check_none_is_lost()

        lists = {role: _listed(split, role) for role in ("train", *sorted(drawn))}
        parts = {
            role: _Part(split, labels, np.unique(positions), documents)
            for role, (positions, documents) in lists.items()
            if len(positions) and role != "train"
        }
        positions, documents = lists["train"]
        is_caffe = any(map(is_caffe_list, split.tables)) and self._is_at_the_top(split, "train.txt")
        if is_caffe:  # an image that it lists twice counts twice
            train = _Part(
                split, labels, np.sort(_listed(split, "train", "train.txt")[0]), documents
            )
        elif documents and parts:
            train = _Part(split, labels, np.unique(positions), documents)
        else:
            rest = np.ones(len(split.images), bool)
            for part in parts.values():
                rest[part.positions] = False
            train = _Part(split, labels, np.flatnonzero(rest).astype(np.int32))
        self._separate(train, parts, is_caffe)

        unlabelled = (labels.classes[train.positions] == ABSENT).all()
        if len(train.positions) and not (unlabelled and parts and not train.listed_in):
            parts["train"] = self._labelled(train, "data.train", may_leave_out=True)
        for role in parts.keys() & {"val", "test"}:
            if role == "val" or (self._request.purpose == "whole" and "val" not in parts):
                parts[role] = self._labelled(parts[role], "data.val", may_leave_out=False)
        return dict(sorted(parts.items()))

    def _separate(self, train: _Part, parts: dict[str, _Part], is_caffe: bool) -> None:
        for role, part in list(parts.items()):
            if len(both := np.intersect1d(train.positions, part.positions)):
                image = train.split.path_of(int(both[0]))
                if role == "test":  # of a test split that is not here, with the same file names
                    del parts[role]
                elif is_caffe:
                    logger.warning(
                        f"{len(both):,} images both train and validate, such as {image}."
                    )
                else:
                    raise UserError(
                        f"{image} is listed for training and for validation, in "
                        f"{self._titles(train.listed_in + part.listed_in)}.\n"
                        "Mend the lists, or choose with data.labels=FILE or data.labels=folders."
                    )

    def _listed_elsewhere(self) -> list[Folder]:
        """Caffe's lists may give whole paths, to images outside the root."""
        folders: set[str] = set()
        for document in self._root.contents.documents:
            wanted = ("train.txt",) if self._found.get("val") else ("train.txt", "val.txt")
            if document.name.lower() in wanted:
                paths = (line.strip(" \"'") for line in document.lines())
                folders |= {e.rpartition("/")[0] for e in paths if e.startswith(("/", "../"))}
        root = self._request.root
        found = {Path(os.path.normpath(root / each)) for each in folders}
        found = {e for e in found if e.is_dir() and not e.resolve().is_relative_to(root)}
        return [self._listing.at(each) for each in sorted(found) if not found & set(each.parents)]

    def _is_at_the_top(self, split: Split, name: str) -> bool:
        """Beside the split's folder, or above it."""
        above = {each for top in split.tops for each in top.lineage()} | {self._root}
        return any(is_caffe_list(e, name) and e.document.folder in above for e in split.tables)

    def _read_validation(self, name: str) -> _Part:
        tops = self._tops(name)

        def training() -> list[str]:
            if not (part := self._training().get("train")):
                return []
            numbers = np.unique(part.labels.classes[part.positions])
            return [self._vocabulary.names[number] for number in numbers]

        around = replace(self._around, context=self._around.context._replace(training=training))
        names = {split for top in tops for split in splits_in(top.name)} or {name}
        split = Split(around, tops, names, lambda: self._others(tops), trains=False)
        part = _Part(split, split.label(), np.arange(len(split.images), dtype=np.int32))
        beside = [each for top in tops if top.parent for each in top.parent.contents.documents]
        has_both = any(each.name.lower() == "train.txt" for each in beside)
        if has_both and self._is_at_the_top(split, "val.txt"):
            positions, part.listed_in = _listed(split, "val", "val.txt")
            part.positions = np.unique(positions)
        is_bare = tops == [self._root] and self._request.purpose == "whole"
        return self._labelled(part, "data.val", may_leave_out=is_bare)

    def _labelled(self, part: _Part, key: str, *, may_leave_out: bool) -> _Part:
        split, labels = part.split, part.labels
        if part.listed_in:
            self._warn_about_lists(part)
        lacking = part.positions[labels.classes[part.positions] == ABSENT]
        if not len(lacking):
            return part
        image = split.path_of(int(lacking[0]))
        # Stray images beside the classes, or in a folder of their own, are no part of the set.
        is_stray = FOLDERS in labels.sources or not split.shares_a_folder(
            lacking, labels.classes != ABSENT
        )
        if may_leave_out and is_stray and len(lacking) < len(part.positions):
            logger.warning(f"Left out {len(lacking):,} images without a class, such as {image}.")
            part.positions = part.positions[labels.classes[part.positions] != ABSENT]
            return part
        if split.doubts:
            raise UserError(split.doubts[0])
        if labels.sources:
            raise UserError(
                f"There is no label for {image}"
                + f", and {len(lacking) - 1:,} more," * (len(lacking) > 1)
                + f" in {' or '.join(labels.sources)}: it is in no class folder, and in no table.\n"
                "Use the whole table, name it with data.labels=FILE, or remove the image."
            )
        raise UserError(
            f"{self._titles(split.tops)} holds images that are in no class folder, such as "
            f"{image}, and there are no labels.\nPut a text table of their names and classes in the "
            "root (for ImageNet: the devkit, LOC_val_solution.csv or val.txt), or name it with "
            f"data.labels=FILE. If these are the wrong images, name others with {key}=PATH."
        )

    def _warn_about_lists(self, part: _Part) -> None:
        split = part.split
        for table in split.tables:
            if table.document in part.listed_in and table.absent:
                logger.warning(
                    f"{table.absent:,} images that {table.document.path} lists are not there, "
                    f"such as {table.first_absent}."
                )

    def _entries(self, part: _Part) -> Iterator[Entry]:
        names, classes = self._vocabulary.names, part.labels.classes[part.positions]
        images = part.split.images[part.positions]
        return self._listing.entries(images, map(names.__getitem__, classes))

    # In words

    def _title(self, path: str) -> str:
        return path.removeprefix(self._root.path + os.sep).removeprefix(self._root.path + "/")

    def _titles(self, things: Iterable[Folder | Document]) -> str:
        titles = [self._title(each.path) for each in dict.fromkeys(things)]
        return (
            " and ".join(titles) if len(titles) < 3 else f"{titles[0]} and {len(titles) - 1:,} more"
        )

    def _form(self, part: _Part) -> str:
        sources = [source.partition(", ")[0] for source in part.labels.sources]
        return " and ".join(each if each == FOLDERS else f"labelled by {each}" for each in sources)

    def _describe(self, part: _Part) -> str:
        text = f"in {self._titles(part.split.tops)}"
        if part.listed_in:
            text += f", as listed in {self._titles(part.listed_in)}"
        text += f", labelled by {' and '.join(part.labels.sources)}"
        if witnesses := part.labels.witnesses:
            text += f"; checked against {witnesses[0]}" + f" and {len(witnesses) - 1:,} more" * (
                len(witnesses) > 1
            )
        return text

    def _unused(self, parts: list[_Part]) -> Iterator[str]:
        splits = list(dict.fromkeys(part.split for part in parts))
        for split in splits:
            is_used = np.zeros(len(split.images), bool)
            for part in parts:
                is_used[part.positions if part.split is split else []] = True
            if count := int((~is_used).sum()):
                first = self._title(split.path_of(int(np.argmin(is_used))))
                yield f"{first}" + f" and {count - 1:,} more images" * (count > 1)
        used = {each for part in parts for each in (*part.split.used, *part.listed_in)}
        read = {each.path for each in used} | {
            legend for part in parts for legend in part.labels.legends
        }
        whole = {each for split in splits for each in split.structure.classes}
        touched = {above for each in used for above in each.folder.lineage()}
        entered = {
            e for split in splits for f in (*split.structure.above, *whole) for e in f.lineage()
        }
        for folder in sorted(entered - whole, key=lambda each: each.number):
            for child in folder.children:
                if child not in entered and child not in touched:
                    yield self._title(child.path) + "/" * (child.kind == "folder")
            others = folder.contents.other_names
            yield from (self._title(p) for n in others if (p := f"{folder.path}/{n}") not in read)

    def _explain_nothing(self) -> str:
        root = self._root
        names = [*root.contents.folders, *root.contents.other_names]
        return (
            f"Found no images in {root.path}, which holds {', '.join(names[:5]) or 'nothing'}"
            f"{', ...' * (len(names) > 5)}.\nPoint data.root at a folder or an archive with the "
            "images, or name the parts with data.train and data.val. docs/data.md has the rules."
        )


def _may_hold_labels(name: str) -> bool:
    return any(word in name.lower() for word in ("devkit", "meta", "label", "synset", "class"))


def _listed(split: Split, role: str, only: str | None = None) -> tuple[Indices, list[Document]]:
    """The images that tables give to a role, by their own names or in a column."""
    found, documents = [np.zeros(0, np.int32)], []
    for table in split.tables:
        if only not in (None, table.document.name.lower()):
            continue
        rows, positions = positions_of(table, split.images)
        column = next((each for each in table.columns if each.splits), None)
        if column and column.splits:
            is_chosen = np.array([*(each == role for each in column.splits), False])
            positions = positions[is_chosen[np.frombuffer(column.codes, np.int32)[rows]]]
        elif splits_of(table.document) != {role}:
            continue
        if table.fault and (role != "train" or only):  # it would decide which images count
            raise UserError(table.fault)
        if len(positions):
            found.append(positions)
            documents.append(table.document)
    return np.concatenate(found), documents
