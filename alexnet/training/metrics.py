"""Section 6's measures: top-1 and top-5 error, on the central crop or by 10-crop evaluation."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.data.augment import cut_views, subtract_mean
from alexnet.data.loader import load_batches
from alexnet.data.packs.pack import Images
from alexnet.data.sampling import uncropped
from alexnet.parallel.context import ParallelContext
from alexnet.runs.records import TrainingError
from alexnet.system.devices import Precision, to_device

PADDING = -1  # the label of a row that only fills up a batch


@dataclass(frozen=True)
class Score:
    top1_error: float  # in percent
    top5_error: float
    loss: float
    images: int


@torch.no_grad()
def log_probabilities(
    net: nn.Module,
    pixels: Tensor,
    mean: Tensor,
    views: int,
    mirrors: bool,
    precision: Precision,
    transform: Callable[[Tensor], Tensor] = lambda images: images,
) -> Tensor:
    """The logarithm of the softmax outputs' mean over the views. `mean` is `central_mean`'s."""
    net.eval()
    logits = []
    for crop in cut_views(pixels, mean.shape[-1], views, mirrors):
        images = transform(subtract_mean(crop, mean))
        with precision.autocast():
            logits.append(net(images))
    return average([each.log_softmax(1, dtype=precision.dtype) for each in logits])


def average(log_probabilities: Sequence[Tensor]) -> Tensor:
    """Average as probabilities, but keep logarithms: unlikely classes would underflow and tie."""
    stacked = torch.stack(list(log_probabilities))
    return stacked.logsumexp(0) - float(np.log(len(stacked)))


def validation_batches(
    images: Images,
    labels: NDArray[np.int64],
    batch_size: int,
    strategy: ParallelContext,
    workers: int | None,
) -> Iterator[tuple[Tensor, Tensor]]:
    """This rank's uncropped pixels and labels. Every rank gets the same number of equal batches."""
    device, size = strategy.ranks.device, strategy.ranks.size
    starts = range(0, len(images), batch_size)

    def padded(start: int) -> NDArray[np.int64]:
        indices = np.arange(start, min(start + batch_size, len(images)))
        return np.pad(indices, (0, -len(indices) % size), constant_values=PADDING)

    requests = (
        uncropped(indices[strategy.image_rows(len(indices))].clip(0), images.size)
        for indices in map(padded, starts)
    )
    with closing(load_batches(images, requests, workers, pin=device.type == "cuda")) as loaded:
        for indices, pixels in zip(map(padded, starts), loaded, strict=True):
            own = indices[strategy.logit_rows(len(indices))]
            own_labels = torch.from_numpy(np.where(own == PADDING, PADDING, labels[own]))
            pixels, own_labels = to_device(device, pixels, own_labels)
            yield pixels, own_labels


def tally(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """Per row: whether it is an image, a top-1 error and a top-5 error, and its loss."""
    best = log_probabilities.topk(min(5, log_probabilities.shape[1])).indices
    misses = best != labels[:, None]
    loss = -log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    rows = torch.stack([torch.ones_like(loss), misses[:, 0], misses.all(1), loss], dim=1)
    return rows.double().masked_fill((labels == PADDING)[:, None], 0)  # doubles count exactly


def score(totals: Tensor, expected_images: int) -> Score:
    """From the sum of all `tally` rows."""
    images, top1, top5, loss = totals.tolist()
    if images != expected_images:
        raise AssertionError(f"Scored {images:.0f} of {expected_images} validation images.")
    return Score(100 * top1 / images, 100 * top5 / images, loss / images, expected_images)


def error_at_chance(labels: NDArray[np.int64]) -> float:
    """The top-1 error, in percent, from which on a net cannot be told from one that guesses."""
    guessed = float(np.bincount(labels).max()) / len(labels)  # by naming the commonest class
    luck = 3 * math.sqrt(guessed * (1 - guessed) / len(labels))
    # On few images luck could explain any error, but a low one is no sign of guessing.
    return 100 * max(1 - guessed - max(luck, 0.01), 0.8 * (1 - guessed), 1 / len(labels))


class ErrorCounter:
    """The training error, counted on the device as the batches go by."""

    def __init__(self, context: ParallelContext) -> None:
        self._context = context
        # This rank's counts change only in place, so that a CUDA graph's replays add to them.
        self._own = torch.zeros(3, dtype=torch.int64, device=context.ranks.device)
        self._earlier: tuple[int, ...] = (0, 0, 0)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        best = logits.detach().topk(min(5, logits.shape[1])).indices
        misses = best != labels[:, None]
        self._own += torch.stack([labels >= 0, misses[:, 0], misses.all(1)]).sum(1)

    def restart(self, counts: tuple[int, ...] = (0, 0, 0)) -> None:
        self._own.zero_()
        self._earlier = counts

    def counts(self) -> tuple[int, ...]:
        """Images, top-1 errors and top-5 errors. All ranks must call this together."""
        latest = self._context.sum_over_batch(self._own).tolist()
        return tuple(a + b for a, b in zip(self._earlier, latest, strict=True))

    def in_percent(self) -> TrainingError:
        images, top1, top5 = self.counts()
        if not images:
            return {}
        return {"train_top1_error": 100 * top1 / images, "train_top5_error": 100 * top5 / images}
