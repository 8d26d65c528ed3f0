"""Which of the labelled images train and which validate, by their folders and by lists."""

import functools
from dataclasses import dataclass, field

import numpy as np

from alexnet.data.sources.containers.store import Indices, indices_of
from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.label_source import FOLDERS
from alexnet.data.sources.labels import caffe, stored, tables
from alexnet.data.sources.labels.precedence import label
from alexnet.data.sources.names import splits_in
from alexnet.data.sources.places import Places
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.columns import ABSENT
from alexnet.data.sources.tables.table import Table
from alexnet.errors import UserError


@dataclass
class Part:
    """The images of a split's folders that serve one role."""

    split: Split
    positions: Indices
    listed_in: list[Document] = field(default_factory=list)


class Parts:
    def __init__(self, places: Places) -> None:
        self._places, self._is_whole = places, places.request.purpose == "whole"
        self.training = functools.cache(self._read_training)

    def _read_training(self) -> dict[str, Part]:
        """With the other splits that tables draw from the same folders."""
        places = self._places
        if not (tops := places.tops("train") + caffe.folders_elsewhere(places)):
            return {}
        drawn = [role for role in ("test", "val") if not places.found.get(role)]
        names = {"train", *drawn} | {e for top in tops if top.parent for e in splits_in(top.name)}
        label(split := Split(places, tops, names))
        if places.root.name.lower() == "train" and places.request.purpose == "training":
            beside = f"data.root={places.request.root.parent}"
            places.listing.warn(f"To validate on a split beside {places.root.path}, use {beside}.")
        if FOLDERS in split.labels.titles and not self._is_whole:
            split.structure.check_none_is_lost()

        parts = {role: part for role in drawn if len((part := _listed(split, role)).positions)}
        train, defining = _listed(split, "train"), caffe.defining_lists(split, "train")
        if defining and "train" not in places.lists:
            train = _listed(split, "train", defining)
        elif "train" not in places.lists and not (train.listed_in and parts):
            rest = np.ones(len(split.images), bool)
            for part in parts.values():
                rest[part.positions] = False
            train = Part(split, indices_of(rest))
        self._separate(train, parts, may_overlap=bool(defining))

        unlabelled = (split.labels.classes[train.positions] == ABSENT).all()
        if len(train.positions) and not (unlabelled and parts and not train.listed_in):
            parts["train"] = self._labelled(train, "data.train", may_leave_out=True)
        if (role := "test" if self._is_whole and "val" not in parts else "val") in parts:
            parts[role] = self._labelled(parts[role], "data.val", may_leave_out=False)
        return dict(sorted(parts.items()))

    def validation(self, name: str) -> Part:
        places, tops = self._places, self._places.tops(name)

        def training_classes() -> list[str]:
            if not (part := self.training().get("train")):
                return []
            numbers = np.unique(part.split.labels.classes[part.positions])
            return [places.vocabulary.names[number] for number in numbers]

        names = {split for top in tops for split in splits_in(top.name)} or {name}
        label(split := Split(places, tops, names, training_classes))
        part = Part(split, np.arange(len(split.images), dtype=np.int32))
        if "val" in places.lists:
            part = _listed(split, "val")
        elif defining := caffe.defining_lists(split, "val"):
            part = _listed(split, "val", defining)
        is_bare = tops == [places.root] and self._is_whole
        return self._labelled(part, "data.val", may_leave_out=is_bare)

    def _separate(self, train: Part, parts: dict[str, Part], *, may_overlap: bool) -> None:
        places = self._places
        for role, part in list(parts.items()):
            if not len(both := np.intersect1d(train.positions, part.positions)):
                continue
            image = train.split.path_of(int(both[0]))
            if role == "test":  # of a test split that is not here, with the same file names
                del parts[role]
            elif places.lists.keys() == {"val"}:  # the key beats a list that was only found
                train.positions = train.positions[~np.isin(train.positions, both)]
            elif may_overlap and not places.lists:
                places.listing.warn(
                    f"{len(both):,} images both train and validate, such as {image}."
                )
            else:
                raise UserError(
                    f"{image} is listed for training and for validation, in "
                    f"{places.titles(train.listed_in + part.listed_in)}.\nMend the lists, or name "
                    "two that share no image with data.train=FILE and data.val=FILE."
                )

    def _labelled(self, part: Part, key: str, *, may_leave_out: bool) -> Part:
        split, labels, warn = part.split, part.split.labels, self._places.listing.warn
        listed_in = set(part.listed_in)
        for table in split.tables:
            if table.document in listed_in and table.absent:
                warn(
                    f"{table.absent:,} images that {table.document.path} lists are not there, "
                    f"such as {table.first_absent}."
                )
        is_labelled = labels.classes != ABSENT
        if not len(lacking := part.positions[~is_labelled[part.positions]]):
            return part
        image = split.path_of(int(lacking[0]))
        # Stray images beside the classes, or in a folder of their own, are no part of the set.
        is_stray = FOLDERS in labels.titles or not split.shares_a_folder(lacking, is_labelled)
        are_marked = any(each.title == stored.TITLE for each in labels.all)  # as unlabelled
        if len(lacking) < len(part.positions) and (are_marked or (may_leave_out and is_stray)):
            warn(f"Left out {len(lacking):,} images without a class, such as {image}.")
            part.positions = part.positions[is_labelled[part.positions]]
            return part
        raise UserError(
            next(iter(split.doubts), _explain_no_label(split, image, len(lacking), key))
        )


