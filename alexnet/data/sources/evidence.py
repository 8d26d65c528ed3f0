"""One split's images, and all that says something about them: folders, names, notes and tables."""

import functools
import logging
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from alexnet.data.sources.answers import answers, official_name, official_number
from alexnet.data.sources.claims import (
    FILE_NAMES,
    FOLDERS,
    Claim,
    ClaimBuilder,
    claim_of,
    class_columns,
    require_one_label_each,
)
from alexnet.data.sources.columns import ABSENT, class_word
from alexnet.data.sources.finding import Finder
from alexnet.data.sources.folders import ClassFolders
from alexnet.data.sources.in_order import read_in_order
from alexnet.data.sources.labelling import Context, DisagreementError, Labels
from alexnet.data.sources.listing import LARGEST_DOCUMENT, Listing
from alexnet.data.sources.names import shape, splits_in, wordnet_id_in
from alexnet.data.sources.rows import lacking_form
from alexnet.data.sources.store import Indices
from alexnet.data.sources.tables import Table, odd_value, read_table
from alexnet.data.sources.tree import Document, Folder
from alexnet.errors import UserError, require

logger = logging.getLogger(__name__)

OWN_LABELS = "the labels stored with them"

_MAY_TELL = re.compile(r"n\d{8}|ilsvrc2012_val_", re.I)


@dataclass
class Surroundings:
    """What a split needs to know about the rest of the root."""

    listing: Listing
    context: Context
    documents: Callable[[], list[Document]]  # outside all splits
    named: list[Document]  # by data.labels
    folders_only: bool
    names_one_split: bool  # by data.train or data.val, and no other is in use
    title_of: Callable[[str], str]


