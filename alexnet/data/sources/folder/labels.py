"""Each image's class. One source gives a split's labels, and any other must agree with it."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from alexnet.data import names
from alexnet.data.classes import (
    are_wordnet_ids,
    class_key,
    composed,
    display_name,
    folded,
    imagenet_classes,
    is_number,
    match_classes,
    wordnet_id_in,
    wordnet_ids,
)
from alexnet.data.config import LABEL_RULES, DataConfig
from alexnet.data.sources.folder.class_folders import ClassFolders
from alexnet.data.sources.folder.splits import Split, Splits, split_of
from alexnet.data.sources.folder.tables import (
    ListedClass,
    Table,
    UnreadableTableError,
    read_class_list,
)
from alexnet.data.sources.folder.tree import Files, is_within, pattern_for, setting
from alexnet.data.sources.imagenet import class_in_name, official_number
from alexnet.data.sources.source import Entry
from alexnet.errors import UserError, require

FOLDERS = "class folders"
IMAGENET_NAMES = "ImageNet's file names"
STORED = "the labels stored with them"

_TRAILING_NUMBER = re.compile(r"[-_.,#\s]*\(?\d+\)?$")
_CLASS_LIST = re.compile(
    r"(class|label|categor|synset|names|words|map|index|idx|config|^data\.ya?ml)", re.I
)


class Labels(NamedTuple):
    """What one source says about a split."""

    title: str
    key: str  # the value of data.labels that chooses it
    values: list[str]  # for each image; empty where it has none

    @property
    def are_numbers(self) -> bool:
        found = set(self.values) - {""}
        return self.title != FOLDERS and len({int(e) for e in found if is_number(e)}) == len(found)


class Labeller:
    """Fills in `Entry.class_id`, first for the training images and then for the others."""

    def __init__(self, files: Files, splits: Splits, config: DataConfig) -> None:
        self._files, self._splits, self._config, self._rule = files, splits, config, config.labels
        is_path = config.labels and config.labels not in LABEL_RULES
        named = files.find("labels", config.labels or "")[1] if is_path else []
        self._named_tables = list(filter(None, (splits.table(each, True) for each in named)))
        self._named_list = [] if self._named_tables or not named else read_class_list(named[0])
        require(
            not is_path or self._named_tables or self._named_list,
            f"data.labels={config.labels} names none of these images, and is no list of classes.\n"
            "A table needs a column of the images' names, and one of their classes. ImageNet's "
            "own files need no data.labels.",
        )
        self._class_lists = functools.cache(self._read_class_lists)
        self._numbers: dict[str, str] = {}  # what they have been seen to stand for
        self.classes: list[str] = []  # of the split that was labelled first
        self.aliases: dict[str, str] = {}
        self.remarks: list[str] = []
        self.used_files = {each.path for each in named}

    def label(self, split: Split, key: str) -> str:
        """Return the source's title. `key` is the split's: train or val."""
        folders = ClassFolders(split, as_they_are=self._rule == "folders")
        known = [class_in_name(each.name) or "" for each in split.images]
        for image in split.images if self._rule is None else ():
            if official_number(image.name) and wordnet_id_in(image.name) not in (
                None,
                class_in_name(image.name),
            ):
                raise UserError(
                    f"The number and the WordNet id in the name of {image.path} disagree: the "
                    f"image of that number is {display_name(class_in_name(image.name) or '')}.\n"
                    "Put the images into a folder for each class, and add data.labels=folders."
                )
        if self.classes and not (self.aliases or wordnet_ids(self.classes)):
            known = [""] * len(known)  # training has classes of the user's own
        val = self._splits.found.get("val") if key == "train" else None
        in_val = ClassFolders(val, as_they_are=False).names if val else set()
        labels = self._choose(split, folders, known)
        if labels.title == FOLDERS and self._rule is None:
            self._check_folders(split, folders, key, known, in_val)
        if labels.title == FOLDERS and key == "train":
            folders.check_none_is_empty(self._files)
        self._require_a_label_each(split, labels)
        self._check_for_absent_images(labels, split)
        labels = self._with_names(labels, known)
        self._learn_aliases(labels, known, split.images)
        spelled = self._in_the_first_splits_terms(sorted(set(labels.values) - {""}), in_val)
        for image, value in zip(split.images, labels.values, strict=True):
            image.class_id = spelled.get(value, "")
        if unlabelled := labels.values.count(""):
            self.remarks.append(f"Left out: {unlabelled:,} images that are marked as unlabelled")
            split.images = [each for each in split.images if each.class_id]
        return labels.title

    def _choose(self, split: Split, folders: ClassFolders, known: list[str]) -> Labels:
        by_folder = Labels(FOLDERS, "folders", [folders.by_folder[e.folder] for e in split.images])
        by_name = Labels(IMAGENET_NAMES, "", known)
        if self._rule == "file_names":
            stems = (composed(names.stem(each.name)) for each in split.images)
            return Labels("the file names", "", [_TRAILING_NUMBER.sub("", e) for e in stems])
        if self._rule == "folders" and len(folders.names) > 1:
            return by_folder
        if self._rule == "folders" and not any(each.folder for each in split.images):
            # The root itself is the folder of one class.
            by_folder = by_folder._replace(values=[self._files.root.name] * len(split.images))
        stored = Labels(STORED, "stored", [each.label or "" for each in split.images])
        if self._rule == "stored":
            return stored
        if named := self._from_tables(self._named_tables, split, None):
            return named[0]
        # A single folder may be a mere wrapper, so it counts only where nothing else labels.
        sources = [by_folder] * (len(folders.names) > 1)
        sources += [stored] * any(stored.values)
        if not (all(known) and self._config.name == "imagenet"):
            # A file in a class's folder says nothing new, as with Tiny ImageNet's boxes.
            tables = [*split.lists, *self._splits.tables(folders.paths if sources else ())]
            sources += self._from_tables(tables, split, sources[0] if sources else None)
        sources.sort(key=lambda each: each.are_numbers)
        if sources == [by_folder] and not all(known):
            self._check_no_table_is_passed_over(split, by_folder)
        if all(known) and not any(_are_classes_of_ones_own(each, known) for each in sources):
            return by_name
        if not sources:
            return by_name if any(known) and not folders.names else by_folder
        for other in sources[1:]:
            self._require_agreement(sources[0], other, split.images)
        return sources[0]

    def _check_no_table_is_passed_over(self, split: Split, by_folder: Labels) -> None:
        """The folders may only hold things apart, such as the images from a README's pictures."""
        folder_of = dict(zip(split.images, by_folder.values, strict=True))
        for table in self._splits.tables():
            theirs, path = [folder_of.get(each, "") for each in table.images], table.document.path
            labelled, columns = set(table.images) & folder_of.keys(), table.class_columns()
            if 2 * len(labelled) <= len(folder_of) or not columns or table.tie:
                continue
            require(
                any(_first_conflict(theirs, each.cells) is None for each in columns),
                f"{path} gives most of the images other classes than their folders do.\nChoose "
                f"with {setting('labels', path)} or {setting('labels', 'folders')}.",
            )

    def _from_tables(
        self, tables: Iterable[Table], split: Split, first: Labels | None
    ) -> list[Labels]:
        """Their labels, together. Beside a `first` source, only those that surely mean classes."""
        values: dict[Entry, tuple[str, Table, int]] = {}
        here = functools.cache(lambda: set(split.images))
        for table in {each.document.path: each for each in tables}.values():
            if here().isdisjoint(table.images) or (table.tie and first):
                continue
            for row, value in enumerate(self._class_column(table, split, first)):
                if value and (image := table.images[row]) in here():
                    earlier, other, other_row = values.setdefault(image, (value, table, row))
                    if class_key(earlier) != class_key(value) and (
                        other is table or is_number(earlier) == is_number(value)
                    ):
                        raise UserError(
                            f"{image.path} is {earlier} in {other.where(other_row)}, and {value} "
                            f"in {table.where(row)}.\nMend the wrong one"
                            + f", or add {setting('labels', table.document.path)}"
                            * (other is not table)
                            + "."
                        )
        if not (paths := list(dict.fromkeys(e.document.path for _, e, _ in values.values()))):
            return []
        self.used_files.update(paths)
        found = [values[each][0] if each in values else "" for each in split.images]
        if not self._named_tables:
            found = self._with_one_spelling(found, paths[0])
        return [Labels(" and ".join(paths[:2]), pattern_for(paths), found)]

    def _class_column(self, table: Table, split: Split, first: Labels | None) -> list[str]:
        columns, path = table.class_columns(), table.document.path
        if len(table.columns) == 1:  # it may show each class just once
            are_classes = set(table.columns[0].cells) <= {*self.classes, *map(folded, self.classes)}
            columns = table.columns if are_classes or table in self._named_tables else columns
        if first:
            by_image = dict(zip(split.images, first.values, strict=True))
            theirs = [by_image.get(each, "") for each in table.images]
            is_caffe = len(table.columns) == 1 and names.split_in(table.document.name)
            columns = [e for e in columns if e.is_headed_as_class or (is_caffe and not e.header)]
            agreeing = [e for e in columns if _first_conflict(theirs, e.cells) is None]
            return next((each.cells for each in agreeing or columns), [])
        if not columns:
            return []
        require(
            not table.tie,
            f"{table.tie}.\nGive the folders in the table, or name the right one in data.train.",
        )
        if any(_first_conflict(columns[0].cells, e.cells) is not None for e in columns[1:]):
            headers = (each.header or f"the one with {each.cells[0]}" for each in columns[:5])
            raise UserError(
                f"{path} has several columns that could be the class: {', '.join(headers)}.\n"
                "Give every column a header, with `label` for that of the classes, or leave the "
                f"table out with {self._files.excluding_paths([path])}."
            )
        cells = min((each.cells for each in columns), key=lambda each: is_number(each[0]))
        odd = [row for row, cell in enumerate(cells) if cell and not is_number(cell)]
        if 0 < len(odd) <= len(cells) / 20:  # it would make all the numbers words
            raise UserError(
                f"{table.where(odd[0])}: expected a number, but found {cells[odd[0]][:80]!r}.\n"
                "Mend that line."
            )
        return cells

    def _with_one_spelling(self, values: list[str], path: str) -> list[str]:
        """A stray `cat` among many `Cat`s joins them, and a slip such as `heron.` is no class."""
        first: dict[str, str] = {}
        listed = {each.name for found in self._class_lists().values() for each in found}
        sizes = Counter(values)
        spelled = {
            each: each
            if (len(each) < 2 and not is_number(each)) or each in listed
            else first.setdefault(class_key(each), each)
            for each, _ in sizes.most_common()
        }
        for each, usual in ((each, usual) for each, usual in spelled.items() if usual != each):
            require(
                _is_stray(sizes[each], sizes[usual]),
                f"In {path}, {each!r} and {usual!r} may be two classes, or two spellings of one.\n"
                f"For two, add {setting('labels', path)}. For one, spell them alike.",
            )
            self.remarks.append(f"In {path}, {each!r} and {usual!r} are one class")
        values = [spelled[each] for each in values]
        for rare, common in _near_misses(Counter(filter(None, values))):
            raise UserError(
                f"In {path}, the rare class {rare!r} may be a slip for {common!r}.\n"
                f"Mend it. If they are two classes, add {setting('labels', path)}."
            )
        return values

    def _require_agreement(self, first: Labels, other: Labels, images: list[Entry]) -> None:
        if (n := _first_conflict(first.values, other.values)) is not None:
            raise UserError(
                f"Two sources of labels differ on {images[n].path}:\n"
                f"  {first.title}: {display_name(first.values[n])}\n"
                f"  {other.title}: {display_name(other.values[n])}\n"
                f"Choose with {setting('labels', first.key)} or {setting('labels', other.key)}."
            )
        if other.are_numbers:
            self._numbers |= dict(zip(other.values, first.values, strict=True))

    def _check_folders(
        self, split: Split, folders: ClassFolders, key: str, known: list[str], in_val: set[str]
    ) -> None:
        if key == "train" or not self.classes:
            folders.check_they_are_classes(self._files, key, in_val)
        if not all(known):
            holds_out = key == "train" and "val" not in self._splits.found
            folders.check_for_derived_images(self._files, holds_out)
        ids = {name: wordnet_id_in(name) for name in folders.names}
        for image, class_id in zip(split.images, known, strict=True):
            stated = ids.get(folders.by_folder[image.folder])
            if class_id and stated != class_id and stated in imagenet_classes():
                raise UserError(
                    f"{image.path} lies in the wrong folder: in every copy of ImageNet it is "
                    f"{display_name(class_id)}.\nMove it, or keep it with data.labels=folders."
                )

    def _require_a_label_each(self, split: Split, labels: Labels) -> None:
        pairs = zip(split.images, labels.values, strict=True)
        is_marked = labels.title == STORED  # as unlabelled, by the data set itself
        lacking = [e for e, value in pairs if not (value or (is_marked and e.label is not None))]
        if lacking and any(labels.values):
            labelled = {each.folder for each in set(split.images) - set(lacking)} | {""}
            is_whole = not any(is_within(each, lacking[0].folder) for each in labelled)
            paths = dict.fromkeys(e.folder if is_whole else e.path for e in lacking)
            remedy = self._files.excluding_paths(paths) if len(paths) <= 10 else "data.exclude"
            raise UserError(
                f"By {labels.title}, {len(lacking):,} images have no class, such as "
                f"{lacking[0].path}.\nGive them one, or leave them out with {remedy}."
                + " If their folder is a class, add data.labels=folders."
                * is_whole
            )
        if not any(labels.values):
            raise UserError(
                f"Nothing gives a class to images such as {split.images[0].path}.\nPut a CSV file "
                "of their names and classes in the root, with `label` above the classes. "
                "For names such as cat.0.jpg, add data.labels=file_names. If their folder is a "
                "class, add data.labels=folders."
                + "".join(f"\n{each}" for each in list(self._splits.unread.values())[:2])
            )

    def _check_for_absent_images(self, labels: Labels, split: Split) -> None:
        """A table may label more images than are here, but validation must be whole."""
        for table in self._splits.tables() if labels.key in self.used_files else ():
            if (path := table.document.path) == labels.key and split_of(table.document):
                if not table.absent or table in split.lists:
                    continue
                absent = f"{len(table.absent):,} images that {path} lists are not there"
                require(
                    split_of(table.document) != "val" or self._rule or self._config.exclude,
                    f"{absent}, such as {table.absent[0][1]!r}.\nFetch them, or go on without "
                    f"them with {setting('labels', path)}.",
                )
                self.remarks.append(absent)

    def _with_names(self, labels: Labels, known: list[str]) -> Labels:
        """Put classes in place of numbers, where something shows what they stand for."""
        found = set(labels.values) - {""}
        is_imagenet = self._config.name == "imagenet"
        are_folders_numbered = labels.title == FOLDERS and (self._named_list or is_imagenet)
        if not (labels.are_numbers or (are_folders_numbered and all(map(is_number, found)))):
            return labels
        if all(known) and not _are_classes_of_ones_own(labels._replace(title=""), known):
            pairs = Counter(zip(labels.values, known, strict=True)).most_common()
            usual = dict(pair for pair, _ in reversed(pairs)) | {"": ""}
            return labels._replace(values=[usual[each] for each in labels.values])
        numbers = set(map(int, found))
        for meaning in self._meanings(numbers):
            if numbers <= meaning.keys():
                self._numbers |= {str(number): name for number, name in meaning.items()}
                return labels._replace(values=[e and meaning[int(e)] for e in labels.values])
        require(
            all(map(is_number, self.classes)) and not self._named_list,
            f"Nothing shows which classes the numbers in {labels.title} stand for.\nIf they "
            "count the training folders in sorted order from 0, add data.labels=folders. Or name "
            "a file that lists the classes in the numbers' order, with data.labels=FILE.",
        )
        return labels._replace(values=[each and f"{int(each):03}" for each in labels.values])

    def _meanings(self, numbers: set[int]) -> Iterator[dict[int, str]]:
        """What the numbers may stand for, the surest first."""
        if self._named_list:
            yield from _numbered(self._named_list, numbers, is_sure=True)
            return
        yield {int(k): name for k, name in self._numbers.items() if is_number(k) and name}
        yield {int(name): name for name in self.classes if is_number(name)}
        for path, listed in self._class_lists().items():
            for meaning in _numbered(listed, numbers, is_sure=False):
                self.used_files.add(path)
                yield meaning
        if self._config.name == "imagenet":
            yield dict(enumerate(imagenet_classes()))
        if self._rule == "folders":
            yield dict(enumerate(sorted(self.classes)))

    def _read_class_lists(self) -> dict[str, list[ListedClass]]:
        found = {}
        for each in self._files.documents:
            is_text = names.TABLE.search(each.name) or each.name.endswith((".yaml", ".yml"))
            if is_text and _CLASS_LIST.search(each.name) and each.path not in self.used_files:
                try:
                    found[each.path] = read_class_list(each)
                except UnreadableTableError as error:
                    self._splits.unread[each.path] = str(error)
        return {path: listed for path, listed in found.items() if listed}

    def _learn_aliases(self, labels: Labels, known: list[str], images: list[Entry]) -> None:
        """Find the WordNet ids of classes that go by other names, for a net that knows only ids."""
        found = set(labels.values) - {""}
        if are_wordnet_ids(found):
            return
        if all(known) and _first_conflict(known, labels.values) is None:
            self.aliases |= dict(zip(labels.values, known, strict=True))
        elif all(map(is_number, found)):
            # ImageNetV2 counts the sorted ids, as does any set that runs from 0 to 999.
            is_v2 = re.search(r"imagenet[-_]?v2", images[0].location + images[0].folder, re.I)
            numbers, ids = set(map(int, found)), list(imagenet_classes())
            if max(numbers) < len(ids) and (is_v2 or {0, 999} <= numbers):
                self.aliases |= {each: ids[int(each)] for each in found}
        else:
            for listed in [self._named_list, *self._class_lists().values()]:
                ids_by_name = {class_key(e.name.partition(",")[0]): e.wordnet_id for e in listed}
                if all(ids_by_name.get(class_key(each)) for each in found):
                    self.aliases |= {e: str(ids_by_name[class_key(e)]) for e in found}

    def _in_the_first_splits_terms(self, found: list[str], in_val: set[str]) -> dict[str, str]:
        """Validation may spell a class otherwise than training does, or give its WordNet id."""
        if not self.classes:
            first = {each: each for each in in_val & set(map(composed, found))}  # of the accents
            spelled = {each: first.setdefault(composed(each), each) for each in found}
            self.classes = list(first.values())
            return spelled
        places = match_classes(found, self.classes, self.aliases)
        pairs = zip(found, places, strict=True)
        return {name: name if place is None else self.classes[place] for name, place in pairs}


