"""Warnings of what a plan leaves out or takes in, where it may not be what the user means."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from alexnet.data.classes import display_some
from alexnet.data.sources.containers.archives import UNFINISHED_ENDING
from alexnet.data.sources.containers.store import Image
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.label_source import FOLDERS
from alexnet.data.sources.names import (
    class_key,
    composed,
    is_part_name,
    shape,
    split_in,
    splits_in,
    stem,
    wordnet_id_in,
    words,
)
from alexnet.data.sources.parts import Part
from alexnet.data.sources.places import Places
from alexnet.data.sources.split import Split
from alexnet.data.sources.split_folders import holders, is_nested

_SPLIT_WORDS = {"split", "splits", "partition", "partitions", "fold", "folds", "kfold", "setid"}
_SPLIT_HEADERS = {*_SPLIT_WORDS, "set", "subset", "usage"}
_NO_DATA = re.compile(r"\.(py|ipynb|sh|m|md|log|pt|pth|xml|html?|ya?ml|lock|pdf)$|submission", re.I)
_LAST_WORD = re.compile(r"[-_. ]+[a-z][a-z0-9]*$", re.I)
_DERIVED = re.compile(
    r"(mask|seg(mentation|mented)?|trimap|gt|annotation|depth|thumb(nail)?|aug(mented)?)s?"
)


def find_omissions(places: Places, parts: dict[str, Part]) -> Iterator[str]:
    for role, part in parts.items():
        if role != "test":
            yield from _derived_images(part, role)
    for split in dict.fromkeys(part.split for part in parts.values()):
        yield from _missing_parts(split)
        yield from _dropped_folders(split)
        yield from _deeper_classes(split)
    if "val" not in parts:
        yield from _unused_splits(places, parts)
        yield from _splits_beside(places.request.root)
    if not places.request.labels:
        yield from _derived_classes(places.vocabulary.names)
    yield from _misspelt_classes(places, parts)


def _missing_parts(split: Split) -> Iterator[str]:
    """Gaps among numbered shards, archives and folders, and archives that cannot be opened."""
    used = dict.fromkeys([*(each for top in split.tops for each in top.lineage()), *split.class_of])
    series: dict[str, dict[Folder | None, list[Folder]]] = defaultdict(lambda: defaultdict(list))
    for folder in used:
        if closed := [
            e for e in folder.closed_archives().values() if not UNFINISHED_ENDING.search(e)
        ]:
            yield f"{display_some(closed)} is no whole tar or zip. Unpack it, or it is left out."
        for link in folder.contents.broken_links:
            yield f"The link {link} leads nowhere. Mend it or remove it."
        is_part = folder.kind != "folder" or is_part_name(folder.name) or split_in(folder.name)
        is_class = folder in split.structure.classes and FOLDERS in split.labels.titles
        if is_part and not is_class and not wordnet_id_in(folder.name):
            series[shape(folder.name)][folder.parent].append(folder)
    for by_parent in series.values():
        together = [each for group in by_parent.values() for each in group]
        is_spread = len({each.name for each in together}) == len(together)  # over several folders
        for group in [together] if is_spread else by_parent.values():
            if missing := _count_missing([each.name for each in group]):
                yield (
                    f"Of the parts like {group[0].path}, {missing:,} are missing. Fetch them, or "
                    "their images are left out."
                )


def _count_missing(names: list[str]) -> int:
    if total := re.search(r"[-_ ]of[-_ ](\d+)", names[0]):
        return max(0, int(total[1]) - len(names))
    columns = list(zip(*(re.findall(r"\d+", name) for name in names), strict=False))
    counting = ([each for each in columns if len(set(each)) > 1] or columns or [("0",)])[-1]
    numbers, is_padded = set(map(int, counting)), any(each.startswith("0") for each in counting)
    if not is_padded and (len(numbers) == 1 or min(numbers) > 99):  # a size, a year or a date
        return 0
    return max(numbers) + 1 - min(1, *numbers) - len(numbers)


def _dropped_folders(split: Split) -> Iterator[str]:
    """Those with images that lie beside the classes."""
    structure = split.structure
    names, used = structure.names, {*split.class_of, *split.places.tops("val")}
    is_among_classes = split.top_set.isdisjoint(structure.classes)
    for parent in dict.fromkeys(each.parent for each in structure.classes if each.parent):
        for each in holders(parent) + parent.hidden_holders():
            # A test/ without class folders, among the classes, may be one of them.
            is_flat_test = is_among_classes and split_in(each.name) and not is_nested(each)
            is_a_split = each in split.others and not is_flat_test
            if each not in used and composed(each.name) not in names and not is_a_split:
                remedy = "unpack it" if each.kind == "archive" else "use data.labels=folders"
                yield f"{each.path} is not taken for a class. If it is one, {remedy}."


def _deeper_classes(split: Split) -> Iterator[str]:
    labels, classes = split.labels, split.structure.classes
    is_settled = split.places.request.labels or labels.witnesses or FOLDERS not in labels.titles
    if is_settled or any(map(wordnet_id_in, split.structure.names)):
        return
    inner = [each for top in classes for each in _below_parts(top)]
    names = {each.name for each in inner}
    deep = sum(each.contents.images for top in inner for each in top.walk())
    if len(names) > 1 and 2 * deep >= len(split.images):
        role = "val" if split.training_classes else "train"
        pattern = split.places.title(_pattern(each.lineage()[1].path for each in inner))
        yield (
            f"The classes are taken to be {display_some(split.structure.names, 3)}, but could be "
            f"the folders inside them: {display_some(names, 3)}.\nFor those, use "
            f"data.{role}='{pattern}'. To keep the former, use data.labels=folders."
        )


def _below_parts(folder: Folder) -> Iterator[Folder]:
    for each in holders(folder):
        is_part = is_part_name(each.name) or each.kind != "folder" or each.name == folder.name
        yield from _below_parts(each) if is_part else [each]


def _pattern(paths: Iterable[str]) -> str:
    """With a * for each level at which they differ."""
    levels = map(set, zip(*(path.split("/") for path in paths), strict=False))
    return "/".join(level.pop() if len(level) == 1 else "*" for level in levels)


def _derived_images(part: Part, role: str) -> Iterator[str]:
    split, found = part.split, []
    classes = split.labels.classes[part.positions]
    ordered = part.positions[np.argsort(classes, kind="stable")]
    for positions in np.split(ordered, np.cumsum(np.bincount(classes))[:-1]):
        images = list(split.listing.images(split.images[positions]))
        found += [positions[n] for n in _derived_among(images, split)]
    if found:
        yield (
            f"{len(found):,} images seem to be masks or copies of others, such as "
            f"{split.path_of(int(found[0]))}, and count as images of their class.\nMove them away, "
            f"or list the photographs in a file and name it with data.{role}=FILE."
        )


def _derived_among(images: list[Image], split: Split) -> Iterator[int]:
    """In one class: those with a word such as `mask`, or with another's name, or that and more."""

    def marks(text: str) -> int:
        return len(list(filter(_DERIVED.fullmatch, words(text))))

    folders = {image.folder for image in images}
    in_folder = {each: marks(each.path) for each in folders}
    plain = {each for each in folders if each in split.structure.classes or is_part_name(each.name)}
    stems = [stem(image.name) for image in images]
    counts = [in_folder[e.folder] + marks(each) for e, each in zip(images, stems, strict=True)]
    fewest, known = min(counts, default=0), set(stems)
    in_plain = {each for image, each in zip(images, stems, strict=True) if image.folder in plain}
    first: dict[tuple[Folder, str], str] = {}
    for n, ((folder, name, _), each) in enumerate(zip(images, stems, strict=True)):
        head, tail = _LAST_WORD.sub("", each), each.partition("_")[2]
        is_twin = first.setdefault((folder, each), name) != name
        is_twin |= folder not in plain and each in in_plain
        is_longer = (head != each and head in known) or (tail in known and not tail.isdigit())
        if counts[n] > fewest or is_twin or is_longer:
            yield n


