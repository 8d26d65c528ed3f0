"""A stage's forward and backward passes over the micro-batches, by PyTorch's schedules."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from alexnet.parallel.collectives import Ranks, channels_first, channels_last, require_sendable
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.plan import LayerPlan

Forward = Callable[[Tensor, Sequence[Tensor]], Tensor]
Loss = Callable[[Tensor, Tensor], Tensor]


class Pipeline:
    def __init__(
        self,
        context: ParallelContext,
        batch_size: int,
        dtype: torch.dtype,
        forward: Forward,
        scale_loss: Callable[[Tensor], Tensor],
    ) -> None:
        """`dtype` is that of the maps, and `forward` runs this rank's layers."""
        plan, stages = context.plan, context.stages
        self._ranks, self._scale_loss = stages, scale_loss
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
        self._stage = stage = _Stage(
            module,
            stages.rank,
            stages.size,
            stages.sending_device,
            taken,
            given,
            group=stages.group,
        )
        stage.ranks, stage.under_way = stages, []
        stage.last_layer = [*plan.cuts, plan.trace.weighted[-1].name][stages.rank]
        # 1F1B frees a micro-batch's maps early, but needs one for each stage to start with.
        schedule = Schedule1F1B if plan.micro_batches >= stages.size else ScheduleGPipe
        self._schedule = schedule(stage, plan.micro_batches, self._add_loss, scale_grads=False)

    def forward_and_backward(
        self, images: Tensor, keep: Sequence[Tensor], labels: Tensor, loss: Loss
    ) -> tuple[Tensor | None, Tensor]:
        """Return the logits and the summed loss, which only the last stage has."""
        self._loss, self._total = loss, labels.new_zeros((), dtype=self._loss_dtype)
        self._ranks.stopwatch.switch("communication")  # whatever the passes leave is waiting
        # The schedule cuts keyword arguments into micro-batches too. PyTorch 2.11 would check the
        # shape of a positional one.
        inputs: dict[str, Any] = {f"mask{index}": each for index, each in enumerate(keep)}
        inputs |= {"images": images} if self._ranks.is_first else {}
        logits = self._schedule.step(target=labels, **inputs)
        while self._stage.under_way:
            self._stage.under_way.pop().result()
        self._ranks.stopwatch.switch("backward")
        return logits, self._total

    def _add_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        with self._ranks.stopwatch.detour("forward"):
            loss = self._loss(logits, labels)
            self._total += loss.detach()
            return self._scale_loss(loss)


class _Ends(nn.Module):
    """Makes what passes between stages contiguous, and puts it where the backend can send it."""

    def __init__(self, forward: Forward, stages: Ranks, dtype: torch.dtype) -> None:
        super().__init__()
        self._forward, self._stages, self.dtype = forward, stages, dtype

    def forward(self, *maps: Tensor, **inputs: Tensor) -> Tensor:
        stages = self._stages
        x = inputs.pop("images") if stages.is_first else channels_first(maps[0].to(stages.device))
        x = channels_last(self._forward(x, list(inputs.values())))
        x = x.to(stages.device if stages.is_last else stages.sending_device, self.dtype)
        if not x.requires_grad:  # the schedule runs a backward pass even through a frozen stage
            x = x.detach().requires_grad_()
        return x.flatten().contiguous().view(x.shape)  # PyTorch 2.11 checks even unused strides


class _Stage(PipelineStage):
    """Times the passes, and takes what they send through the rank's link."""

    ranks: Ranks
    last_layer: str
    under_way: list[Future[None]]

    def forward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        with self.ranks.stopwatch.detour("forward"):
            return super().forward_one_chunk(*args, **kwargs)

    def backward_one_chunk(self, *args: Any, **kwargs: Any) -> Any:
        self.ranks.stopwatch.layer = self.last_layer
        with self.ranks.stopwatch.detour("backward"):
            return super().backward_one_chunk(*args, **kwargs)

    def get_fwd_send_ops(self, fwd_chunk_id: int) -> list[dist.P2POp]:
        return self._send(super().get_fwd_send_ops(fwd_chunk_id), "activations")

    def get_bwd_send_ops(self, bwd_chunk_id: int) -> list[dist.P2POp]:
        return self._send(super().get_bwd_send_ops(bwd_chunk_id), "activation gradients")

    def get_fwd_recv_ops(self, fwd_chunk_id: int) -> list[dist.P2POp]:
        return self._receive(super().get_fwd_recv_ops(fwd_chunk_id))

    def get_bwd_recv_ops(self, bwd_chunk_id: int) -> list[dist.P2POp]:
        return self._receive(super().get_bwd_recv_ops(bwd_chunk_id))

    @property
    def _sends_by_itself(self) -> bool:
        """What the schedule sends can be neither slowed down nor timed."""
        return self.ranks.link.is_emulated or self.ranks.link.record is not None

    def _send(self, sends: list[dist.P2POp], what: str) -> list[dist.P2POp]:
        """Return the sends that are left to the schedule."""
        link = self.ranks.link
        for each in sends:
            require_sendable(each.tensor, self.ranks.sending_device)
            link.count(each.tensor.nbytes)
            if self._sends_by_itself:
                send = partial(dist.send, dst=each.peer, group=each.group)
                maps, token = partial(send, each.tensor), partial(send, torch.zeros(1))
                self.under_way.append(link.send(maps, token, each.tensor.nbytes, what))
        return [] if self._sends_by_itself else sends

    def _receive(self, receives: list[dist.P2POp]) -> list[dist.P2POp]:
        """The link's barrier is a token here, which comes before the maps and again after them."""
        if not (receives and self._sends_by_itself):
            return receives
        (maps,) = receives
        before, after = (
            dist.P2POp(dist.irecv, t, maps.peer, maps.group) for t in torch.zeros(2, 1)
        )
        return [before, maps, after]
