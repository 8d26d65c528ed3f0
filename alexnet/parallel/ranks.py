"""Every collective goes through here, where it is timed, counted and held to NCCL's rules."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from alexnet.stopwatch import Stopwatch

T = TypeVar("T")


class Ranks:
    """This process and its peers. With `size` 1 it needs no process group."""

    def __init__(self, device: torch.device, rank: int = 0, size: int = 1) -> None:
        self.device, self.rank, self.size = device, rank, size
        self.stopwatch = Stopwatch(device)
        self.bytes_sent = 0.0  # by this rank, while the stopwatch ran
        # gloo has only some collectives for GPU tensors, so they travel through the host.
        self._wire = torch.device("cpu") if size > 1 and dist.get_backend() == "gloo" else device

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def own(self, count: int) -> slice:
        """This rank's share of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def concatenate(self, part: Tensor, dim: int) -> Tensor:
        """All ranks' parts, on every rank."""
        with self._sending(part, copies=self.size - 1) as sent:
            parts = [torch.empty_like(sent) for _ in range(self.size)]
            dist.all_gather(parts, sent)
            return torch.cat(parts, dim).to(self.device)

    def sum_and_keep_own(self, whole: Tensor, dim: int) -> Tensor:
        """This rank's part of the sum over ranks."""
        parts = torch.stack(whole.chunk(self.size, dim)).contiguous()
        with self._sending(parts, copies=(self.size - 1) / self.size) as sent:
            received = torch.empty_like(sent)
            dist.all_to_all_single(received, sent)
            return received.sum(0).to(self.device, whole.dtype)

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size == 1:
            return tensor
        with self._sending(tensor.clone(), copies=self._ring_copies) as sent:
            dist.all_reduce(sent)
            return sent.to(self.device)

    def start_sum(self, tensor: Tensor) -> "torch.futures.Future[Tensor]":
        """Sum in place, in the background."""
        self._admit(tensor, copies=self._ring_copies)
        work = dist.all_reduce(tensor, async_op=True)
        summed: torch.futures.Future[Tensor] = work.get_future().then(lambda done: done.value()[0])
        return summed

    def collect(self, part: Tensor, dim: int) -> Tensor | None:
        """All ranks' parts, on the first rank's CPU."""
        with self._sending(part, copies=1) as sent:
            parts = [torch.empty_like(sent) for _ in range(self.size)] if self.is_first else None
            dist.gather(sent, parts)
            return torch.cat([each.cpu() for each in parts], dim) if parts else None

    def everyones(self, value: T) -> list[T]:
        """Each rank's small Python object, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    @property
    def _ring_copies(self) -> float:
        return 2 * (self.size - 1) / self.size

    @contextmanager
    def _sending(self, tensor: Tensor, copies: float) -> Iterator[Tensor]:
        self._admit(tensor, copies)
        with self.stopwatch.detour("communication"):
            yield tensor.to(self._wire)

    def _admit(self, tensor: Tensor, copies: float) -> None:
        # gloo would accept these, and the fault would show only on GPUs.
        if tensor.device != self.device or not tensor.is_contiguous():
            raise ValueError(f"NCCL needs a contiguous tensor on {self.device}.")
        if self.stopwatch.phase:
            self.bytes_sent += copies * tensor.nbytes
