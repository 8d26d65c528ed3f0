"""A label stored with each image: in a Parquet or Arrow column, or in a file with its stem."""

import functools

from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.split import Split
from alexnet.data.sources.tables.columns import class_word

TITLE = "the labels stored with them"


def read(split: Split) -> list[LabelSource]:
    if not any(folder.contents.labelled for folder in split.class_of):
        return []
    declared = {name for folder in split.class_of for name in folder.contents.class_names}
    # Tidying must neither join two declared classes nor drop one that is called `null`, say.
    stay = declared if len(set(filter(None, map(class_word, declared)))) < len(declared) else ()
    tidied = functools.cache(lambda label: label if label in stay else class_word(label or ""))
    split.vocabulary.keep_apart(map(tidied, declared))
    labels = (tidied(image.label) for image in split.listing.images(split.images))
    source = LabelSource.of(TITLE, labels)
    source.is_declared = bool(declared)
    return split.with_ground_truth(source)
