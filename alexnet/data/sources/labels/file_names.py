"""The class is the file's name without its trailing number, as in cat.0.jpg or Bengal (12).jpg."""

import re

from alexnet.data.sources.label_source import LabelSource
from alexnet.data.sources.names import composed, stem
from alexnet.data.sources.split import Split

_TRAILING_NUMBER = re.compile(r"[-_.,#\s]*\(?\d+\)?$")


def read(split: Split) -> list[LabelSource]:
    labels = (_TRAILING_NUMBER.sub("", composed(stem(name))) for name in split.file_names())
    source = LabelSource.of("the file names", labels)
    source.is_declared = True
    return split.with_ground_truth(source)
