"""Which form a root is in. Outside shards, each split is recognised by itself, so forms can mix."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from alexnet.data.classes import are_wordnet_ids, imagenet_classes
from alexnet.data.layouts import labels, tars
from alexnet.data.layouts.caffe import listed_entries, listed_val_entries
from alexnet.data.layouts.folders import class_entries, class_holders, loose_images
from alexnet.data.layouts.numbering import Examples, Numbering
from alexnet.data.layouts.parquet import parquet_source
from alexnet.data.layouts.splits import split_mentioned, split_named
from alexnet.data.layouts.webdataset import webdataset_source
from alexnet.data.source import Entry, Source
from alexnet.data.survey import Survey
from alexnet.errors import UserError, require

logger = logging.getLogger(__name__)

Found = tuple[str, Iterable[Entry]]  # a split's form, in words, and its entries

_KAGGLE_FOLDERS = ("ilsvrc", "data", "cls-loc")
_DEVKIT = "ilsvrc2012_devkit_t12"
_SHARD_FORMS = {r"\.parquet$": parquet_source, r"[-_a-z]\d+\.tar$": webdataset_source}
_ARCHIVE = re.compile(r"\.(tar|tgz|tar\.(gz|bz2|xz))$", re.I)


def recognise(root: Path, survey: Survey, *, imagenet: bool = False) -> Source:
    """With `imagenet`, labels that are bare numbers are taken to be in ImageNet's order."""
    if root.is_dir():
        return _Root(root, survey, imagenet).source()
    is_part = split_mentioned(root.name) and not split_named(root.name.split(".")[0])
    require(
        _ARCHIVE.search(root.name) and not is_part and not root.name.startswith("ILSVRC"),
        f"data.root is the file {root}. Name the folder that holds the whole data set, or a tar "
        "archive of class folders.",
    )
    return tars.archived_folders(survey.watch(root))


