"""Caffe's train.txt and val.txt, with a path and a number on each line. They define the set."""

import os
from pathlib import Path

from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.labels.tables import class_columns, source_of
from alexnet.data.sources.places import Places
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.table import Table


def defining_lists(split: Split, role: str) -> list[Table]:
    """Those beside the split's folder or above it. val.txt counts only beside a train.txt."""
    above = {each for top in split.tops for each in top.lineage()} | {split.places.root}
    parents = {top.parent for top in split.tops if top.parent}
    beside = {each.name.lower() for parent in parents for each in parent.contents.documents}
    if role == "val" and "train.txt" not in beside:
        return []
    return [each for each in _lists(split, role) if each.document.folder in above]


def overrules(split: Split, folders: LabelSource) -> bool:
    """Whether train.txt shows that the folders are no classes."""
    lists = [] if split.training_classes else _lists(split, "train")
    sources = (source_of(split, table, table.columns[0]) for table in lists)
    return any(len(e.values) != len(folders.values) and e.cuts_across(folders) for e in sources)


def folders_elsewhere(places: Places) -> list[Folder]:
    """The lists may give whole paths, to images outside the root."""
    folders: set[str] = set()
    wanted = ("train.txt",) if places.found.get("val") else ("train.txt", "val.txt")
    for document in places.root.contents.documents:
        if document.name.lower() in wanted:
            paths = (line.strip(" \"'") for line in document.lines())
            folders |= {e.rpartition("/")[0] for e in paths if e.startswith(("/", "../"))}
    root, watch = places.request.root, places.listing.fingerprint.watch
    found = {watch(Path(os.path.normpath(root / each))) for each in folders}
    found = {e for e in found if e.is_dir() and not e.resolve().is_relative_to(root)}
    return [places.listing.at(each) for each in sorted(found) if found.isdisjoint(each.parents)]


def _lists(split: Split, role: str) -> list[Table]:
    return [
        table
        for table in split.tables
        if table.document.name.lower() == f"{role}.txt"
        and len(table.columns) == len(class_columns(table)) == 1
        and all(map(str.isdigit, table.columns[0].values))
    ]
