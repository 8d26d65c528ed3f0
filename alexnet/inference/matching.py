"""A data set's labels in a net's terms. Classes are matched by id, never by position."""

import numpy as np
from numpy.typing import NDArray

from alexnet.checkpoint import Checkpoint
from alexnet.data.classes import display_some
from alexnet.data.dataset import Dataset
from alexnet.data.sources.names import is_number
from alexnet.data.sources.vocabulary import Vocabulary
from alexnet.errors import require


def labels_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each validation image's class."""
    return outputs_for(checkpoint, dataset)[dataset.val.labels]


def outputs_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each of the data's classes, or -1 if it has no output and no image."""
    outputs = Vocabulary(list)
    numbers = outputs.enter(checkpoint.classes, declared=True)
    labels = {number: label for label, number in enumerate(numbers)}
    found = [outputs.find(each, dataset.aliases.get(each)) for each in dataset.classes]
    shown = np.unique(dataset.val.labels)
    unknown = [dataset.classes[label] for label in shown if found[label] is None]
    remedy = "Name matching data with data=... data.root=..., or its classes with data.classes=..."
    if all(map(is_number, unknown)):
        remedy = (
            "Nothing shows what these numbers count: ImageNet's sorted ids, the devkit's, or a "
            "subset's own. Name a file that lists the classes in their order with data.labels=FILE"
        )
    require(
        not unknown,
        f"The net does not know these classes of the data: {display_some(unknown)}.\n"
        f"It was trained on {checkpoint.data['description']}.\n{remedy}.",
    )
    return np.array([-1 if number is None else labels[number] for number in found], np.int64)
