"""Each rank's share of the validation images, in batches."""

from collections.abc import Iterator
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from alexnet.data.loader import load_batches
from alexnet.data.packs.pack import Images
from alexnet.data.sampling import Crops, uncropped
from alexnet.parallel.context import ParallelContext
from alexnet.system.devices import to_device
from alexnet.training.decoding import SharedDecoding
from alexnet.training.metrics import PADDING


def validation_batches(
    images: Images,
    labels: NDArray[np.int64],
    batch_size: int,
    context: ParallelContext,
    workers: int | None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """This rank's uncropped pixels and labels. Every rank gets the same number of equal batches."""
    device, size = context.ranks.device, context.ranks.size
    starts = range(0, len(images), batch_size)

    def padded(start: int) -> NDArray[np.int64]:
        indices = np.arange(start, min(start + batch_size, len(images)))
        return np.pad(indices, (0, -len(indices) % size), constant_values=PADDING)

    def request(indices: NDArray[np.int64]) -> Crops:
        return uncropped(indices[context.image_rows(len(indices))].clip(0), images.size)

    decoding, pin = SharedDecoding(images, context, workers), device.type == "cuda"
    requests = (decoding.own_part(request(padded(start))) for start in starts)
    with closing(load_batches(images, requests, decoding.workers, pin)) as loaded:
        for indices, pixels in zip(map(padded, starts), loaded, strict=True):
            own = indices[context.logit_rows(len(indices))]
            own_labels = torch.from_numpy(np.where(own == PADDING, PADDING, labels[own]))
            pixels, own_labels = to_device(device, pixels, own_labels)
            yield decoding.join(pixels, len(request(indices).indices)), own_labels
