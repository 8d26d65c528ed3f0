"""A WordNet id in the file's name, as ImageNet's training images have."""

from dataclasses import replace

import numpy as np

from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.names import wordnet_id_in
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.columns import ABSENT


def read(split: Split) -> list[LabelSource]:
    ids = map(wordnet_id_in, split.file_names())
    return split.with_ground_truth(LabelSource.of("WordNet ids in the file names", ids))


def add(split: Split, ids: LabelSource, *, has_folders: bool) -> None:
    """They check the images that have a class already, and label the rest where that is safe."""
    is_labelled = split.labels.classes != ABSENT
    if is_labelled.any():
        split.labels.check_file_names(ids)
    are_strays = has_folders and not split.training_classes
    if not is_labelled.any() or (split.vocabulary.ids and not are_strays):
        rest = np.where(is_labelled, ABSENT, ids.codes).astype(np.int32)
        if (rest != ABSENT).any():
            split.labels.add(replace(ids, codes=rest))
