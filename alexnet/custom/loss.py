"""The user's loss, which must see the whole batch however the ranks divide it."""

from math import sqrt

import torch
from torch import Tensor

from alexnet.custom.cloning import Cloner
from alexnet.custom.parts import Parts
from alexnet.custom.watch import STOPPED
from alexnet.errors import require
from alexnet.parallel.context import ParallelContext


class OwnLoss:
    def __init__(self, parts: Parts, context: ParallelContext, batch_size: int) -> None:
        self._parts, self._context, self._batch_size = parts, context, batch_size
        self._copy = Cloner(parts.loss)() if context.plan.micro_batches > 1 else None

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """This rank's share of the batch's loss."""
        plan = self._context.plan
        if plan.micro_batches > 1:  # which is right only for a plain mean; see `check`
            return self._parts.loss_of(logits, labels.contiguous()) * len(labels) / self._batch_size
        loss = self._parts.loss_of(self._whole(logits), self._whole(labels))
        return loss / plan.mesh.count(plan.layers[-1].batch_axes)

    @torch.no_grad()
    def check(self, logits: Tensor, labels: Tensor, weight: Tensor | None, share: Tensor) -> None:
        """Stop unless the micro-batches' losses add up to what a copy gives for the whole batch."""
        if self._copy is None:
            return
        self._context.ranks.stopwatch.switch(None)  # this is no part of the step's time or traffic
        found = self._whole(share.expand(len(labels))).sum() / len(labels)
        logits, labels = self._whole(logits), self._whole(labels)
        expected = self._copy(logits, labels[:, 0].contiguous())
        if weight is not None:  # of mixup
            expected = torch.lerp(self._copy(logits, labels[:, 1].contiguous()), expected, weight)
        tolerance = sqrt(torch.finfo(found.dtype).eps) / 10
        require(
            found.allclose(expected.to(found), tolerance, tolerance, equal_nan=True),
            f"{STOPPED} the loss of the batch is not the mean of its micro-batches' losses.\n"
            "Set parallel.micro_batches=1.",
        )
        self._context.ranks.stopwatch.switch("update")

    def _whole(self, own_rows: Tensor) -> Tensor:
        return self._context.whole_batch(own_rows.contiguous(), self._batch_size)
