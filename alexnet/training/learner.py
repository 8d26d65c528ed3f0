"""One training step: forward, backward, update."""

from collections.abc import Mapping, Sequence

import torch.nn.functional as F
from torch import Tensor

from alexnet.devices import DTYPES, Precision, is_asynchronous
from alexnet.model.acceleration import accelerate
from alexnet.model.layers import Dropout
from alexnet.parallel._placement import Placement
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
        strategy: Placement,
        precision: Precision,
    ) -> None:
        self.strategy, self.precision = strategy, precision
        self._batch_size = config.train.batch_size
        self.net = strategy.build(config.model, classes, weights, precision.dtype)
        train = config.train
        rows = strategy.grid.rows_at_once(strategy.ranks.rank, self._batch_size)
        accelerate(
            self.net,
            DTYPES[precision.name],
            kernels=train.kernels,
            compile_for=rows if train.compile else None,
            unshuffle_conv1=train.unshuffle_conv1,
            dense_columns=train.dense_columns,
        )
        # A graph's rates are in fp32, which would spoil fp64's proofs.
        suits_graph = is_asynchronous(strategy.ranks.wire) and precision.name != "fp64"
        # gloo sends through the host, and a pipeline's schedule runs there.
        self.is_capturable = train.cuda_graph and suits_graph and not strategy.grid.cuts
        self.optimiser = Optimiser(self.net, config.recipe, self.is_capturable)
        self.scaler = LossScaler(strategy.ranks) if precision.name == "fp16" else None
        self.errors = ErrorCounter(strategy)
        dropouts = [each for each in self.net.modules() if isinstance(each, Dropout)]
        self._unmasked = [] if config.recipe.dropout_masks else dropouts
        self._module = strategy.wrap(self.net)
        self._pipeline = None
        if strategy.grid.cuts:
            from alexnet.parallel._pipeline import Pipeline  # which takes seconds to import

            sizes = config.model, len(classes), self._batch_size, DTYPES[precision.name]
            self._pipeline = Pipeline(strategy, *sizes, self._forward, self._scaled_loss)

    def step(self, batch: Batch, rates: Mapping[str, float]) -> Tensor:
        """Return this rank's share of the batch's mean loss, without waiting for the device."""
        stopwatch = self.strategy.ranks.stopwatch
        stopwatch.switch("forward")
        self.net.train().zero_grad()
        frozen = self.optimiser.frozen(rates)
        for name, parameter in self.net.named_parameters():
            parameter.requires_grad_(name not in frozen)
        for dropout in self._unmasked:
            dropout.eval()
        if self._pipeline:
            loss = self._pipeline.step(batch.images, batch.keep, batch.labels)
        else:
            loss = self._scaled_loss(self._forward(batch.images, batch.keep), batch.labels)
            stopwatch.switch("backward")
            if loss.requires_grad:  # it does not if every layer is frozen
                loss.backward()
        self.strategy.finish_gradients()

        stopwatch.switch("update")
        if self.scaler:
            loss = loss.detach() / self.scaler.scale  # a power of two, so this is exact
            gradients = (each.grad for each in self.net.parameters() if each.grad is not None)
            overflowed = self.scaler.overflowed(gradients)
            self.optimiser.step(rates, self.scaler.scale, overflowed)
            self.scaler.update(overflowed)
        else:
            self.optimiser.step(rates)
        return loss.detach()

    def _forward(self, images: Tensor, keep: Sequence[Tensor]) -> Tensor:
        with self.precision.autocast():
            outputs: Tensor = self._module(images, keep)
        return outputs

    def _scaled_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        logits = logits.to(self.precision.dtype)
        self.errors.add(logits, labels)
        loss = F.cross_entropy(logits, labels, reduction="sum") / self._batch_size
        return loss * self.scaler.scale if self.scaler else loss
