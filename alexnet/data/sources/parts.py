"""Which of the labelled images train and which validate, by their folders and by lists."""

import functools
import logging
from dataclasses import dataclass, field, replace

import numpy as np

from alexnet.data.sources.claims import FOLDERS, positions_of
from alexnet.data.sources.columns import ABSENT
from alexnet.data.sources.evidence import (
    Split,
    is_caffe_list,
    splits_of,
)
from alexnet.data.sources.labelling import Labels
from alexnet.data.sources.names import splits_in
from alexnet.data.sources.places import Places
from alexnet.data.sources.store import Indices, indices_of
from alexnet.data.sources.tree import Document
from alexnet.errors import UserError

logger = logging.getLogger(__name__)


@dataclass
class Part:
    """The images of a split's folders that serve one role."""

    split: Split
    labels: Labels
    positions: Indices
    listed_in: list[Document] = field(default_factory=list)


class Parts:
    def __init__(self, places: Places) -> None:
        self._places = places
        self.training = functools.cache(self._read_training)

    def _read_training(self) -> dict[str, Part]:
        """With the other splits that tables draw from the same folders."""
        tops = self._places.tops("train") + self._places.listed_elsewhere()
        if not tops:
            return {}
        drawn = {split for split in ("val", "test") if not self._places.found.get(split)}
        names = {"train", *drawn} | {
            each for top in tops if top.parent for each in splits_in(top.name)
        }
        split = Split(
            self._places.around, tops, names, lambda: self._places.others(tops), trains=True
        )
        if self._places.root.name.lower() == "train" and self._places.request.purpose == "training":
            beside = f"data.root={self._places.request.root.parent}"
            logger.warning(f"To validate on a split beside {self._places.root.path}, use {beside}.")
        labels = split.label()
        if FOLDERS in labels.sources and self._places.request.purpose != "whole":
            split.structure.check_none_is_lost()

        lists = {role: _listed(split, role) for role in ("train", *sorted(drawn))}
        parts = {
            role: Part(split, labels, np.unique(positions), documents)
            for role, (positions, documents) in lists.items()
            if len(positions) and role != "train"
        }
        positions, documents = lists["train"]
        is_caffe = any(map(is_caffe_list, split.tables)) and self._is_at_the_top(split, "train.txt")
        if is_caffe:  # an image that it lists twice counts twice
            train = Part(split, labels, np.sort(_listed(split, "train", "train.txt")[0]), documents)
        elif documents and parts:
            train = Part(split, labels, np.unique(positions), documents)
        else:
            rest = np.ones(len(split.images), bool)
            for part in parts.values():
                rest[part.positions] = False
            train = Part(split, labels, indices_of(rest))
        self._separate(train, parts, is_caffe)

        unlabelled = (labels.classes[train.positions] == ABSENT).all()
        if len(train.positions) and not (unlabelled and parts and not train.listed_in):
            parts["train"] = self._labelled(train, "data.train", may_leave_out=True)
        for role in parts.keys() & {"val", "test"}:
            if role == "val" or (self._places.request.purpose == "whole" and "val" not in parts):
                parts[role] = self._labelled(parts[role], "data.val", may_leave_out=False)
        return dict(sorted(parts.items()))

    def _separate(self, train: Part, parts: dict[str, Part], is_caffe: bool) -> None:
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
                        f"{self._places.titles(train.listed_in + part.listed_in)}.\n"
                        "Mend the lists, or choose with data.labels=FILE or data.labels=folders."
                    )

    def _is_at_the_top(self, split: Split, name: str) -> bool:
        """Beside the split's folder, or above it."""
        above = {each for top in split.tops for each in top.lineage()} | {self._places.root}
        return any(is_caffe_list(e, name) and e.document.folder in above for e in split.tables)

    def validation(self, name: str) -> Part:
        tops = self._places.tops(name)

        def training() -> list[str]:
            if not (part := self.training().get("train")):
                return []
            numbers = np.unique(part.labels.classes[part.positions])
            return [self._places.vocabulary.names[number] for number in numbers]

        around = replace(
            self._places.around, context=self._places.around.context._replace(training=training)
        )
        names = {split for top in tops for split in splits_in(top.name)} or {name}
        split = Split(around, tops, names, lambda: self._places.others(tops), trains=False)
        part = Part(split, split.label(), np.arange(len(split.images), dtype=np.int32))
        beside = [each for top in tops if top.parent for each in top.parent.contents.documents]
        has_both = any(each.name.lower() == "train.txt" for each in beside)
        if has_both and self._is_at_the_top(split, "val.txt"):
            positions, part.listed_in = _listed(split, "val", "val.txt")
            part.positions = np.unique(positions)
        is_bare = tops == [self._places.root] and self._places.request.purpose == "whole"
        return self._labelled(part, "data.val", may_leave_out=is_bare)

    def _labelled(self, part: Part, key: str, *, may_leave_out: bool) -> Part:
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
        for table in split.tables:
            raise UserError(
                f"{table.document.path} names images such as {image}, but there are no labels: "
                "none of its columns seems to hold classes.\nHead that column `label`, or name "
                "another table with data.labels=FILE."
            )
        raise UserError(
            f"{self._places.titles(split.tops)} holds images that are in no class folder, "
            f"such as {image}, and there are no labels.\nPut a text table of their names and "
            "classes in the root (for ImageNet: the devkit, LOC_val_solution.csv or val.txt), or "
            f"name it with data.labels=FILE. If these are the wrong images, name others with "
            f"{key}=PATH."
        )

    def _warn_about_lists(self, part: Part) -> None:
        split = part.split
        for table in split.tables:
            if table.document in part.listed_in and table.absent:
                logger.warning(
                    f"{table.absent:,} images that {table.document.path} lists are not there, "
                    f"such as {table.first_absent}."
                )


def _listed(split: Split, role: str, only: str | None = None) -> tuple[Indices, list[Document]]:
    """The images that tables give to a role, by their own names or in a column."""
    found, documents = [np.zeros(0, np.int32)], []
    for table in split.tables:
        if only not in (None, table.document.name.lower()):
            continue
        for each in table.columns if role == "val" else ():
            if value := each.unknown_split:  # its images would train
                raise UserError(
                    f"{table.where(each.codes.index(each.values[value]))}: {value!r} is no split.\n"
                    "Write train, val or test, or name other labels with data.labels=FILE or "
                    "data.labels=folders."
                )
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
