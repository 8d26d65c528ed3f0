"""Tables with a column of the images' names, and one of their classes."""

from collections.abc import Iterator

import numpy as np

from alexnet.data.sources.containers.tree import Document
from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables import devkit, in_order, kaggle
from alexnet.data.sources.tables.columns import ABSENT, Column
from alexnet.data.sources.tables.rows import lacking_form
from alexnet.data.sources.tables.table import Table, odd_value, read_table
from alexnet.errors import UserError, require

HEAD_THE_COLUMN = (
    "Give every column a header, with `label` for that of the classes, or name another table with "
    "data.labels=FILE."
)


def read(split: Split) -> list[LabelSource]:
    named = [each for each in split.tables if each.document in split.places.labels]
    return [source for table in named or split.tables for source in _class_column(split, table)]


def find_tables(split: Split) -> Iterator[Table]:
    """Those that the keys name. Where they leave the labels open, also any that fits."""
    places, rule = split.places, split.places.request.labels
    roles = ["val"] if split.training_classes else ["train", *split.names & {"val"}]
    lists = [each for role in roles for each in places.lists.get(role, [])]
    given = list(dict.fromkeys(lists + places.labels))
    tables = list(filter(None, (_read(split, each, is_named=True) for each in given)))
    yield from tables
    if (
        rule == "file_names"
        or (rule == "folders" and len(split.structure.names) > 1)
        or any(table.document in places.labels for table in tables)
        or (len(places.lists) == 2 and any(map(class_columns, tables)))
    ):
        return
    inside = [each for top in split.tops for each in split.listing.documents_in(top, split.others)]
    taken = {each.path for documents in (given, *places.lists.values()) for each in documents}
    for document in dict.fromkeys(inside + places.documents()):
        is_possible = document.path not in taken and not kaggle.is_submission(document)
        if is_possible and (table := _read(split, document, is_named=False)):
            yield table


def _read(split: Split, document: Document, *, is_named: bool) -> Table | None:
    splits, places = document.splits, split.places
    if splits and not splits & split.names and not is_named:
        return None
    above, home = document.folder.lineage(), None
    is_list = any(document in each for each in places.lists.values())
    if split.top_set.intersection(above) and not is_list:  # it speaks of the images around it
        home = next((each for each in above if each.has_images), None)
    has_rivals = not splits & split.names and (not home or home.parent is None)
    has_rivals &= not (is_list or (is_named and places.names_one_split))
    split.listing.watch(document)
    table = read_table(document, split.finder(home, has_rivals))
    if not table and split.official and (is_named or not splits - {"val"}):
        official = {number: int(split.images[place]) for place, number in split.official.items()}
        table = devkit.read_ground_truth(document, official)
    elif not table and is_named and not split.structure.names:
        names = dict(zip(split.images.tolist(), split.file_names(), strict=True))
        table = in_order.read_in_order_of_names(document, names)
    if not table and (form := lacking_form(document)):
        doubt = (
            f"{document.path} is not {form}, so no labels are read from it.\n"
            "Save it as that, or name other labels with data.labels=FILE."
        )
        require(document.is_text or not (splits or is_named), doubt)  # it may define the split
        split.doubts.append(doubt)
    return table


def _class_column(split: Split, table: Table) -> list[LabelSource]:
    """The column that names the classes, if there is one."""
    labels, is_named = split.labels, table.document in split.places.labels
    columns = {source_of(split, table, each): each for each in class_columns(table)}
    known = [each for each in columns if _names_classes(split, each)]
    headed = [each for each in columns if columns[each].is_headed_as_class]
    varied = [each for each in columns if len(each.values) > 1]
    if table.has_header or len(varied) > 1:  # without the rows' own numbers
        repeating = [each for each in varied if len(each.values) < len(table.images)]
        varied = repeating or (varied if is_named or table.known else [])
    if not (found := known or headed or varied):
        return []
    if len(found) > 1 and labels.overlaps(found[0]):
        found = [each for each in found if labels.agrees_with(each)][:1] or found[:1]
    if not _say_the_same(found):
        names = [columns[each].header or f"the one with {each.values[0]}" for each in found[:5]]
        found = [each for each in found if columns[each].header.lower() == "label"]
        if len(found) != 1:
            split.doubts.append(
                f"{table.document.path} has several columns that could be the class: "
                f"{', '.join(map(repr, names))}.\n{HEAD_THE_COLUMN}"
            )
            return []
    source = min(found, key=lambda each: each.is_numbered)
    column, rows = columns[source], len(table.images)
    is_bare = not table.has_header and len(table.columns) == 1
    source.is_sure = bool(known or headed or is_named) or (
        is_bare and 2 * len(source.values) <= rows
    )
    source.is_declared = is_named
    if not source.is_sure and not source.is_numbered and len(source.values) == rows:
        return []  # captions, or checksums
    if column.header and not (known or headed):
        source.title += f", column {column.header!r}"
    if source.is_sure or not labels.overlaps(source):
        if fault := table.fault or odd_value(table, column):
            raise UserError(fault)
        _require_one_label_each(split, table, column, source)
    return [source]


def _say_the_same(columns: list[LabelSource]) -> bool:
    are_numbers = all(each.is_numbered for each in columns)  # such as a column per class
    if are_numbers and len({tuple(each.values) for each in columns}) > 1:
        return False
    return all(each.divides_like(columns[0]) for each in columns)


def class_columns(table: Table) -> list[Column]:
    possible = (e for e in table.columns if e.may_hold_classes and not kaggle.is_prediction(e))
    return [e for e in possible if e.is_headed_as_class or not kaggle.counts_the_rows(e, table)]


def source_of(split: Split, table: Table, column: Column) -> LabelSource:
    rows, positions = table.positions_in(split.images)
    stated = np.frombuffer(column.codes, np.int32)
    values = [each.lower() if table.is_upper_case else each for each in column.values]
    codes = np.full(len(split.images), ABSENT, np.int32)
    codes[positions[::-1]] = stated[rows[::-1]]  # the first of an image's rows stays
    known = [(int(stated[row]), id_, name) for row, id_, name in table.known]
    known = [each for each in known if each[0] != ABSENT]
    return LabelSource(split.places.title(table.document.path), values, codes, known, table)


def _names_classes(split: Split, source: LabelSource) -> bool:
    if source.is_numbered:
        return False
    found = sum(map(split.is_class, source.values))
    return 2 * found >= len(source.values) or bool(split.vocabulary.translate(source.values))


def _require_one_label_each(
    split: Split, table: Table, column: Column, source: LabelSource
) -> None:
    rows, positions = table.positions_in(split.images)
    for row in rows[source.codes[positions] != np.frombuffer(column.codes, np.int32)[rows]]:
        raise UserError(
            f"{table.where(row)}: an earlier line gives this image another label.\n"
            f"Remove one of them, or name other labels with {split.other_labels}."
        )
