"""A data set's labels in a net's terms. Classes are matched by id, never by position."""

import numpy as np
from numpy.typing import NDArray

from alexnet.data.classes import display_some
from alexnet.data.dataset import Dataset
from alexnet.errors import require
from alexnet.training.checkpoint import Checkpoint


def labels_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each validation image's class."""
    outputs = {class_id: label for label, class_id in enumerate(checkpoint.classes)}
    shown = [dataset.classes[label] for label in np.unique(dataset.val.labels)]
    unknown = [class_id for class_id in shown if class_id not in outputs]
    require(
        not unknown,
        f"The net does not know these classes of the data: {display_some(unknown)}.\n"
        f"It was trained on {checkpoint.data['description']}.\n"
        "Name matching data with data=... data.root=..., and the subset keys if it had any.",
    )
    table = np.array([outputs.get(class_id, -1) for class_id in dataset.classes], dtype=np.int64)
    return table[dataset.val.labels]
