"""Which images train and which validate: by the keys, by the folders' names, or by lists."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from alexnet.data import names
from alexnet.data.classes import display_some
from alexnet.data.config import DataConfig
from alexnet.data.names import plain_split, split_in, unpacked
from alexnet.data.sources.folder.tables import Finder, Table, UnreadableTableError, read_table
from alexnet.data.sources.folder.tree import Document, Files, is_within, pattern_for, setting
from alexnet.data.sources.source import Entry
from alexnet.errors import UserError, require

_USUAL_NAME = re.compile(r"(ilsvrc2012_img_)?(train(ing)?|val(id|idation)?|test)", re.I)

Tops = dict[str, list[str]]  # for each split, the folders that hold it


@dataclass
class Split:
    images: list[Entry]
    top_folders: list[str]  # the folders that they lie in, at any depth
    lists: list[Table] = field(default_factory=list)  # which chose them from those folders
    called: str = ""  # train, val or test, if the data set itself says so


def split_of(document: Document) -> str | None:
    """The split that its name mentions, or else that of its folder."""
    return split_in(document.name) or plain_split(document.folder.rpartition("/")[2])


class Splits:
    """`found` has the splits train, val and test, as far as the root has them."""

    def __init__(self, files: Files, config: DataConfig) -> None:
        self._files, self._config = files, config
        self._finder = functools.cache(self._new_finder)
        self.table = functools.cache(self._read_table)
        self.unread: dict[str, str] = {}  # why a file gave no table, by its path
        named = {k: files.find(k, text) for k in ("train", "val") if (text := getattr(config, k))}
        self._named_lists = {
            k: lists for k, (top_folders, lists) in named.items() if not top_folders
        }
        self._top_folders = self._by_folders(
            {k: top_folders for k, (top_folders, _) in named.items() if top_folders}
        )
        self.found = {
            k: Split(self._images_in(e), e, called=k) for k, e in self._top_folders.items()
        }
        if "" in self._top_folders.get("train", ()) and not plain_split(unpacked(files.root.name)):
            self.found["train"].called = ""
        self._apply_lists()
        if config.val and names.is_a_test_split(config.val):
            self.found["val"].called = "test"

    def tables(self, skipped_folders: Collection[str] = ()) -> Iterator[Table]:
        """All that lie under the root. A competition's sample submission has made-up labels."""
        for each in self._files.documents:
            is_skipped = each.folder in skipped_folders or "submission" in each.name.lower()
            if names.TABLE.search(each.name) and not is_skipped:
                yield from filter(None, [self.table(each)])

    def _by_folders(self, named: Tops) -> Tops:
        taken = [top for top_folders in named.values() for top in top_folders]
        rest = [e for e in self._files.images if not any(is_within(e, top) for top in taken)]
        found = _nearest_splits(rest, self._config.labels) if len(named) < 2 else {}
        self.other_top_folders = [top for top_folders in found.values() for top in top_folders]
        if not (found or named) and (split := plain_split(unpacked(self._files.root.name))):
            return {split: [""]}
        top_folders = {
            k: self._one_of(k, each) for k, each in found.items() if k not in named
        } | named
        return {
            "train": [""]
        } | top_folders  # without a folder of its own, training has all the rest

    def _one_of(self, split: str, top_folders: list[str]) -> list[str]:
        """Several folders are one split if they are numbered parts, or each lies in a class."""
        is_in_classes = all(top in self._files.images and "/" in top for top in top_folders)
        forms = {names.shape(e.rpartition("/")[2] if is_in_classes else e): e for e in top_folders}
        if len(forms) > 1 and split != "test" and split not in self._named_lists:
            first, second, *_ = forms.values()
            raise UserError(
                f"Both {first} and {second} could be the {split} split.\nName one, as with "
                f"{setting(split, first)}. A * in the path stands for several parts."
            )
        return top_folders

    def _images_in(self, top_folders: list[str]) -> list[Entry]:
        """Without those of another split inside these folders."""
        every = {top for each in self._top_folders.values() for top in each} | set(
            self.other_top_folders
        )
        wanted, found = set(top_folders), []
        for folder, images in self._files.images.items():
            top = folder
            while top and top not in every:
                top = top.rpartition("/")[0]
            found += images if top in wanted else []
        return found

    def _new_finder(self, *splits: str) -> Finder:
        return Finder(
            e for each in splits for e in self._images_in(self._top_folders.get(each, []))
        )

    def _read_table(self, document: Document, is_named: bool = False) -> Table | None:
        """Splits may each have a 1.jpg, so a table that is named for a split is read within it."""
        split, own = split_of(document), self._top_folders
        for name, top_folders in own.items():
            is_inside = any(top and is_within(document.folder, top) for top in top_folders[:100])
            split = name if is_inside and len(top_folders) == 1 else split
        has_folders = split in own and own[split or ""] != [""]
        if split == "test" and any(split_in(each) == "test" for each in self._files.unopened):
            return None
        order = [(split,)] if has_folders else [("train", "val"), ("test",)]
        finders = [self._finder(*each) for each in order + [tuple(own)] * is_named]

        def find(cell: str) -> list[Entry]:
            for finder in finders:
                if found := finder(cell):
                    return found
            return []

        try:
            is_list = is_named or plain_split(document.name.partition(".")[0])
            return read_table(document, self._also_outside(find) if is_list else find)
        except UnreadableTableError as error:
            if is_named or split:  # it may define the split
                remedy = f" Or leave it out with {self._files.excluding_paths([document.path])}."
                raise UserError(f"{error}{remedy * (not is_named)}") from error
            self.unread[document.path] = str(error)
            return None

    def _also_outside(self, find: Callable[[str], list[Entry]]) -> Callable[[str], list[Entry]]:
        """A list may give whole paths, to images outside the root."""

        @functools.cache
        def outside(cell: str) -> list[Entry]:
            file = Path(os.path.normpath(self._files.root / cell))
            return [self._files.add_loose(file)] if names.is_image(file) and file.exists() else []

        return lambda cell: find(cell) or (outside(cell) if cell.startswith(("/", "../")) else [])

    def _apply_lists(self) -> None:
        """Lists and columns of splits divide the training folders, if no folder validates."""
        listed = {k: self._named_list(k, lists) for k, lists in self._named_lists.items()}
        is_open = "val" not in self._top_folders and len(listed) < 2
        replaced = set[Entry]()  # by a key, which accounts for them
        for split, found in self._lists_found().items() if is_open else ():
            if split in listed:
                replaced.update(image for each in found for image in each.images)
            elif split == "train" or split not in self._top_folders:
                listed[split] = self._only_list(split, found)
        if not listed:
            return
        train = self.found.get("train", Split([], []))
        in_others = {e for k in listed.keys() - {"train"} for e in listed[k].images}
        rest = [each for each in train.images if each not in in_others]
        if "train" not in listed:
            listed["train"] = Split(rest, train.top_folders, called="train")
        elif "train" not in self._named_lists:
            self._require_all_listed(set(rest) - replaced, listed["train"])
        if self._config.val and "train" not in self._named_lists:  # a key beats a list
            scored = set((self.found | listed)["val"].images)
            listed["train"].images = [e for e in listed["train"].images if e not in scored]
        if self._config.val and "test" in listed:
            del listed["test"]
        self.found |= listed

    def _named_list(self, split: str, documents: list[Document]) -> Split:
        parts = []
        for document in documents:
            if not (table := self.table(document, True)):
                raise UserError(
                    f"data.{split}: {document.path} names no image in {self._files.root}.\nGive a "
                    "file with an image's name on each line, and point data.root at the images."
                )
            by_split = _by_column(table)
            called = "test" if split not in by_split and len(by_split) > 1 else split
            images = by_split.get(called, []) if len(by_split) > 1 else table.images
            parts.append(Split(images, [], [table], called))
        return self._checked(split, parts)

    def _lists_found(self) -> dict[str, list[Split]]:
        found = defaultdict(list)
        for table in self.tables():
            own = split_of(table.document)
            for split, images in (_by_column(table) or {own: table.images}).items():
                if split:
                    found[split].append(Split(images, [], [table], split))
        return found

    def _only_list(self, split: str, lists: list[Split]) -> Split:
        first, *others = lists
        for other in others if split != "test" else ():
            paths = [each.lists[0].document.path for each in lists]
            remedy = f"Name one, as with {setting(split, paths[0])}"
            if set(other.images).isdisjoint(first.images):  # as a list for each class is
                remedy = f"Take all with {setting(split, pattern_for(paths))}, or name one"
            require(
                set(other.images) == set(first.images),
                f"Both {paths[0]} and {other.lists[0].document.path} could list the {split} split."
                f"\n{remedy}.",
            )
        return self._checked(split, lists if split == "test" else [first])

    def _checked(self, split: str, parts: list[Split]) -> Split:
        tables = [each.lists[0] for each in parts]
        for table in tables:
            require(
                not table.tie,
                f"{table.tie}.\nGive the folders in the list, or name the right one in data.train.",
            )
            absent = [each for each in table.absent if not self._files.is_excluded(each[1])]
            only_labels = table.class_columns() and split == "train"  # of more than are here
            if absent and split != "test" and not only_labels:
                remedy = self._files.excluding(*(name for _, name in absent[:10]))
                raise UserError(
                    f"{len(absent):,} images that {table.document.path} lists are not there, such "
                    f"as {absent[0][1]!r} in line {absent[0][0]}.\nFetch them, or take them off "
                    f"the list{f', or add {remedy}' * (len(absent) <= 10)}."
                )
        images = [image for each in parts for image in each.images]
        if [each.document.name for each in tables] != ["train.txt"]:  # Caffe counts every line
            images = list(dict.fromkeys(images))
        top_folders = [top for each in self._top_folders.values() for top in each]
        return Split(images, top_folders, tables, parts[0].called)

    def _require_all_listed(self, images: set[Entry], train: Split) -> None:
        if unlisted := images - set(train.images):
            path = train.lists[0].document.path
            raise UserError(
                f"{len(unlisted):,} images are in no list, such as "
                f"{display_some((each.path for each in unlisted), 1)}.\nTo train on those in "
                f"{path} alone, add {setting('train', path)}. To go without that list, add "
                f"{self._files.excluding_paths([path])}."
            )

    def check_lists_beside_folders(self) -> None:
        """Caffe would read only the images in train.txt and val.txt, and others read them all."""
        for document in self._files.documents:
            split = document.name.lower().removesuffix(".txt")
            is_open = split in ("train", "val") and not getattr(self._config, split)
            if is_open and split in self.found and not self.found[split].lists:
                table, images = self.table(document), self.found[split].images
                if table and not table.tie and len(set(table.images)) < len(images):
                    raise UserError(
                        f"{document.path} lists only {len(set(table.images)):,} of the split's "
                        f"{len(images):,} images.\nTake those with {setting(split, document.path)}"
                        f", or all with {self._files.excluding_paths([document.path])}."
                    )


