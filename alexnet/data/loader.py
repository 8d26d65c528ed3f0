"""Whole uint8 batches, cropped and mirrored, read ahead by threads.

Decoding and copying release the GIL, so nothing needs to be forked.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from typing import TypeVar

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from alexnet.data.decode import Pixels
from alexnet.data.packs.pack import Images
from alexnet.data.sampling import Crops
from alexnet.system.console import progress
from alexnet.system.machine import cores_for
from alexnet.system.threads import map_ahead

T = TypeVar("T")

_IMAGES_AT_ONCE = 16  # few enough to stay in the CPU's cache
_MOST_THREADS = {"raw": 8, "jpeg": 32}  # by default; copying needs fewer than decoding


def load_batches(
    images: Images, requests: Iterable[Crops], workers: int | None, pin: bool
) -> Generator[torch.Tensor, None, None]:
    """An N × size × size × 3 tensor per request, in order. Closing this stops the threads."""

    def load(crops: Crops) -> torch.Tensor:
        shape = (len(crops.indices), crops.size, crops.size, 3)
        batch = torch.empty(shape, dtype=torch.uint8, device="cpu", pin_memory=pin)
        fill(batch.numpy(), images, crops)
        return batch

    return load_ahead(load, requests, images, workers, pin)


def load_ahead(
    load: Callable[[T], torch.Tensor],
    requests: Iterable[T],
    images: Images,
    workers: int | None,
    pin: bool,
) -> Generator[torch.Tensor, None, None]:
    """`map(load, requests)`, on threads that are set up to read `images`."""
    gpu = torch.cuda.current_device() if pin else -1
    torch.get_num_threads()  # settles this thread's count, before the others set theirs

    def start_thread() -> None:
        torch.set_num_threads(1)  # for this thread, as in torch's own pinning thread
        if pin:  # a new thread is on GPU 0, where pinning would open a context on another's GPU
            torch.cuda.set_device(gpu)

    workers = default_workers(images) if workers is None else workers
    return map_ahead(load, requests, workers, start_thread)


def default_workers(images: Images, ranks: int = 1) -> int:
    """For a rank that may use the cores of so many `ranks`."""
    return min(cores_for(ranks), _MOST_THREADS[images.storage])


def fill(batch: Pixels, images: Images, crops: Crops) -> None:
    images.prefetch(crops.indices)
    if images.storage == "jpeg":
        _fill_from_jpeg(batch, images, crops)
    else:
        _cut(batch, images.records, images.offsets[crops.indices], images.size, crops)


def _fill_from_jpeg(batch: Pixels, images: Images, crops: Crops) -> None:
    if not len(batch) or (crops.size == images.size and not crops.mirror.any()):
        images.decode_into(batch, crops.indices)
        return
    whole = np.empty((len(batch), images.size, images.size, 3), np.uint8)
    images.decode_into(whole, crops.indices)
    _cut(batch, whole.reshape(-1), whole.strides[0] * np.arange(len(whole)), images.size, crops)


def _cut(
    batch: Pixels, records: Pixels, offsets: NDArray[np.int64], side: int, crops: Crops
) -> None:
    """A few calls per batch: with one per image, threads would spend their time passing the GIL."""
    size, row = crops.size, 3 * side
    # Window i is the crop whose first byte is byte i of the records.
    count = len(records) - (size - 1) * row - 3 * size + 1
    windows = as_strided(records, (count, size, size, 3), (1, row, 3, 1))
    starts = offsets + row * crops.top.astype(np.int64) + 3 * crops.left
    for mirror in (False, True):
        chosen = np.flatnonzero(crops.mirror == mirror)
        for rows in np.array_split(chosen, len(chosen) // _IMAGES_AT_ONCE + 1):
            pixels = windows[starts[rows]]
            # torch mirrors three-byte pixels many times as fast as NumPy does.
            batch[rows] = torch.from_numpy(pixels).flip(2).numpy() if mirror else pixels


def stacked(images: Images, indices: Iterable[int]) -> torch.Tensor:
    """Some of a data set's images, as uint8 pixels, N×H×W×3."""
    return torch.from_numpy(np.stack([images.read(int(index)) for index in indices]))


def in_batches(images: Images, size: int, activity: str) -> Iterator[torch.Tensor]:
    """All of a data set's images in order, with a progress bar."""
    with progress(activity, len(images)) as bar:
        for start in range(0, len(images), size):
            yield (batch := stacked(images, range(len(images))[start : start + size]))
            bar.advance(len(batch))
