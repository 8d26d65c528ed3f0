"""Where a split and its labels come from, and what is not used, in words."""

from collections.abc import Iterator

import numpy as np

from alexnet.data.sources.label_source import FOLDERS
from alexnet.data.sources.parts import Part
from alexnet.data.sources.places import Places


def form_of(part: Part) -> str:
    sources = [source.partition(", ")[0] for source in part.split.labels.titles]
    return " and ".join(each if each == FOLDERS else f"labelled by {each}" for each in sources)


def origin_of(places: Places, part: Part) -> str:
    text = f"in {places.titles(part.split.tops)}"
    if part.listed_in:
        text += f", as listed in {places.titles(part.listed_in)}"
    text += f", labelled by {' and '.join(part.split.labels.titles)}"
    if witnesses := part.split.labels.witnesses:
        text += f"; checked against {witnesses[0]}" + f" and {len(witnesses) - 1:,} more" * (
            len(witnesses) > 1
        )
    return text


def unused(places: Places, parts: list[Part]) -> Iterator[str]:
    splits = list(dict.fromkeys(part.split for part in parts))
    for split in splits:
        is_used = np.zeros(len(split.images), bool)
        for part in parts:
            is_used[part.positions if part.split is split else []] = True
        if count := int((~is_used).sum()):
            first = places.title(split.path_of(int(np.argmin(is_used))))
            yield f"{first}" + f" and {count - 1:,} more images" * (count > 1)
    used = {each.table.document for split in splits for each in split.labels.all if each.table}
    used |= {each for part in parts for each in part.listed_in}
    read = {each.path for each in used} | {
        class_map for part in parts for class_map in part.split.labels.class_maps
    }
    whole = {each for split in splits for each in split.structure.classes}
    touched = {above for each in used for above in each.folder.lineage()}
    entered = {e for split in splits for f in (*split.structure.above, *whole) for e in f.lineage()}
    for folder in sorted(entered - whole, key=lambda each: each.number):
        for child in folder.children:
            if child not in entered and child not in touched:
                yield places.title(child.path) + "/" * (child.kind == "folder")
        others = folder.contents.other_names
        yield from (places.title(p) for n in others if (p := f"{folder.path}/{n}") not in read)
