"""Section 5's training step: the forward pass, the loss, the backward pass and the update.

A *rank* is one process, with one GPU or a share of the CPU. Every rank of every strategy runs these
same lines, on its own part of the net. The exchanges between ranks happen inside the net's forward
and backward passes, where `ParallelContext.parallelize` has put them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.precision import Precision
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.dropout import SeededDropout
from alexnet.training.loss_scaler import LossScaler

Loss = Callable[[Tensor, Tensor], Tensor]  # from logits and labels to a share of the batch's loss


@dataclass
class Batch:
    """What this rank needs of one batch. Under `split`, both ranks have all of its images."""

    images: Tensor  # cropped, minus the mean image, and with section 4.1's colour noise
    labels: Tensor  # a row for each image: its label, and with mixup also its partner's
    dropout_masks: list[Tensor]  # for each dropout layer, true where one of our units is kept
    mixup_weight: Tensor | None = None  # the share of each image that is its own


class Optimizer(Protocol):
    def update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
        """With fp16, divide the gradients by `loss_scale`, and do nothing if they `overflowed`."""


def cross_entropy(batch_size: int, label_smoothing: float) -> Loss:
    """Section 3.5's objective. A rank that has only some of the images gets their share of it."""

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        total = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=label_smoothing)
        return total / batch_size

    return loss


class Step:
    def __init__(
        self,
        net: nn.Module,
        loss: Loss,
        optimizer: Optimizer,
        context: ParallelContext,
        precision: Precision,
        batch_size: int,
    ) -> None:
        """`net` is this rank's part of the net, and `batch_size` is that of all ranks together."""
        self.net, self.optimizer, self.context, self.precision = net, optimizer, context, precision
        self.dropout = SeededDropout(net, context.dropout_masks(batch_size))
        self.scaler = LossScaler(context.ranks) if precision.name == "fp16" else None
        self._loss, self._batch_size, self._stopwatch = loss, batch_size, context.ranks.stopwatch

    def __call__(self, batch: Batch) -> tuple[Tensor | None, Tensor]:
        """Train on a batch. Return the logits, and the loss of this rank's images.

        Under `split`, that is the whole loss, on both ranks.
        """
        self.net.zero_grad()
        with self.dropout.applied():
            logits, loss = self.forward_and_backward(batch)
        self.context.finish_gradients()  # ranks that saw other images add up their gradients
        self.update()
        return logits, loss.detach()

    def forward_and_backward(self, batch: Batch) -> tuple[Tensor | None, Tensor]:
        self._stopwatch.switch("forward")
        logits = self.forward(batch.images, batch.dropout_masks)
        loss = self.loss(logits, batch.labels, batch.mixup_weight)
        self._stopwatch.switch("backward")
        if loss.requires_grad:  # it does not if every layer is frozen
            self.scaled(loss).backward()
        return logits, loss

    def forward(self, images: Tensor, dropout_masks: Sequence[Tensor]) -> Tensor:
        self.dropout.use(dropout_masks)
        with self.precision.autocast():
            logits: Tensor = self.net(self.context.in_the_nets_format(images))
        return logits.to(self.precision.dtype)

    def loss(self, logits: Tensor, labels: Tensor, mixup_weight: Tensor | None) -> Tensor:
        loss = self._loss(logits, labels[:, 0])
        if mixup_weight is None:  # as in the paper
            return loss
        return mixup_weight * loss + (1 - mixup_weight) * self._loss(logits, labels[:, 1])

    def scaled(self, loss: Tensor) -> Tensor:
        """The loss that the backward pass starts from. Only fp16 changes it."""
        return loss * self.scaler.scale if self.scaler else loss

    def update(self) -> None:
        self._stopwatch.switch("update")
        if self.scaler is None:
            self.optimizer.update(None, None)
            return
        gradients = [each.grad for each in self.net.parameters() if each.grad is not None]
        overflowed = self.scaler.overflowed(gradients)
        self.optimizer.update(self.scaler.scale, overflowed)
        self.scaler.update(overflowed)