def _derived_classes(names: Sequence[str]) -> Iterator[str]:
    """Such as `cat_masks` beside `cat`."""
    by_words = {tuple(words(name)): name for name in names}
    for said, name in by_words.items():
        rest = tuple(word for word in said if not _DERIVED.fullmatch(word))
        if rest != said and rest in by_words:
            yield (
                f"{name} is taken for a class, but may hold masks or copies of {by_words[rest]}.\n"
                "If so, move it away. If it is a class, say so with data.labels."
            )


def _splits_beside(root: Path) -> Iterator[str]:
    """A root such as CUB-200's `images/` leaves the set's split file outside."""
    is_inner = is_part_name(root.name) and root.name != "data"
    beside = filter(Path.is_file, root.parent.glob("*")) if is_inner else ()
    names = (each.name for each in beside if not _NO_DATA.search(each.name))
    if found := [name for name in names if _SPLIT_WORDS & {*words(name)} or splits_in(name)]:
        yield (
            f"A share of the training images is held out, though {display_some(found)} beside "
            f"{root} may define the splits.\nTo split by it, name lists of the images with "
            "data.train=FILE and data.val=FILE."
        )


def _unused_splits(places: Places, parts: dict[str, Part]) -> Iterator[str]:
    """Files, columns and folders that may define the validation images of a run that holds out."""
    train, split = parts["train"], parts["train"].split
    remedy = "To split by it, name lists of the images with data.train=FILE and data.val=FILE."
    held_out = "while a share of the training images is held out"
    places.documents()  # lists the folders that hold no images
    tests = parts["test"].listed_in if "test" in parts else []
    if tests:
        key = f"data.val='{places.title(tests[0].path)}'"
        yield f"The test images are not used, {held_out}.\nTo validate on them, use {key}."
    used = {each.path for each in train.listed_in + tests}
    used |= {  # one that names every image divides nothing
        table.document.path
        for table in split.tables
        if len(table.images) >= len(train.positions)
        and np.isin(train.positions, table.positions_in(split.images)[1]).all()
    }
    elsewhere = {name for name in ("val", "test") if places.found.get(name)}
    files = [
        f"{folder.path}/{name}"
        for folder in places.listing.folders
        if not folder.fill and not split.class_of.get(folder) and folder not in split.others
        for name in _other_files(folder)
        if _may_define_splits(name, folder, elsewhere)
    ]
    bare = (each.document for each in split.tables if not each.columns)
    files += [each.path for each in bare if not split.class_of.get(each.folder)]
    if unused := {places.title(each) for each in files if each not in used}:
        yield f"Not used, {held_out}: {display_some(unused)}.\n{remedy}"
    headers = {each.header for table in split.tables for each in table.columns if not each.splits}
    headers |= {name for folder in split.class_of for name in folder.contents.columns}
    if columns := [e for e in headers if splits_in(e) or {*words(e)} & _SPLIT_HEADERS]:
        yield f"Not used, {held_out}: the column {display_some(columns)}.\n{remedy}"
    candidates = {each for group in places.found.values() for each in group}
    for parent in () if places.named else {top.parent for top in split.tops if top.parent}:
        for each in holders(parent):
            if each not in candidates:
                yield (
                    f"{each.path} is not used, {held_out}.\nIf it holds the validation images, "
                    f"use data.val='{places.title(each.path)}'."
                )


