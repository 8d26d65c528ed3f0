"""Whole uint8 batches, cropped and mirrored, read ahead by threads."""

from collections.abc import Generator, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from alexnet.data.decode import Pixels
from alexnet.data.pack import Images
from alexnet.data.threads import map_ahead


@dataclass(frozen=True)
class Crops:
    """A batch to load: which images, and which square of each."""

    indices: NDArray[np.int64]
    top: NDArray[np.int64]
    left: NDArray[np.int64]
    mirror: NDArray[np.bool_]
    size: int


def load_batches(
    images: Images, requests: Iterable[Crops], workers: int, pin: bool
) -> Generator[torch.Tensor, None, None]:
    """An N × size × size × 3 tensor per request, in order. Closing this stops the threads."""
    fill = _fill_from_jpeg if images.storage == "jpeg" else _fill_from_raw
    # A new thread starts on GPU 0, and pinning there would open a context on another rank's GPU.
    gpu = torch.cuda.current_device() if pin else -1

    def load(crops: Crops) -> torch.Tensor:
        shape = (len(crops.indices), crops.size, crops.size, 3)
        if pin:
            torch.cuda.set_device(gpu)
        batch = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pin)
        fill(batch.numpy(), images, crops)
        return batch

    return map_ahead(load, requests, workers)


def _fill_from_raw(batch: Pixels, images: Images, crops: Crops) -> None:
    side, size = images.size, crops.size
    for out, offset, top, left, mirror in zip(
        batch, images.offsets[crops.indices], crops.top, crops.left, crops.mirror, strict=True
    ):
        image = images.records[offset : offset + side * side * 3].reshape(side, side, 3)
        crop = image[top : top + size, left : left + size]
        if mirror:
            for channel in range(3):
                out[..., channel] = crop[:, ::-1, channel]
        else:
            out[...] = crop


def _fill_from_jpeg(batch: Pixels, images: Images, crops: Crops) -> None:
    for out, index, top, left, mirror in zip(
        batch, crops.indices, crops.top.tolist(), crops.left.tolist(), crops.mirror, strict=True
    ):
        crop = images.open_jpeg(index).crop((left, top, left + crops.size, top + crops.size))
        out[...] = crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else crop
