"""A stage's forward and backward passes over the micro-batches, by PyTorch's schedules."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from alexnet.parallel.collectives import Ranks, channels_first, channels_last
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.plan import LayerPlan

Forward = Callable[[Tensor, Sequence[Tensor]], Tensor]


class Pipeline:
    def __init__(
        self,
        context: ParallelContext,
        batch_size: int,
        dtype: torch.dtype,
        forward: Forward,
        loss: Callable[[Tensor, Tensor], Tensor],
    ) -> None:
        """`dtype` is that of the maps. `forward` runs this rank's layers, and `loss` is a sum."""
        plan, stages = context.plan, context.stages
        self._ranks, self._loss = stages, loss
        self._loss_dtype = torch.promote_types(dtype, torch.float32)
        rows = plan.rows_at_once(context.ranks.rank, batch_size)

        def leaving(last: LayerPlan) -> tuple[int, ...]:
            channels, *sides = last.layer.output
            return *sides, channels // plan.mesh.count(last.output_axes)

        # With the shapes given, PyTorch does not run a trial step to find them. The first stage's
        # input is not sent, and neither is the last one's output.
        last_layers = {each.stage: each for each in plan.layers}.values()
        shapes = [(), *map(leaving, last_layers)][stages.rank : stages.rank + 2]
        module = _Ends(forward, stages, self._loss_dtype if stages.is_last else dtype)
        taken, given = [
            torch.empty((rows, *shape), dtype=each, device="meta", requires_grad=True)
            for shape, each in zip(shapes, (dtype, module.dtype), strict=True)
        ]
        stage = _Stage(
            module, stages.rank, stages.size, stages.wire, taken, given, group=stages.group
        )
        stage.ranks = stages
        # 1F1B frees a micro-batch's maps early, but needs one for each stage to start with.
        schedule = Schedule1F1B if plan.micro_batches >= stages.size else ScheduleGPipe
        self._schedule = schedule(stage, plan.micro_batches, self._timed_loss, scale_grads=False)

    def step(self, images: Tensor, keep: Sequence[Tensor], labels: Tensor) -> Tensor:
        """Accumulate the gradients. Return the loss on the last stage, and 0 on the others."""
        losses: list[Tensor] = []
        self._ranks.stopwatch.switch("communication")  # whatever the passes leave is waiting
        inputs = [images] if self._ranks.is_first else []
        # The schedule cuts keyword arguments into micro-batches too.
        masks: dict[str, Any] = {f"mask{index}": each for index, each in enumerate(keep)}
        self._schedule.step(*inputs, target=labels, losses=losses, return_outputs=False, **masks)
        self._ranks.stopwatch.switch("backward")
        return torch.stack(losses).sum() if losses else labels.new_zeros((), dtype=self._loss_dtype)

    def _timed_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        with self._ranks.stopwatch.detour("forward"):
            return self._loss(logits, labels)


class _Ends(nn.Module):
    """Makes what passes between stages contiguous, and puts it where the backend can send it."""

    def __init__(self, forward: Forward, stages: Ranks, dtype: torch.dtype) -> None:
        super().__init__()
        self._forward, self._stages, self.dtype = forward, stages, dtype

    def forward(self, x: Tensor, **masks: Tensor) -> Tensor:
        stages, keep = self._stages, list(masks.values())
        x = self._forward(x if stages.is_first else channels_first(x.to(stages.device)), keep)
        x = channels_last(x).to(stages.device if stages.is_last else stages.wire, self.dtype)
        if not x.requires_grad:  # the schedule runs a backward pass even through a frozen stage
            x = x.detach().requires_grad_()
        return x.flatten().contiguous().view(x.shape)  # PyTorch 2.11 checks even unused strides


class _Stage(PipelineStage):
    """Times the passes, and counts what they send."""

    ranks: Ranks

    def forward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        with self.ranks.stopwatch.detour("forward"):
            return super().forward_one_chunk(*args, **kwargs)

    def backward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        with self.ranks.stopwatch.detour("backward"):
            return super().backward_one_chunk(*args, **kwargs)

    def get_fwd_send_ops(self, fwd_chunk_id: int) -> list[dist.P2POp]:
        return self._admitted(super().get_fwd_send_ops(fwd_chunk_id))

    def get_bwd_send_ops(self, bwd_chunk_id: int) -> list[dist.P2POp]:
        return self._admitted(super().get_bwd_send_ops(bwd_chunk_id))

    def _admitted(self, sends: list[dist.P2POp]) -> list[dist.P2POp]:
        for send in sends:
            self.ranks.admit(send.tensor, on=self.ranks.wire)
        return sends
