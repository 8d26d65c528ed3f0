"""One training step: forward, backward, update."""

from collections.abc import Mapping, Sequence

import torch.nn.functional as F
from torch import Tensor

from alexnet.devices import DTYPES, Precision
from alexnet.model.acceleration import accelerate
from alexnet.parallel.single import Single
from alexnet.training._errors import ErrorCounter
from alexnet.training.config import RunConfig
from alexnet.training.feed import Batch
from alexnet.training.optimiser import Optimiser
from alexnet.training.scaler import LossScaler


class Learner:
    """A rank's part of the net, with the state of its optimiser."""

    def __init__(
        self,
        config: RunConfig,
        classes: Sequence[str],
        weights: Mapping[str, Tensor],
        strategy: Single,
        precision: Precision,
    ) -> None:
        self.strategy, self.precision = strategy, precision
        self._batch_size = config.train.batch_size
        self.net = strategy.build(config.model, classes, weights, precision.dtype)
        train, rows = config.train, strategy.image_rows(self._batch_size)
        accelerate(
            self.net,
            DTYPES[precision.name],
            kernels=train.kernels,
            compile_for=rows.stop - rows.start if train.compile else None,
            unshuffle_conv1=train.unshuffle_conv1,
            dense_columns=train.dense_columns,
        )
        # A graph's rates are in fp32, which would spoil fp64's proofs.
        suits_graph = precision.device.type == "cuda" and precision.name != "fp64"
        self.is_capturable = train.cuda_graph and suits_graph and strategy.ranks.size == 1
        self.optimiser = Optimiser(self.net, config.recipe, self.is_capturable)
        self.scaler = LossScaler(strategy.ranks) if precision.name == "fp16" else None
        self.errors = ErrorCounter(strategy)
        self._module = strategy.wrap(self.net)

    def step(self, batch: Batch, rates: Mapping[str, float]) -> Tensor:
        """Return this rank's share of the batch's mean loss, without waiting for the device."""
        stopwatch = self.strategy.ranks.stopwatch
        stopwatch.switch("forward")
        self.net.train().zero_grad()
        with self.precision.autocast():
            logits = self._module(batch.images, batch.keep).to(self.precision.dtype)
        loss = F.cross_entropy(logits, batch.labels, reduction="sum") / self._batch_size
        self.errors.add(logits, batch.labels)

        stopwatch.switch("backward")
        (loss * self.scaler.scale if self.scaler else loss).backward()
        self.strategy.finish_gradients()

        stopwatch.switch("update")
        if self.scaler:
            gradients = (each.grad for each in self.net.parameters() if each.grad is not None)
            overflowed = self.scaler.overflowed(gradients)
            self.optimiser.step(rates, self.scaler.scale, overflowed)
            self.scaler.update(overflowed)
        else:
            self.optimiser.step(rates)
        return loss.detach()
