"""CIFAR-10's images, known by their pixels under any file name and in any lossless format."""

from importlib import resources

import numpy as np
from numpy.typing import NDArray

TRAINING_IMAGES = 50_000


def is_of_cifar10(split: str, digests: NDArray[np.uint64]) -> bool:
    """Whether all of these signatures' digests are of its `train` split, or of its test split."""
    # The file has the low half of each image's digest, the training images first.
    content = resources.files(__package__).joinpath("cifar10_digests.bin").read_bytes()
    train, test = np.split(np.frombuffer(content, "<u4"), [TRAINING_IMAGES])
    known = train if split == "train" else test
    return 0 < len(digests) <= len(known) and bool(np.isin(digests.astype("<u4"), known).all())
