"""Which folders of a listing hold the training, validation and test images."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from alexnet.data.sources.containers.listing import LARGEST_DOCUMENT
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.names import (
    is_part_name,
    is_usual_split_name,
    other_words,
    shape,
    split_in,
    wordnet_id_in,
)
from alexnet.errors import UserError, require

Candidates = dict[str, list[Folder]]

_SETTLED_BY = {"train": "data.train", "val": "data.val", "test": "data.val"}


def holders(folder: Folder) -> list[Folder]:
    """The children that hold images. Of an archive and the folder it unpacks to, only one."""
    found: dict[str, Folder] = {}
    for child in sorted(folder.children, key=lambda each: each.kind != "folder"):
        # Class archives are unpacked one by one, and the last may have been interrupted.
        takes_over = child.kind == "archive" and wordnet_id_in(child.name)
        if (child.name not in found or takes_over) and _seems_to_hold_images(child):
            found[child.name] = child
    return list(found.values())


def _seems_to_hold_images(folder: Folder) -> bool:
    """A large or a damaged archive is not held against anyone until its images are needed."""
    is_shard = folder.kind != "folder" and split_in(folder.name) and re.search(r"\d", folder.name)
    if folder.size > LARGEST_DOCUMENT or is_shard:
        return True
    try:
        return folder.has_images
    except UserError:
        return True


def is_nested(folder: Folder) -> bool:
    return folder.kind != "folder" or bool(holders(folder))


def find_splits(root: Folder, *, any_name: bool) -> Candidates:
    """The splits nearest to the root, if any. With `any_name`, a class may be called like one."""
    level = [root]
    while level:
        if found := {parent: named for parent in level if (named := _splits_in(parent, any_name))}:
            joined = _joined(found, level)
            return {} if any_name and not _hold_classes(joined) else joined
        level = [child for parent in level for child in holders(parent)]
    return {}


def _hold_classes(found: Candidates) -> bool:
    """Whether the class folders lie inside these splits or around them, and not beside them."""
    folders = {each for group in found.values() for each in group}
    parents = {each.parent for each in folders if each.parent}
    if len(parents) > 1:
        return "train" in found or len(found) > 1
    beside = (each for parent in parents for each in holders(parent) if each not in folders)
    is_one_of_many = len(found) == 1 and "train" not in found and any(map(is_nested, beside))
    return any(map(is_nested, folders)) and not is_one_of_many


def _splits_in(parent: Folder, any_name: bool) -> Candidates:
    """Its children that are splits. `train` beside `bus` is a class, and so is `test tube`."""
    if parent.kind == "columnar" or not any(split_in(each.name) for each in parent.children):
        return {}
    children = holders(parent)
    named = {each: split for each in children if (split := split_in(each.name))}
    others = [each for each in children if each not in named and each.kind == "folder"]
    has_list = any(each.name.lower() == "train.txt" for each in parent.contents.documents)
    families = defaultdict(set)
    for folder, split in named.items():
        families[tuple(other_words(folder.name))].add(split)
    few_are_nested = functools.cache(lambda: sum(map(is_nested, others)) < 2)

    def is_split(folder: Folder) -> bool:
        if folder.kind == "folder" and len(_splits_inside(folder, any_name)) > 1:
            return False  # such as train_and_val/, which holds the splits
        if len(families[tuple(other_words(folder.name))]) > 1:  # such as seg_train and seg_test
            return True
        if not other_words(folder.name) and (named[folder] != "train" or has_list):
            return True
        if folder.name.lower() == "train" and is_nested(folder):
            return True
        return not others or (is_nested(folder) and few_are_nested())

    found = defaultdict(list)
    for folder in filter(is_split, named):
        found[named[folder]].append(folder)
    if len(children) == 1 and (only := children[0]) in named and not _is_a_lone_split(only):
        return {}
    return found


def _splits_inside(folder: Folder, must_be_nested: bool = False) -> set[str]:
    plain = (each for each in folder.children if not other_words(each.name))
    return {
        split for e in plain if (split := split_in(e.name)) and (not must_be_nested or is_nested(e))
    }


def _is_a_lone_split(folder: Folder) -> bool:
    """By itself, `test_data` is just somebody's images, and `train_val.zip` holds its splits."""
    if folder.kind == "folder":
        return is_usual_split_name(folder.name)
    return folder.size > LARGEST_DOCUMENT or len(_splits_inside(folder)) < 2


