"""A folder for each class."""

import numpy as np

from alexnet.data.sources.label_source import FOLDERS, LabelSource
from alexnet.data.sources.names import shape
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.columns import ABSENT


def read(split: Split) -> list[LabelSource]:
    names = list(dict.fromkeys(split.structure.classes.values()))
    codes = {name: code for code, name in enumerate(names)}
    per_folder = np.full(len(split.listing.folders), ABSENT, np.int32)
    for folder, name in split.class_of.items():
        per_folder[folder.number] = codes.get(name or "", ABSENT)
    per_image = per_folder[split.listing.folder_numbers(split.images)]
    return split.with_ground_truth(LabelSource(FOLDERS, names, per_image, is_declared=True))


def are_only_shards(
    split: Split, folders: LabelSource, stored: list[LabelSource], ids: list[LabelSource]
) -> bool:
    """Numbered folders that cut across the images' own labels only hold files together."""
    are_packed = all(each.kind == "archive" for each in split.structure.classes)
    are_numbered = len(set(map(shape, folders.values))) == 1
    return are_numbered and any(map(folders.cuts_across, stored + ids * are_packed))
