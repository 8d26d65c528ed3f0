"""Summing gradients over the ranks that divide the batch, while the backward pass goes on.

`DistributedDataParallel` sums a whole net over one group, through a copy. Here each layer has its
own group, and a large gradient is summed where it lies.
"""

from collections import Counter, deque
from collections.abc import Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from alexnet.parallel._exchanges import channels_last
from alexnet.parallel.ranks import Ranks

LARGE_BYTES = 2**20  # smaller gradients wait for the end, and travel together


class GradientSums:
    def __init__(self, groups: Mapping[Tensor, Ranks], passes: int | None) -> None:
        """A gradient is complete after `passes` backward passes; with None, only at `finish`."""
        self._groups, self._passes = groups, passes
        self._large = [each for each in reversed(list(groups)) if each.nbytes >= LARGE_BYTES]
        self._small: dict[Ranks, list[Tensor]] = {}
        for parameter, ranks in groups.items():
            if parameter.nbytes < LARGE_BYTES:
                self._small.setdefault(ranks, []).append(parameter)
            elif passes and parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self._arrived)
        self.reset()

    def finish(self) -> None:
        """Send what is left, and wait. On a GPU it is the stream that waits, and not the host."""
        while self._queue:
            self._start(self._queue.popleft())
        bundles = []
        for ranks, parameters in self._small.items():
            if gradients := [_as_it_lies(p.grad) for p in parameters if p.grad is not None]:
                bundles.append((gradients, bundle := torch.cat(gradients)))
                self._under_way.append((ranks, ranks.start_all_reduce(bundle)))
        for ranks, work in self._under_way:
            with ranks.stopwatch.detour("communication"):
                work.wait()
        for gradients, bundle in bundles:
            torch._foreach_copy_(gradients, bundle.split([len(each) for each in gradients]))
        self.reset()

    def reset(self) -> None:
        self._queue = deque(self._large)
        self._arrivals: Counter[Tensor] = Counter()
        self._under_way: list[tuple[Ranks, dist.Work]] = []

    def _arrived(self, parameter: Tensor) -> None:
        # NCCL pairs collectives by their order, so that is fixed, whatever routes the layers take.
        self._arrivals[parameter] += 1
        queue = self._queue
        while queue and (self._arrivals[queue[0]] == self._passes or not queue[0].requires_grad):
            self._start(queue.popleft())

    def _start(self, parameter: Tensor) -> None:
        if parameter.grad is not None:
            ranks = self._groups[parameter]
            self._under_way.append((ranks, ranks.start_all_reduce(_as_it_lies(parameter.grad))))


def _as_it_lies(gradient: Tensor) -> Tensor:
    """A flat view. A gradient has the memory format of its parameter, on every rank."""
    return (gradient if gradient.is_contiguous() else channels_last(gradient)).view(-1)