def _by_column(table: Table) -> dict[str | None, list[Entry]]:
    """The table's images by their split, if a column gives it."""
    found: dict[str | None, list[Entry]] = defaultdict(list)
    for column in table.columns:
        if (splits := column.splits()) and not found:
            for row, cell in enumerate(column.cells):
                require(
                    splits[cell],
                    f"{table.where(row)}: {cell!r} is no split. Write train, val or test.",
                )
                found[splits[cell]].append(table.images[row])
    return found


def _nearest_splits(folders: list[str], labels: str | None) -> Tops:
    """The folders with a split's name that are nearest to the root."""
    flat, paths = set(folders), [each.split("/") for each in folders if each]
    for depth in range(max(map(len, paths), default=0)):
        level: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for parts in (each for each in paths if len(each) > depth):
            level["/".join(parts[:depth])][parts[depth]].update(parts[depth + 1 : depth + 2])
        found: Tops = defaultdict(list)
        for parent, children in level.items():
            for name, split in _splits_among(children, labels, len(level) > 1).items():
                found[split].append(f"{parent}/{name}" if depth else name)
        is_inside_one_class = found.keys() == {"test"} and 1 == len(found["test"]) < len(level)
        if found and not (is_inside_one_class and found["test"][0] in flat):
            return found
    return {}