def _other_files(folder: Folder) -> list[str]:
    tables = (e for e in folder.children if e.kind == "columnar" and not (e.fill or e.has_images))
    return folder.contents.other_names + [each.file_name for each in tables]


def _may_define_splits(name: str, folder: Folder, with_folders: set[str]) -> bool:
    said = f"{folder.name if folder.parent and not folder.has_images else ''}/{name}"
    is_about_splits = _SPLIT_WORDS.intersection(words(said)) or splits_in(name) - with_folders
    return bool(is_about_splits) and not (_NO_DATA.search(name) or UNFINISHED_ENDING.search(name))


def _misspelt_classes(places: Places, parts: dict[str, Part]) -> Iterator[str]:
    """Names that are one edit apart become equal when at most one letter of each is deleted."""
    used = [parts[role] for role in parts if role != "test"]
    counts = np.bincount(np.concatenate([e.split.labels.classes[e.positions] for e in used]))
    sizes = Counter(dict(zip(places.vocabulary.names, counts.tolist(), strict=False)))
    larger: dict[tuple[str, ...], str] = {}
    for name, size in (+sizes).most_common():
        letters = re.sub(r"[\W\d_]", "", unicodedata.normalize("NFKC", name).casefold())
        shorter = [letters[:n] + letters[n + 1 :] for n in range(len(letters)) if len(letters) > 2]
        digits = re.findall(r"\d+", name)
        near = {larger.setdefault((each, *digits), name) for each in (letters, *shorter)}
        other = max(sorted(near - {name}), key=sizes.__getitem__, default="")
        # A key declares every spelling a class, though the user may not know of them all.
        is_a_spelling = places.request.labels and shorter and class_key(other) == class_key(name)
        if 3 * size <= sizes[other] or is_a_spelling:
            yield (
                f"The class {name!r} has {size:,} of the images, and {other!r} has "
                f"{sizes[other]:,}. If they are one class, mend the spelling."
            )