class Split:
    def __init__(
        self,
        around: Surroundings,
        tops: list[Folder],
        names: set[str],
        others: Callable[[], list[Folder]],
        *,
        trains: bool,
    ) -> None:
        """`names` are the splits whose tables apply, and `others` the other splits' folders."""
        self.tops, self._around, self._names, self._others = tops, around, names, others
        self._listing, self._vocabulary = around.listing, around.context.vocabulary
        self._trains = trains
        self.structure = ClassFolders(tops, others(), self._is_class, any_name=around.folders_only)
        self.class_of = self.structure.class_of()
        self.images = self._listing.images_in(self.class_of)
        self._official: dict[int, int] = {}  # from an image's position to its official number
        self.doubts: list[str] = []  # why a table gave no labels
        self.used: set[Document] = set()
        self._by_name, self._own = self._claims_of_the_images()
        self._finder = functools.cache(self._new_finder)
        self.tables = list(self._read_tables())

    def path_of(self, position: int) -> str:
        return self._listing.path_of(int(self.images[position]))

    def shares_a_folder(self, some: Indices, others: NDArray[np.bool_]) -> bool:
        folders = self._listing.folder_numbers(self.images)
        return bool(np.isin(folders[some], np.unique(folders[others])).any())

    def known(self, labels: Labels) -> Iterator[tuple[int, str]]:
        """The classes of the official images whose answers are known, each with that answer."""
        for position, number in self._official.items():
            if number in answers() and labels.classes[position] != ABSENT:
                yield int(labels.classes[position]), answers()[number]

    def label(self) -> Labels:
        if not (named := [each for each in self.tables if each.document in self._around.named]):
            return self._label(self.tables, alone=False)
        try:  # the others still tell what its numbers mean
            return self._label(named, alone=False)
        except DisagreementError as error:
            difference = str(error).rpartition("\n")[0]
            logger.warning(f"{difference}\nThe labels are taken from data.labels.")
        self._vocabulary.learned.clear()
        return self._label(named, alone=True)

    def _label(self, tables: list[Table], *, alone: bool) -> Labels:
        context = self._around.context
        labels = Labels(len(self.images), self.path_of, context)
        folders = [] if alone else self._folder_claims(tables)
        for claim in folders:
            labels.add(claim)
        if folders and self._around.folders_only:
            return labels

        stated = [claim for table in tables for claim in self._class_column(table, labels)]
        stated += [] if alone else self._own
        sure = [claim for claim in stated if claim.is_sure]
        worded = [claim for claim in sure if claim.table and not claim.is_numbered]
        for claim in worded:
            labels.add(claim)
        later = [claim for claim in sure if not any(claim is each for each in worded)]
        for names in [] if alone else self._by_name:
            regrouped = [each for each in later if each.is_coarser_than(names) and not folders]
            for claim in regrouped:
                claim.known.clear()
            if not regrouped and not (stated and self._vocabulary.is_the_users_own and not folders):
                self._add_file_names(names, labels, bool(folders))
        for claim in later:
            labels.add(claim)
        for claim in stated:
            if not claim.is_sure and not self._is_beside_the_point(claim, labels):
                labels.add(claim)
        self.used = {claim.table.document for claim in labels.claims if claim.table}
        if (labels.classes == ABSENT).all() and not any(
            e.contents.images for e in self.structure.above
        ):
            labels.add(self._claim_of_folders())  # a single one, for want of anything else
        return labels

    def _is_beside_the_point(self, claim: Claim, labels: Labels) -> bool:
        """Such as a photographer's name, for images that have their classes."""
        is_about_classes = not claim.is_numbered and self._vocabulary.knows_any(claim.values)
        return labels.overlaps(claim) and not is_about_classes

    def _add_file_names(self, names: Claim, labels: Labels, has_folders: bool) -> None:
        is_labelled = labels.classes != ABSENT
        if is_labelled.any():
            labels.check_file_names(names)
        if not is_labelled.any() or (self._vocabulary.ids and not (has_folders and self._trains)):
            rest = np.where(is_labelled, ABSENT, names.codes).astype(np.int32)
            if (rest != ABSENT).any():
                labels.add(replace(names, codes=rest))

    def _is_class(self, name: str) -> bool:
        return bool(wordnet_id_in(name)) or self._vocabulary.find(name) is not None

    def _claim_of_folders(self) -> Claim:
        names = list(dict.fromkeys(self.structure.classes.values()))
        codes = {name: code for code, name in enumerate(names)}
        per_folder = np.full(len(self._listing.folders), ABSENT, np.int32)
        for folder, name in self.class_of.items():
            per_folder[folder.number] = codes.get(name or "", ABSENT)
        per_image = per_folder[self._listing.folder_numbers(self.images)]
        return self._with_answers(Claim(FOLDERS, names, per_image))

    def _folder_claims(self, tables: list[Table]) -> list[Claim]:
        names = self.structure.names
        if not names or (len(names) == 1 and not self._is_class(*names)):
            return []
        claim = self._claim_of_folders()
        if self._around.folders_only or any(map(self._is_class, names)):
            return [claim]
        # Numbered shards that cut across the classes only hold files together.
        if len(set(map(shape, names))) == 1:
            are_packed = all(each.kind == "archive" for each in self.structure.classes)
            for other in self._own + self._by_name * are_packed:
                if _cut_across(claim.pairs(other.codes)):
                    return []
        # Caffe's lists define a set, whatever its folders are.
        for table in filter(is_caffe_list, tables if self._trains else ()):
            listed = claim_of(table, table.columns[0], self.images, "")
            if len(listed.values) != len(names) and _cut_across(listed.pairs(claim.codes)):
                return []
        if not any(table.document in self._around.named for table in tables):
            self.structure.check_they_are_classes()
        return [claim]

    def _claims_of_the_images(self) -> tuple[list[Claim], list[Claim]]:
        by_name, own = (ClaimBuilder(title, len(self.images)) for title in (FILE_NAMES, OWN_LABELS))
        for position, (_, name, label) in enumerate(self._listing.images(self.images)):
            if label is not None:
                own.add(position, class_word(label))
            if _MAY_TELL.search(name):
                if class_id := wordnet_id_in(name):
                    by_name.add(position, class_id)
                if number := official_number(name):
                    self._official[position] = number
        return [*map(self._with_answers, by_name.claims())], [
            *map(self._with_answers, own.claims())
        ]

    def _with_answers(self, claim: Claim) -> Claim:
        for position, number in self._official.items():
            if number in answers() and (code := int(claim.codes[position])) != ABSENT:
                claim.known.append((code, answers()[number], official_name(number)))
        return claim

    def _read_tables(self) -> Iterator[Table]:
        around = self._around
        if around.folders_only and len(self.structure.names) > 1:
            return
        named = list(filter(None, (self._read(each, is_named=True) for each in around.named)))
        yield from named
        inside = [each for top in self.tops for each in documents_in(top, self._others())]
        for document in dict.fromkeys([] if named else inside + around.documents()):
            # A Kaggle competition's sample has the look of labels, and holds made-up ones.
            if "submission" not in document.name.lower() and (table := self._read(document)):
                yield table

    def _read(self, document: Document, *, is_named: bool = False) -> Table | None:
        splits = splits_of(document)
        if splits and not splits & self._names and not is_named:
            return None
        above, home = document.folder.lineage(), None
        if set(above) & set(self.tops):  # it speaks of the images around it
            home = next((each for each in above if each.has_images), None)
        has_rivals = not splits & self._names and (not home or home.parent is None)
        has_rivals &= not (is_named and self._around.names_one_split)
        self._listing.watch(document)
        finder = self._finder(home, has_rivals)
        table = read_table(document, finder)
        if not table and self._official and (is_named or not splits - {"val"}):
            table = read_in_order(document, None, finder)
        elif not table and is_named and not self.structure.names:
            in_order = self._in_order_of_names()
            table = read_in_order(document, in_order, finder) if in_order else None
        if not table and (form := lacking_form(document)):
            doubt = (
                f"{document.path} is not {form}, so no labels are read from it.\n"
                "Save it as that, or name other labels with data.labels=FILE."
            )
            require(document.is_text or not (splits or is_named), doubt)  # it may define the split
            self.doubts.append(doubt)
        return table

    def _new_finder(self, home: Folder | None, has_rivals: bool) -> Finder:
        def rivals() -> list[Folder]:
            return [each for top in self._others() for each in top.walk()] if has_rivals else []

        @functools.cache
        def official() -> dict[int, int]:
            return {number: int(self.images[place]) for place, number in self._official.items()}

        folders = [each for each in home.walk() if each in self.class_of] if home else self.class_of
        return Finder(self._listing, folders, self._names, rivals, official)

    def _in_order_of_names(self) -> list[int]:
        def natural(name: str) -> list[str | int]:
            return [int(e) if n % 2 else e for n, e in enumerate(re.split(r"(\d+)", name))]

        names = [image.name for image in self._listing.images(self.images)]
        if sorted(names) != sorted(names, key=natural):  # is 10.jpg before 2.jpg, or after it?
            return []
        return [number for _, number in sorted(zip(names, self.images.tolist(), strict=True))]

    def _class_column(self, table: Table, labels: Labels) -> list[Claim]:
        """The claim of the column that names the classes, if there is one."""
        title = self._around.title_of(table.document.path)
        is_named = table.document in self._around.named
        claims = [
            (claim_of(table, each, self.images, title), each) for each in class_columns(table)
        ]
        known = [pair for pair in claims if self._names_classes(pair[0])]
        headed = [pair for pair in claims if pair[1].is_headed_as_class]
        varied = [pair for pair in claims if len(pair[0].values) > 1]
        if table.has_header or len(varied) > 1:  # without the rows' own numbers
            repeating = [pair for pair in varied if len(pair[0].values) < len(pair[1].codes)]
            varied = repeating or (varied if is_named or table.known else [])
        if not (found := known or headed or varied):
            return []
        if len(found) > 1 and labels.overlaps(found[0][0]):
            found = [pair for pair in found if labels.agrees_with(pair[0])][:1] or found[:1]
        are_numbers = all(claim.is_numbered for claim, _ in found)  # such as a column per class
        if (are_numbers and len({tuple(claim.values) for claim, _ in found}) > 1) or not all(
            claim.divides_like(found[0][0]) for claim, _ in found
        ):
            headers = ", ".join(repr(column.header) for _, column in found[:5])
            self.doubts.append(
                f"{table.document.path} has several columns that could be the class: {headers}.\n"
                "Name a copy with only one of them with data.labels=FILE."
            )
            return []
        claim, column = min(found, key=lambda pair: pair[0].is_numbered)
        repeats = 2 * len(claim.values) <= len(column.codes)
        is_bare = not table.has_header and len(table.columns) == 1
        claim.is_sure = bool(known or headed or is_named) or (is_bare and repeats)
        if not claim.is_sure and not claim.is_numbered and len(claim.values) == len(column.codes):
            return []  # captions, or checksums
        if column.header and not (known or headed):
            claim.title += f", column {column.header!r}"
        if claim.is_sure or not labels.overlaps(claim):
            if fault := table.fault or odd_value(table, column):
                raise UserError(fault)
            require_one_label_each(table, column, claim, self.images)
        return [claim]

    def _names_classes(self, claim: Claim) -> bool:
        if claim.is_numbered:
            return False
        found = sum(self._is_class(value) for value in claim.values)
        return 2 * found >= len(claim.values) or bool(self._vocabulary.translate(claim.values))


def _cut_across(pairs: Collection[tuple[int, int]]) -> bool:
    """Far from one to one, and not just by a few wrong labels."""
    return len(pairs) >= 1.5 * min((len(set(side)) for side in zip(*pairs, strict=True)), default=1)


def is_caffe_list(table: Table, name: str = "train.txt") -> bool:
    columns = list(class_columns(table))
    is_numbered = len(columns) == 1 and all(map(str.isdigit, columns[0].values))
    return table.document.name.lower() == name and is_numbered and len(table.columns) == 1


def splits_of(document: Document) -> set[str]:
    """Those that its name mentions, or else its folder's."""
    folder = document.folder
    return splits_in(document.name) or (splits_in(folder.name) if folder.parent else set())


def documents_in(folder: Folder, skipped: Collection[Folder]) -> Iterator[Document]:
    """Without opening large archives, or each of very many folders, just for this."""
    try:
        yield from folder.contents.documents
    except UserError as error:
        logger.warning(f"Passed over a file: {str(error).splitlines()[0]}")
        return
    for child in folder.children:
        is_costly = child.fill and (
            child.size > LARGEST_DOCUMENT or len(folder.contents.folders) > 100
        )
        if child not in skipped and not is_costly:
            yield from documents_in(child, skipped)