def _splits_among(
    children: dict[str, set[str]], labels: str | None, has_cousins: bool
) -> dict[str, str]:
    """`children` has the folders inside each. `train` beside `bus` is a class."""
    named = {each: split for each in children if (split := split_in(unpacked(each)))}
    families = defaultdict(set)
    for name, split in named.items():
        families[names.other_words(unpacked(name))].add(split)
    is_alone = len(named) == len(children)

    def is_split(name: str) -> bool:
        if len({plain_split(unpacked(each)) for each in children[name]} - {None}) > 1:
            return labels == "folders" and len(named) > 1  # else it is like train_and_val/
        if names.is_packed(name):
            return True
        if len(children) == 1 and not has_cousins:  # by itself, test_data/ is somebody's images
            return bool(_USUAL_NAME.fullmatch(name)) and (
                labels != "folders" or bool(children[name])
            )
        other = names.other_words(name)
        is_nested = bool(children[name])
        if labels == "folders" and not (has_cousins and is_alone):
            has_classes = any(children[e] and (is_alone or named[e] == "train") for e in named)
            if not has_classes:
                return False
        if len(families[other]) > 1:  # such as seg_train and seg_test
            return True
        if other:
            return is_nested and is_alone and len(children) > 1
        return named[name] != "train" or is_nested or is_alone or labels is not None

    return {name: named[name] for name in filter(is_split, named)}


def missing_parts(paths: list[str]) -> list[str]:
    """The paths that numbered shards or folders skip, or that their `-of-N` promises."""
    series, missing = defaultdict(list), []
    for path in paths:
        series[names.shape(path)].append(path)
    for group in series.values():
        counters = [list(re.finditer(r"\d+", re.sub(r"[-_ ]of[-_ ]\d+.*", "", e))) for e in group]
        columns = [each for each in zip(*counters, strict=False) if len({e[0] for e in each}) > 1]
        total = re.search(r"\d[-_ ]of[-_ ](\d+)", group[0])
        if not (column := columns[-1] if columns else counters[0][-1:] if total else None):
            continue
        numbers, first = {int(each[0]) for each in column}, column[0]
        is_padded = any(each[0].startswith("0") for each in column)
        start = min(0 if total else 1, *numbers)
        if total and int(total[1]) in numbers:
            start = 1
        elif not (total or is_padded) and min(numbers) > 9:  # such as years
            start = min(numbers)
        end = start + int(total[1]) if total else max(numbers)
        for number in sorted(set(range(start, min(end, start + 100_000))) - numbers):
            text = str(number).zfill(len(first[0]) if is_padded else 0)
            missing.append(group[0][: first.start()] + text + group[0][first.end() :])
    return [each for each in missing if each.rpartition("/")[0] not in missing[:100]]
