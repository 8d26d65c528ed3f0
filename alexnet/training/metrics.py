"""Section 6's measures: top-1 and top-5 error, on the central crop or by 10-crop evaluation."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.data.augment import cut_views, subtract_mean
from alexnet.model.precision import Precision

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
    """The logarithm of the probabilities' mean. Without logarithms, small ones would become 0."""
    stacked = torch.stack(list(log_probabilities))
    return stacked.logsumexp(0) - float(np.log(len(stacked)))


def best_guesses(scores: Tensor) -> Tensor:
    """Each image's five likeliest classes, best first."""
    return scores.topk(min(5, scores.shape[1])).indices


def misses(guesses: Tensor, labels: Tensor) -> Tensor:
    """For each image, whether its class is not the best guess, and not among the best five."""
    is_wrong = guesses != labels[:, None]
    return torch.stack([is_wrong[:, 0], is_wrong.all(1)], dim=1)


def tally(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """A row for each image: 1, its top-1 miss, its top-5 miss and its loss. Padding gives zeros."""
    loss = -log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    missed = misses(best_guesses(log_probabilities), labels)
    rows = torch.column_stack([torch.ones_like(loss), missed, loss])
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
    # With few images, `luck` is large. Even so, an error under 0.8 of a guess's shows learning.
    return 100 * max(1 - guessed - max(luck, 0.01), 0.8 * (1 - guessed), 1 / len(labels))


class ErrorCounter:
    """The training error, counted on the device as the batches go by."""

    def __init__(self, device: torch.device, sum_over_ranks: Callable[[Tensor], Tensor]) -> None:
        self._sum_over_ranks = sum_over_ranks
        # This rank's counts change only in place, so that a CUDA graph's replays add to them.
        self._own = torch.zeros(3, dtype=torch.int64, device=device)
        self._earlier: tuple[int, ...] = (0, 0, 0)

    def add(self, logits: Tensor, labels: Tensor) -> None:
        missed = misses(best_guesses(logits.detach()), labels)
        self._own += torch.column_stack([labels >= 0, missed]).sum(0)

    def restart(self, counts: tuple[int, ...] = (0, 0, 0)) -> None:
        self._own.zero_()
        self._earlier = counts

    def counts(self) -> tuple[int, ...]:
        """Images, top-1 errors and top-5 errors. All ranks must call this together."""
        latest = self._sum_over_ranks(self._own).tolist()
        return tuple(a + b for a, b in zip(self._earlier, latest, strict=True))
