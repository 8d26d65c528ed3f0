"""A training step captured as one CUDA graph, which a GPU replays without waiting for Python."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from alexnet.errors import fall_back
from alexnet.parallel.context import ParallelContext

StepFunction = Callable[[Tensor], Tensor]

WARM_UP_STEPS = 2  # cuDNN picks its algorithms and Triton compiles, and neither can be captured


class GraphedStep:
    """Replays a step. If the capture fails, the step runs eagerly.

    The graph reads its batch from a fixed buffer and its learning rates from the optimizer's
    tensors, so its replays follow the schedule.
    """

    def __init__(self, context: ParallelContext) -> None:
        self._context = context
        self._has_failed = False
        self._graph: torch.cuda.CUDAGraph | None = None
        self._frozen: set[str] | None = None

    def __call__(self, step: StepFunction, buffer: Tensor, frozen: set[str]) -> Tensor:
        """`step` is not kept: a cycle with its owner would keep a finished run on the GPU."""
        if self._has_failed:
            return step(buffer)
        if frozen != self._frozen:
            self._start_over(buffer, set(frozen))
        self._input.copy_(buffer)
        if self._warm_up_steps:
            self._warm_up_steps -= 1
            return self._warm_up(step)
        if not self._graph and not self._capture(step):
            self._has_failed = True
            return step(buffer)
        assert self._graph
        ranks = self._context.ranks
        ranks.stopwatch.switch_to_replay(self._marks)
        ranks.link.bytes_sent += self._bytes_sent
        self._graph.replay()
        ranks.queue_barrier()  # NCCL's timeout does not cover the collectives within a graph
        return self._loss.clone()

    @property
    def is_captured(self) -> bool:
        return self._graph is not None

    def close(self) -> None:
        """A process group cannot end while a graph holds its collectives."""
        if self._graph:
            self._graph.reset()
        self._frozen = None

    def _start_over(self, buffer: Tensor, frozen: set[str]) -> None:
        """A frozen layer changes the work itself: it needs neither gradients nor an update."""
        torch.cuda.synchronize()  # the old graph may still be running
        self._frozen, self._graph, self._warm_up_steps = frozen, None, WARM_UP_STEPS
        self._input, self._stream = torch.empty_like(buffer), torch.cuda.Stream()

    def _warm_up(self, step: StepFunction) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = step(self._input)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss.clone()

    def _capture(self, step: StepFunction) -> bool:
        """Capturing runs nothing, so a failure leaves the weights as they were."""
        graph, ranks = torch.cuda.CUDAGraph(), self._context.ranks
        sent, pool = ranks.link.bytes_sent, torch.cuda.graph_pool_handle()
        # A failed capture would not switch back to this stream by itself.
        with fall_back("a CUDA graph"), torch.cuda.stream(torch.cuda.current_stream()):
            # The loader's threads go on pinning memory, which the default mode would forbid.
            capture = torch.cuda.graph(
                graph, pool, stream=self._stream, capture_error_mode="thread_local"
            )
            with capture, ranks.stopwatch.capturing() as self._marks:
                self._loss = step(self._input)
            self._graph = graph
        if not self._graph:  # torch 2.11 can leave the pool open, and would then free no buffer
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(ranks.device.index, pool)
        self._bytes_sent, ranks.link.bytes_sent = ranks.link.bytes_sent - sent, sent
        if not all(ranks.all_gather_object(self._graph is not None)):  # NCCL wants all or none
            self._graph = None
            self._context.abandon_gradients()
        return self._graph is not None
