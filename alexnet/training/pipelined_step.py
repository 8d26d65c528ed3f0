"""The training step under `parallel=pipeline`, where each rank holds some of the layers."""

from functools import cached_property, partial

from torch import Tensor

from alexnet.model.precision import DTYPES
from alexnet.parallel.pipeline import Pipeline
from alexnet.training.step import Batch, Step


class PipelinedStep(Step):
    def forward_and_backward(self, batch: Batch) -> tuple[Tensor | None, Tensor]:
        """The pipeline runs both passes for each micro-batch. Only its last stage has logits."""
        self._stopwatch.switch("forward")
        loss = partial(self.loss, mixup_weight=batch.mixup_weight)
        return self._pipeline.forward_and_backward(
            batch.images, batch.dropout_masks, batch.labels, loss
        )

    @cached_property
    def _pipeline(self) -> Pipeline:
        dtype = DTYPES[self.precision.name]
        return Pipeline(self.context, self._batch_size, dtype, self.forward, self.scaled)