def _explain_no_label(split: Split, image: str, count: int, key: str) -> str:
    if titles := split.labels.titles:
        more = f", and {count - 1:,} more," * (count > 1)
        return (
            f"There is no label for {image}{more} in {' or '.join(titles)}.\n"
            "Give it one, name a whole table with data.labels=FILE, or remove the image."
        )
    if table := next((each for each in split.tables if each.columns), None):
        return (
            f"{table.document.path} names images such as {image}, but there are no labels: "
            f"none of its columns seems to hold classes.\n{tables.HEAD_THE_COLUMN}"
        )
    return (
        f"{split.places.titles(split.tops)} holds images that are in no class folder, such as "
        f"{image}, and there are no labels.\nPut a text table of their names and classes in the "
        "root (for ImageNet: the devkit, LOC_val_solution.csv or val.txt), or name it with "
        "data.labels=FILE. For names such as cat.0.jpg, use data.labels=file_names. If the folder "
        f"is a class and no split, use data.labels=folders. To take other images, use {key}=PATH."
    )


def _listed(split: Split, role: str, defining: list[Table] | None = None) -> Part:
    """The images that tables give to a role: by a key, by their own names or in a column."""
    lists, found, documents = split.places.lists, [np.zeros(0, np.int32)], []
    for table in defining or split.tables:
        roles = {each for each in lists if table.document in lists[each]}
        if role in lists and role not in roles:
            continue
        for each in table.columns if role == "val" else ():
            if value := each.unknown_split:  # its images would train
                raise UserError(
                    f"{table.where(each.codes.index(each.values[value]))}: {value!r} is no split.\n"
                    f"Write train, val or test, or name other labels with {split.other_labels}."
                )
        rows, positions = table.positions_in(split.images)
        column = next((each for each in table.columns if each.splits), None)
        if column and (splits := column.splits) and not (roles and len(set(splits)) == 1):
            wanted = "test" if role in roles and role not in splits else role
            is_chosen = np.array([*(each == wanted for each in splits), False])
            positions = positions[is_chosen[np.frombuffer(column.codes, np.int32)[rows]]]
        elif role not in roles and (roles or table.document.splits != {role}):
            continue
        if table.fault and (role != "train" or defining or roles):  # it decides which images count
            raise UserError(table.fault)
        if len(positions):
            found.append(positions)
            documents.append(table.document)
    # As in Caffe, an image that train.txt lists twice counts twice.
    is_repeating = defining and role == "train"
    positions = np.concatenate(found)
    return Part(split, np.sort(positions) if is_repeating else np.unique(positions), documents)
