"""The training error, counted on the device as the batches go by."""

import torch
from torch import Tensor

from alexnet.parallel._placement import Placement
from alexnet.training.records import TrainingError


class ErrorCounter:
    def __init__(self, strategy: Placement) -> None:
        self._strategy = strategy
        # Of this rank's rows. It changes only in place, so that a CUDA graph's replays add to it.
        self._own = torch.zeros(3, dtype=torch.int64, device=strategy.ranks.device)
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
        latest = self._strategy.over_batch(self._own).tolist()
        return tuple(a + b for a, b in zip(self._earlier, latest, strict=True))

    def in_percent(self) -> TrainingError:
        images, top1, top5 = self.counts()
        if not images:
            return {}
        return {"train_top1_error": 100 * top1 / images, "train_top5_error": 100 * top5 / images}