def _are_classes_of_ones_own(labels: Labels, known: list[str]) -> bool:
    """People sort ImageNet's files into folders, and into classes such as `dog` and `thing`."""
    if labels.title == FOLDERS:
        return True
    if not all(labels.values) or are_wordnet_ids(set(labels.values)):
        return False
    fewer, more = sorted((len(set(labels.values)), len(set(known))))
    joins_or_divides = fewer < more == len(set(zip(labels.values, known, strict=True)))
    return not labels.are_numbers or joins_or_divides or 2 * fewer <= more


def _first_conflict(ours: list[str], theirs: list[str]) -> int | None:
    """The first image that shows two sources to differ by more than their words for the classes."""
    pairs = Counter(pair for pair in zip(ours, theirs, strict=True) if all(pair))
    shared = {class_key(a) for a, _ in pairs} & {class_key(b) for _, b in pairs if not is_number(b)}
    forth, back = dict[str, str](), dict[str, str]()
    for (a, b), _ in pairs.most_common():
        is_swapped = class_key(a) != class_key(b) and {class_key(a), class_key(b)} <= shared
        if is_swapped or forth.setdefault(a, b) != b or back.setdefault(b, a) != a:
            return list(zip(ours, theirs, strict=True)).index((a, b))
    return None


def _numbered(
    listed: list[ListedClass], numbers: set[int], *, is_sure: bool
) -> Iterator[dict[int, str]]:
    """A list's classes by number, if its length or its own numbers show how it counts."""
    classes, size = [each.class_id for each in listed], len(listed)
    if size >= 1000 and max(numbers) < min(size - 1, 2 * len(numbers)) and not is_sure:
        return  # a subset may count its own classes, beside the list of all
    if len(stated := {e.number: e.class_id for e in listed if e.number is not None}) == size:
        yield stated
    elif size in numbers:
        yield dict(enumerate(classes, 1))
    elif is_sure or 0 in numbers:
        yield dict(enumerate(classes))


def _is_stray(size: int, usual: int) -> bool:
    return size <= max(2, usual / 50) and 3 * size <= usual


def _near_misses(sizes: Counter[str]) -> Iterator[tuple[str, str]]:
    """Classes of one or two images, each with a larger one whose name is a letter away."""
    larger: dict[tuple[str, ...], str] = {}
    for name, size in sizes.most_common():
        letters, digits = re.sub(r"[\W\d_]", "", name.casefold()), re.findall(r"\d+", name)
        shorter = [letters[:n] + letters[n + 1 :] for n in range(len(letters)) if len(letters) > 3]
        for each in (letters, *shorter):
            other = larger.setdefault((each, *digits), name)
            if size <= 2 and 3 * size <= sizes[other] and len(letters) > 1:
                yield name, other