class _Root:
    def __init__(self, root: Path, survey: Survey, imagenet: bool) -> None:
        self._root, self._survey, self._imagenet = root, survey, imagenet
        self._base = root  # holds the splits
        for depth in range(len(_KAGGLE_FOLDERS)):
            self._base = self._find(*_KAGGLE_FOLDERS[depth:]) or self._base
        self._is_kaggle = self._base.name.lower() == _KAGGLE_FOLDERS[-1]
        # Where label files may lie. Kaggle's are three levels above its splits.
        self._places = [self._base, *self._base.parents[: 3 if self._is_kaggle else 0]]

    def source(self) -> Source:
        if shards := self._shards():
            return shards
        train, val = self._split("train"), self._split("val")
        train_list, val_list = self._label_file("train.txt"), self._label_file("val.txt")
        if train and train.is_dir() and not (val or train_list):
            is_class = not class_holders(train, self._survey)  # beside bus/ and car/, say
            train = None if is_class and len(class_holders(self._root, self._survey)) > 1 else train
        if not (train or val or train_list):
            if split_named(self._root.name) == "val" or self._root.name.lower() == "test":
                val = self._root
                self._places.append(self._root.parent)
            elif self._val_labels(self._root) and loose_images(self._root, self._survey):
                val = self._root
            elif not val_list:
                return self._without_splits()

        numbering = self._numbering(train, train_list, val_list)
        found_train = self._train(train, train_list, numbering)
        found_val = self._val(val, train_list is not None, numbering)
        forms = dict.fromkeys(found[0] for found in (found_train, found_val) if found)
        form = ("Kaggle's layout: " if self._is_kaggle else "") + ", and ".join(forms)
        return Source(form, found_train and found_train[1], found_val and found_val[1])

    def _shards(self) -> Source | None:
        for folder in filter(None, [self._root, self._find("data")]):
            children = self._survey.children(folder) if folder.is_dir() else []
            for pattern, source in _SHARD_FORMS.items():
                shards = [each for each in children if re.search(pattern, each.name, re.I)]
                train, val = (
                    [each for each in shards if split_mentioned(each.name) == split]
                    for split in ("train", "val")
                )
                if train or val:
                    for shard in train + val:
                        self._survey.watch(shard)
                    return source(train, val, self._stated_classes(), self._imagenet)
        return None

    def _without_splits(self) -> Source:
        root, children = self._root, self._survey.children(self._root)
        classes = class_holders(root, self._survey)
        if len(classes) > 1:
            if split_named(root.name):
                logger.warning(
                    f"To validate on a split beside {root}, use data.root={root.parent}."
                )
            entries = class_entries(root, self._survey, may_be_empty=False)
            return Source(_describe_holders(classes), entries, None)
        # A wrapper, such as the folder that unpacking makes, or a folder with just the download.
        inner = list(classes.values()) or [each for each in children if _ARCHIVE.search(each.name)]
        if len(inner) == 1 and inner[0].resolve() not in (root, *root.parents):
            if inner[0].is_file() or class_holders(inner[0], self._survey):
                return recognise(inner[0].resolve(), self._survey, imagenet=self._imagenet)
            raise UserError(f"{root} has only one class, {inner[0].name}. It needs at least two.")
        names = ", ".join(each.name for each in children[:5]) or "nothing"
        raise UserError(
            f"Found no data set in {root}, which holds {names}{', ...' * (len(children) > 5)}.\n"
            "Point data.root at a folder with train/ and val/, a folder per class, ImageNet's "
            "archives, Parquet files or WebDataset shards. docs/data.md shows each form."
        )

    def _split(self, split: str) -> Path | None:
        """Its folder, or else its archive."""
        children = self._survey.children(self._base)
        named = [each for each in children if split_named(each.name.removesuffix(".tar")) == split]
        for each in named:
            require(each.exists(), f"The link {each} leads nowhere. Mend it or remove it.")
        folders = [each for each in named if each.is_dir() and self._survey.children(each)]
        require(
            len({each.resolve() for each in folders}) < 2,
            f"Both {' and '.join(map(str, folders))} could be the {split} split. Rename one.",
        )
        found = next(iter(folders or sorted(named, key=Path.is_dir)), None)
        # Unpacking into train/ often leaves train/train/, and moving the archive there is common.
        if found and found.is_dir() and len(inside := self._survey.children(found)) == 1:
            return inside[0] if split_named(inside[0].name.removesuffix(".tar")) else found
        return found

    def _train(self, place: Path | None, listed: Path | None, numbering: Numbering) -> Found | None:
        if place and place.is_file():
            return "the official training archive", tars.class_archives_in(place)
        if listed:
            return "Caffe lists", listed_entries(listed, place, numbering, self._survey)
        if not place:
            return None
        form = _describe_holders(class_holders(place, self._survey))
        return form, class_entries(place, self._survey, may_be_empty=False)

    def _val(self, place: Path | None, is_caffe: bool, numbering: Numbering) -> Found | None:
        listed = self._label_file("val.txt")
        if listed and (not place or (is_caffe and place.is_dir())):
            return "Caffe lists", listed_val_entries(listed, place, numbering, self._survey)
        if not place:
            return None
        if place.is_file():
            form, images = "the official validation archive", tars.images_in(place)
        else:
            holders = class_holders(place, self._survey)
            if list(holders) != ["images"] and not loose_images(place, self._survey):
                return "class folders", class_entries(place, self._survey, may_be_empty=True)
            form = "a flat validation folder"
            images = (Entry.of_file("", path) for path in self._survey.images(place))

        def entries() -> Iterator[Entry]:
            yield from labels.labelled(images, read(), file)

        if found := self._val_labels(place):
            file, read = found
        elif listed:
            file, read = listed, partial(_list_as_labels, listed, numbering)
        else:
            raise UserError(
                f"{place} holds images that are in no class folder, and there are no labels.\n"
                f"Put one of these in {self._places[-1]}: ILSVRC2012_devkit_t12.tar.gz, "
                "LOC_val_solution.csv, or a val.txt with a file name and a label on each line."
            )
        return f"{form} labelled by {file.name}", entries()

    def _val_labels(self, place: Path) -> tuple[Path, Callable[[], labels.Labels]] | None:
        tiny = self._find("val_annotations.txt", under=place)
        if file := tiny or self._label_file("loc_val_solution.csv"):
            return self._survey.watch(file), partial(labels.read_solution, file)
        for folders in ((), ("data",), (_DEVKIT, "data"), ("devkit", "data")):
            meta = self._label_file(*folders, labels.META)
            if meta and (truth := self._label_file(*folders, labels.GROUND_TRUTH)):
                return truth, partial(labels.read_devkit, meta, truth)
        for ending in (".tar.gz", ".tgz", ".tar"):  # some browsers unpack the first layer
            if file := self._label_file(_DEVKIT + ending):
                return file, partial(labels.read_devkit_archive, file)
        return None

    def _numbering(self, train: Path | None, listed: Path | None, val: Path | None) -> Numbering:
        def examples() -> Examples:
            if listed:
                return ((path, number) for _, path, number in labels.read_list(listed))
            # With val.txt alone, labels count the training folders, unless those are too few.
            assert train and val
            ids = sorted(class_holders(train, self._survey))
            if are_wordnet_ids(ids) and any(row[2] >= len(ids) for row in labels.read_list(val)):
                ids = list(imagenet_classes())
            return ((f"{class_id}/", number) for number, class_id in enumerate(ids))

        stated = self._stated_classes() if listed or val else None
        can_learn = listed or (train and train.is_dir() and not stated)
        return Numbering(stated, examples if can_learn else None, self._imagenet)

    def _stated_classes(self) -> list[str] | None:
        for name in ("synsets.txt", "synset_words.txt", "loc_synset_mapping.txt"):
            if file := self._label_file(name):
                return labels.read_class_ids(file)
        return None

    def _label_file(self, *parts: str) -> Path | None:
        found = (self._find(*parts, under=place) for place in self._places)
        return next((self._survey.watch(file) for file in found if file and file.is_file()), None)

    def _find(self, *parts: str, under: Path | None = None) -> Path | None:
        """A path, whatever its letter case."""
        path: Path | None = under or self._root
        for part in parts:
            path = self._survey.child(path, part) if path and path.is_dir() else None
        return path


def _describe_holders(holders: dict[str, Path]) -> str:
    return (
        "a tar per class" if any(each.is_file() for each in holders.values()) else "class folders"
    )


def _list_as_labels(file: Path, numbering: Numbering) -> labels.Labels:
    return labels.collect(
        (where, path, numbering.class_id(number, path.rpartition("/")[2], where))
        for where, path, number in labels.read_list(file)
    )
