"""Summing the gradients of replicas: ranks that hold the same weights, but see other images.

The sum starts during the backward pass. The paper's two columns are no replicas, and need none.

`DistributedDataParallel` reduces a whole net over one group, through a copy. Here each parameter
has its own group, and a large gradient is reduced in place.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from alexnet.errors import require
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.stopwatch import Stopwatch

LARGE_BYTES = 2**20  # smaller gradients wait for the end, and travel together in a bucket


class Reducer:
    def __init__(self, groups: Mapping[Tensor, Ranks], passes: int, stopwatch: Stopwatch) -> None:
        """A gradient is complete after `passes` backward passes, one for each micro-batch."""
        self._groups, self._passes, self._stopwatch = groups, passes, stopwatch
        self._large = [each for each in reversed(list(groups)) if each.nbytes >= LARGE_BYTES]
        self._small: dict[Ranks, list[Tensor]] = {}
        for parameter, ranks in groups.items():
            if parameter.nbytes < LARGE_BYTES:
                self._small.setdefault(ranks, []).append(parameter)
            elif parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self._arrived)
        self.reset()

    def finish(self) -> None:
        """Send what is left, and wait. On a GPU it is the stream that waits, and not the host."""
        # Another rank's images may have reached a parameter that this rank's did not.
        unused = [each for each in self._groups if each.requires_grad and each.grad is None]
        for parameter in unused:
            parameter.grad = torch.zeros_like(parameter)
        while self._queue:
            self._start(self._queue.popleft())
        buckets, self._stopwatch.layer = [], ""
        for ranks, parameters in self._small.items():
            if gradients := [_flat_view(p.grad) for p in parameters if p.grad is not None]:
                buckets.append((gradients, bucket := torch.cat(gradients)))
                self._under_way.append(ranks.start_all_reduce(bucket))
        if self._under_way:
            with self._stopwatch.detour("communication"):
                for wait in self._under_way:
                    wait()
        for gradients, bucket in buckets:
            torch._foreach_copy_(gradients, bucket.split([len(each) for each in gradients]))
        for parameter in unused:
            if parameter.grad is not None and not parameter.grad.any():
                parameter.grad = None
        self.reset()

    def reset(self) -> None:
        self._queue = deque(self._large)
        self._arrivals: Counter[Tensor] = Counter()
        self._under_way: list[Callable[[], object]] = []

    def _arrived(self, parameter: Tensor) -> None:
        self._arrivals[parameter] += 1
        require(
            self._arrivals[parameter] <= self._passes,
            "A gradient changed after it was sent. In activation checkpoints, set "
            "use_reentrant=False.",
        )
        # NCCL matches collectives by their order, so all ranks send in the queue's order.
        queue = self._queue
        while queue and (self._arrivals[queue[0]] == self._passes or not queue[0].requires_grad):
            self._start(queue.popleft())

    def _start(self, parameter: Tensor) -> None:
        if parameter.grad is not None:
            ranks = self._groups[parameter]
            self._under_way.append(ranks.start_all_reduce(_flat_view(parameter.grad)))


def _flat_view(gradient: Tensor) -> Tensor:
    """A gradient has the memory format of its parameter, on every rank."""
    return gradient.as_strided([gradient.numel()], [1])