def _joined(found: dict[Folder, Candidates], level: list[Folder]) -> Candidates:
    joined: Candidates = defaultdict(list)
    for named in found.values():
        for split, folders in named.items():
            joined[split] += folders
    if joined.keys() == {"test"} and len(found) < len(level):
        return {}  # a folder inside one of several classes
    return joined


def check_none_is_lost(root: Folder, found: Candidates) -> None:
    """Without a split, or a part of one, that cannot be read, the run would still start."""
    for parent in {each.parent or root for group in found.values() for each in group} or {root}:
        for link in parent.contents.broken_links:
            require(
                not split_in(Path(link).name),
                f"The link {link} leads nowhere. Mend it or remove it.",
            )
        for name, path in parent.closed_archives().items():
            if (split := split_in(name)) in ("train", "val"):
                names = [each.name for each in found.get(split, [])]
                is_part = name != shape(name) and shape(name) in map(shape, names)
                require(names and not is_part, explain_closed(path))


def explain_closed(path: str) -> str:
    return (
        f"{path} is no whole tar or zip, so its images cannot be read.\n"
        "Join, finish or unpack it, or name the splits outright with data.train and data.val."
    )


def choose(split: str, candidates: list[Folder], warn: Callable[[str], None]) -> list[Folder]:
    """All the parts of one split, and none of its rivals."""
    groups, places = defaultdict(list), _places(candidates)
    for folder in candidates:
        groups[places[folder], shape(folder.name), folder.kind].append(folder)
    rivals = [each for group in groups.values() for each in _parts(group)]
    rivals = list({os.path.realpath(each[0].path): each for each in rivals}.values())
    for is_better in (lambda f: is_usual_split_name(f.name), lambda f: f.kind == "folder"):
        if len({places[each[0]] for each in rivals}) == 1:
            rivals = [each for each in rivals if is_better(each[0])] or rivals
    require(
        len(rivals) < 2,
        f"Both {' and '.join(each[0].path for each in rivals[:2])} could be the {split} split.\n"
        f"Name one with {_SETTLED_BY[split]}=PATH, where * stands for several parts.",
    )
    chosen = rivals[0] if rivals else []
    if passed := [e for e in set(candidates) - set(chosen) if not is_usual_split_name(e.name)]:
        warn(
            f"{min(each.path for each in passed)} is not taken for the {split} split. "
            f"{_SETTLED_BY[split]}=PATH names others, where * stands for several parts."
        )
    return chosen


def _places(candidates: list[Folder]) -> dict[Folder, tuple[str, ...]]:
    """Splits in different places are rivals, unless those places are parts, or the classes."""
    nearest = 2 if lie_in_classes(candidates) else 1

    def name(folder: Folder) -> str:
        is_volume = folder.kind == "archive" and re.search(r"\D0\d+$", folder.name)
        return shape(folder.name) if is_volume or is_part_name(folder.name) else folder.file_name

    return {each: tuple(map(name, each.lineage()[nearest:])) for each in candidates}


def lie_in_classes(splits: list[Folder]) -> bool:
    """As in cat/train/1.jpg and dog/train/1.jpg."""
    parents = {each.parent for each in splits if each.parent}
    if len(parents) < 2 or any(is_part_name(each.name) for each in parents):
        return False
    return len({each.parent for each in parents}) == 1 and not any(map(is_nested, splits))


def _parts(group: list[Folder]) -> list[list[Folder]]:
    """Parts are counted, as train_1 and train_2 are. train_256 and train_512 are copies."""
    rows = [re.findall(r"\d+", re.sub(r"-of-\d+.*", "", each.name)) for each in group]
    columns = [set(column) for column in zip(*rows, strict=False) if len(set(column)) > 1]
    counts = sorted(map(int, columns[-1])) if columns else []
    is_padded = bool(columns) and any(re.fullmatch(r"0\d+", each) for each in columns[-1])
    has_gaps = bool(counts) and counts[-1] - counts[0] >= len(counts)
    are_sizes = has_gaps and not is_padded and counts[0] > 1
    if len(group) > 1 and (are_sizes or re.search(r"(?<![a-z])v\d", group[0].name)):
        return [[each] for each in group]
    return [group]
