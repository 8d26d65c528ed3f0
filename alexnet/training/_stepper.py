"""From a step's parcel to its loss: eagerly, or as one CUDA graph."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from alexnet.errors import fall_back
from alexnet.model.acceleration import describe_routes
from alexnet.parallel._grid import Grid
from alexnet.training.feed import Feed
from alexnet.training.learner import Learner

WARM_UP_STEPS = 2  # cuDNN picks its algorithms and Triton compiles, and neither can be captured


class Stepper:
    """The graph reads a fixed buffer and the optimiser's rates, so it follows the schedule."""

    def __init__(self, learner: Learner, feed: Feed) -> None:
        self._learner, self._feed = learner, feed
        self._captures = learner.is_capturable
        self._graph: torch.cuda.CUDAGraph | None = None
        self._frozen: set[str] | None = None

    def __call__(self, parcel: Tensor, rates: Mapping[str, float]) -> Tensor:
        """Return this rank's share of the loss, without waiting for the device."""
        if not self._captures:
            return self._step(parcel, rates)
        if (frozen := self._learner.optimiser.frozen(rates)) != self._frozen:
            self._start_over(parcel, frozen)
        self._input.copy_(parcel)
        self._learner.optimiser.set_rates(rates)
        if self._warm_up_steps:
            self._warm_up_steps -= 1
            return self._warm_up(rates)
        if not self._graph and not self._capture(rates):
            self._captures = False
            return self._step(parcel, rates)
        assert self._graph
        ranks = self._learner.strategy.ranks
        ranks.stopwatch.switch_to_replay(self._marks)
        ranks.bytes_sent += self._bytes_sent
        self._graph.replay()
        ranks.queue_barrier()  # NCCL's timeout does not cover the collectives within a graph
        return self._loss.clone()

    def close(self) -> None:
        """A process group cannot end while a graph holds its collectives."""
        if self._graph:
            self._graph.reset()
        self._frozen = None

    def routes(self) -> dict[str, Any]:
        """For the run's record: what has run on every rank that holds the layer.

        What it does not name took the plain route somewhere. All ranks must call this together.
        """
        own = {
            **({"input": "triton"} if self._feed.is_fused else {}),
            **describe_routes(self._learner.net),
            "step": "CUDA graph" if self._graph else "eager",
        }
        placement = self._learner.strategy
        return agreed_routes(placement.ranks.all_gather_object(own), placement.grid)

    def _step(self, parcel: Tensor, rates: Mapping[str, float]) -> Tensor:
        return self._learner.step(self._feed.unpack(parcel), rates)

    def _start_over(self, parcel: Tensor, frozen: set[str]) -> None:
        """A frozen layer changes the work itself: it needs neither gradients nor an update."""
        torch.cuda.synchronize()  # the old graph may still be running
        self._frozen, self._graph, self._warm_up_steps = frozen, None, WARM_UP_STEPS
        self._input, self._stream = torch.empty_like(parcel), torch.cuda.Stream()

    def _warm_up(self, rates: Mapping[str, float]) -> Tensor:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(self._input, rates)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss.clone()

    def _capture(self, rates: Mapping[str, float]) -> bool:
        """Capturing runs nothing, so a failure leaves the weights as they were."""
        graph, ranks = torch.cuda.CUDAGraph(), self._learner.strategy.ranks
        sent, pool = ranks.bytes_sent, torch.cuda.graph_pool_handle()
        # A failed capture would not switch back to this stream by itself.
        with fall_back("a CUDA graph"), torch.cuda.stream(torch.cuda.current_stream()):
            # The loader's threads go on pinning memory, which the default mode would forbid.
            capture = torch.cuda.graph(
                graph, pool, stream=self._stream, capture_error_mode="thread_local"
            )
            with capture, ranks.stopwatch.capturing() as self._marks:
                self._loss = self._step(self._input, rates)
            self._graph = graph
        if not self._graph:  # torch 2.11 can leave the pool open, and would then free no parcel
            with suppress(RuntimeError):
                torch._C._cuda_endAllocateToPool(ranks.device.index, pool)
        self._bytes_sent, ranks.bytes_sent = ranks.bytes_sent - sent, sent
        if not all(ranks.all_gather_object(self._graph is not None)):  # NCCL wants all or none
            self._graph = None
            self._learner.strategy.abandon_gradients()
        return self._graph is not None


def agreed_routes(by_rank: Sequence[Mapping[str, str]], grid: Grid) -> dict[str, str]:
    def holders(part: str) -> list[Mapping[str, str]]:
        layer = part.removeprefix("after_") if "conv" in part else "conv1"
        return [each for rank, each in enumerate(by_rank) if grid.holds(rank, layer)]

    return {
        part: route
        for routes in by_rank
        for part, route in routes.items()
        if all(each.get(part) == route for each in holders(part))
    }
