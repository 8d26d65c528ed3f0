"""The collectives. What a step sends is timed, counted, and checked as NCCL requires."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from typing import Any, Self, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from alexnet.devices import copy_to_host
from alexnet.parallel.stopwatch import Stopwatch

T = TypeVar("T")


class Ranks:
    """This process and its peers. With `size` 1 it needs no process group."""

    def __init__(
        self, device: torch.device, rank: int = 0, size: int = 1, timeout: timedelta | None = None
    ) -> None:
        self.device, self.rank, self.size = device, rank, size
        self.group: dist.ProcessGroup | None = None  # None is the whole world
        self.stopwatch = Stopwatch(device)
        self.bytes_sent = 0.0  # by this rank in any group, while the stopwatch ran
        # gloo has only some collectives for GPU tensors, so they travel through the host.
        self.wire = torch.device("cpu") if size > 1 and dist.get_backend() == "gloo" else device
        self._world, self._timeout = self, timeout

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def is_last(self) -> bool:
        return self.rank == self.size - 1

    def mesh(self, sizes: Mapping[str, int]) -> "dist.device_mesh.DeviceMesh":
        """All ranks must call this together."""
        shape, names = tuple(sizes.values()), tuple(sizes)
        return dist.init_device_mesh(self.wire.type, shape, mesh_dim_names=names)

    def within(self, group: "dist.ProcessGroup | None") -> Self:
        """The ranks of a smaller group; or, with none, this one alone."""
        few = copy(self)
        few.group = group
        few.rank, few.size = (group.rank(), group.size()) if group else (0, 1)
        if group and self._timeout:  # a mesh gives its groups PyTorch's default
            group.set_timeout(self._timeout)
        return few

    def all_gather(self, part: Tensor, dim: int) -> Tensor:
        """All ranks' parts, joined along `dim`."""
        with self._sending(part, copies=self.size - 1) as sent:
            parts = [torch.empty_like(sent) for _ in range(self.size)]
            dist.all_gather(parts, sent, self.group)
            return torch.cat(parts, dim).to(self.device)

    def reduce_scatter(self, whole: Tensor, dim: int) -> Tensor:
        """This rank's part of the sum over ranks. An all-to-all does it in both gloo and NCCL."""
        parts = torch.stack(whole.chunk(self.size, dim)).contiguous()
        with self._sending(parts, copies=(self.size - 1) / self.size) as sent:
            received = torch.empty_like(sent)
            dist.all_to_all_single(received, sent, group=self.group)
            return received.sum(0).to(self.device, whole.dtype)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over ranks."""
        if self.size == 1:
            return tensor
        with self._sending(tensor.clone(), copies=self._ring_copies) as sent:
            dist.all_reduce(sent, group=self.group)
            return sent.to(self.device)

    def start_all_reduce(self, tensor: Tensor) -> "dist.Work":
        """Sum in place, in the background."""
        self.admit(tensor, copies=self._ring_copies)
        work: dist.Work = dist.all_reduce(tensor, group=self.group, async_op=True)
        return work

    def gather(self, part: Tensor, dim: int) -> Tensor | None:
        """A copy of all ranks' parts, on the first rank's CPU."""
        if self.size == 1:
            return copy_to_host(part)
        with self._sending(part, copies=1) as sent:
            parts = [torch.empty_like(sent) for _ in range(self.size)] if self.is_first else None
            dist.gather(sent, parts, group=self.group, group_dst=0)
            return copy_to_host(torch.cat(parts, dim)) if parts else None

    def broadcast(self, tensor: Tensor | None, source: int) -> Tensor:
        """The source's tensor. The others need not know its shape, so this waits for the device."""
        forms = self.all_gather_object(None if tensor is None else (tensor.shape, tensor.dtype))
        if self.rank != source or tensor is None:
            shape, dtype = cast(tuple[torch.Size, torch.dtype], forms[source])
            tensor = torch.empty(shape, dtype=dtype, device=self.device)
        with self._sending(tensor, copies=(self.size - 1) * (self.rank == source)) as sent:
            dist.broadcast(sent, group=self.group, group_src=source)
            return sent.to(self.device)

    def all_gather_object(self, value: T) -> list[T]:
        """Each rank's small Python object, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def barrier(self) -> None:
        self.all_gather_object(None)

    def queue_barrier(self) -> None:
        """A barrier in the device's queue, which the host does not wait for.

        NCCL's timeout then covers all that was queued before it. `barrier` cannot do that: it
        starts with a copy to the device, which would wait for that work with no limit.
        """
        if self.size > 1:
            dist.all_reduce(torch.zeros(1, device=self.wire), group=self.group)

    def admit(self, tensor: Tensor, copies: float = 1, on: torch.device | None = None) -> None:
        """Count a tensor that is about to be sent."""
        # gloo would accept these, and the fault would show only on GPUs.
        if tensor.device != (on or self.device) or not tensor.is_contiguous():
            raise ValueError(f"NCCL needs a contiguous tensor on {self.device}.")
        if self.stopwatch.phase:
            self._world.bytes_sent += copies * tensor.nbytes

    @property
    def _ring_copies(self) -> float:
        return 2 * (self.size - 1) / self.size

    @contextmanager
    def _sending(self, tensor: Tensor, copies: float) -> Iterator[Tensor]:
        self.admit(tensor, copies)
        with self.stopwatch.detour("communication"):
            yield tensor.to(self.wire)


def all_gather(ranks: Ranks, part: Tensor, dim: int) -> Tensor:
    """Concatenate the ranks' parts. Each rank uses all of them, so backward is a reduce-scatter."""
    whole: Tensor = _AllGather.apply(part, ranks, dim)
    return whole


def all_reduce(ranks: Ranks, term: Tensor) -> Tensor:
    """Sum the ranks' terms, in at least fp32.

    Every rank computes the same loss from the sum, so the backward pass sends nothing.
    """
    wide = term.to(torch.promote_types(term.dtype, torch.float32))
    total: Tensor = _AllReduce.apply(wide, ranks)
    return total


def channels_last(x: Tensor) -> Tensor:
    """View N×C×H×W maps as N×H×W×C, their order in memory, so that they are sent uncopied."""
    return x.movedim(1, -1)


def channels_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)


class _AllGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, ranks: Ranks, dim: int) -> Tensor:
        ctx.ranks, ctx.dim = ranks, dim
        return ranks.all_gather(part.contiguous(), dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.ranks.reduce_scatter(gradient, ctx.dim), None, None


class _AllReduce(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, term: Tensor, ranks: Ranks) -> Tensor:
        return ranks.all_reduce(term.contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
