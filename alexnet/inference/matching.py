"""A data set's labels in a net's terms. Classes are matched by id, never by position."""

import numpy as np
from numpy.typing import NDArray

from alexnet.checkpoint import Checkpoint
from alexnet.data.classes import display_some, is_number, match_classes
from alexnet.data.dataset import Dataset
from alexnet.errors import require


def labels_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each validation image's class."""
    return outputs_for(checkpoint, dataset)[dataset.val.labels]


def outputs_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each of the data's classes, or -1 if it has no output and no image."""
    found = match_classes(dataset.classes, checkpoint.classes, dataset.aliases)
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
    return np.array([-1 if number is None else number for number in found], np.int64)
