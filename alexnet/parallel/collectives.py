"""The exchanges between ranks, which PyTorch calls collectives. Each is timed and counted."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from datetime import timedelta
from functools import partial
from typing import Any, Self, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from alexnet.memory import copy_to_host
from alexnet.parallel.link import Link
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
        self.link = Link(self.stopwatch)
        # gloo has only some collectives for GPU tensors, so they travel through the host.
        uses_gloo = size > 1 and dist.get_backend() == "gloo"
        self.sending_device = torch.device("cpu") if uses_gloo else device
        self._timeout = timeout

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def is_last(self) -> bool:
        return self.rank == self.size - 1

    def mesh(self, sizes: Mapping[str, int]) -> "dist.device_mesh.DeviceMesh":
        """All ranks must call this together."""
        shape, names = tuple(sizes.values()), tuple(sizes)
        return dist.init_device_mesh(self.sending_device.type, shape, mesh_dim_names=names)

    def within(self, group: "dist.ProcessGroup | None") -> Self:
        """The ranks of a smaller group. Without a group, this rank alone."""
        few = copy(self)
        few.group = group
        few.rank, few.size = (group.rank(), group.size()) if group else (0, 1)
        if group and self._timeout:  # a mesh gives its groups PyTorch's default
            group.set_timeout(self._timeout)
        return few

    def all_gather(self, part: Tensor, dim: int) -> Tensor:
        """All ranks' parts, joined along `dim`."""
        with self._sending(part) as sent:
            parts = list(self._swap(sent.expand(self.size - 1, *sent.shape).contiguous()))
            parts.insert(self.rank, sent)
            return torch.cat(parts, dim).to(self.device)

    def share_input(self, rows: Tensor) -> Tensor:
        """All ranks' rows. They are no exchange of the net's, so the link does not count them."""
        if self.size == 1:
            return rows
        require_sendable(rows, self.device)
        sent = rows.to(self.sending_device)
        whole = sent.new_empty(self.size * len(sent), *sent.shape[1:])
        dist.all_gather(list(whole.chunk(self.size)), sent, self.group)
        return whole.to(self.device)

    def reduce_scatter(self, whole: Tensor, dim: int) -> Tensor:
        """This rank's part of the sum over ranks."""
        parts = list(whole.chunk(self.size, dim))
        own = parts.pop(self.rank)
        with self._sending(torch.stack(parts).contiguous()) as sent:
            return sum(self._swap(sent).to(self.device), start=own)

    def _swap(self, sent: Tensor) -> Tensor:
        """Send a row to each other rank, and return one from each.

        gloo's own all-gather takes twice as long as this all-to-all, which NCCL has too.
        """
        received, rows = torch.empty_like(sent), [int(r != self.rank) for r in range(self.size)]
        swap = partial(dist.all_to_all_single, output_split_sizes=rows, input_split_sizes=rows)
        self._run(swap, received, sent, size=sent.nbytes)
        return received

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over ranks."""
        if self.size == 1:
            return tensor
        with self._sending(tensor.clone()) as sent:
            self._run(dist.all_reduce, sent, size=self._ring_bytes(sent))
            return sent.to(self.device)

    def start_all_reduce(self, gradient: Tensor) -> Callable[[], object]:
        """Sum in place, in the background. Return a function that waits for the sum."""
        require_sendable(gradient, self.device)
        self.link.count(size := self._ring_bytes(gradient))
        all_reduce = partial(dist.all_reduce, gradient, group=self.group)
        if self.link.is_emulated:
            return self.link.send(all_reduce, self._plain_barrier, size, "weight gradients").result
        stop_timing = self.link.start_timing(size, "weight gradients")
        work = all_reduce(async_op=True)
        if self.link.record is None:
            return work.wait
        timed = work.get_future().then(lambda _: stop_timing())
        return lambda: (work.wait(), timed.wait())

    def gather(self, part: Tensor, dim: int) -> Tensor | None:
        """A copy of all ranks' parts, on the first rank's CPU."""
        if self.size == 1:
            return copy_to_host(part)
        with self._sending(part) as sent:
            parts = [torch.empty_like(sent) for _ in range(self.size)] if self.is_first else None
            dist.gather(sent, parts, group=self.group, group_dst=0)
            return copy_to_host(torch.cat(parts, dim)) if parts else None

    def broadcast(self, tensor: Tensor | None, source: int) -> Tensor:
        """The source's tensor. The others need not know its shape, so this waits for the device."""
        forms = self.all_gather_object(None if tensor is None else (tensor.shape, tensor.dtype))
        if self.rank != source or tensor is None:
            shape, dtype = cast(tuple[torch.Size, torch.dtype], forms[source])
            tensor = torch.empty(shape, dtype=dtype, device=self.device)
        with self._sending(tensor) as sent:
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
            dist.all_reduce(torch.zeros(1, device=self.sending_device), group=self.group)

    def _plain_barrier(self) -> None:
        dist.barrier(self.group)

    def _ring_bytes(self, tensor: Tensor) -> float:
        """What each rank sends in a ring all-reduce."""
        return 2 * (self.size - 1) / self.size * tensor.nbytes

    @contextmanager
    def _sending(self, tensor: Tensor) -> Iterator[Tensor]:
        require_sendable(tensor, self.device)
        with self.stopwatch.detour("communication"):
            yield tensor.to(self.sending_device)

    def _run(self, collective: Callable[..., object], *tensors: object, size: float) -> None:
        """Run a collective of a training step, in which this rank sends `size` bytes."""
        self.link.count(size)
        exchange = partial(collective, *tensors, group=self.group)
        what = "activation gradients" if is_backward_pass() else "activations"
        if self.link.is_emulated:
            self.link.send(exchange, self._plain_barrier, size, what).result()
        else:
            stop_timing = self.link.start_timing(size, what)
            exchange()
            stop_timing()


def is_backward_pass() -> bool:
    return torch._C._current_graph_task_id() >= 0


def require_sendable(tensor: Tensor, device: torch.device) -> None:
    # gloo would accept any tensor, and the fault would show only on GPUs.
    if tensor.device != device or not tensor.is_contiguous():
        raise ValueError(f"NCCL needs a contiguous tensor on {device}.")


# Collectives that gradients flow through.


def all_gather(ranks: Ranks, part: Tensor, dim: int) -> Tensor:
    """Concatenate the ranks' parts. This is where the columns cross.

    Every rank reads every part, so in the backward pass a part's gradient is the sum of all ranks'
    gradients for it. That is a reduce-scatter.
    """
    backward = partial(ranks.reduce_scatter, dim=dim)
    return _exchange(part, partial(ranks.all_gather, dim=dim), backward)


def all_reduce(ranks: Ranks, term: Tensor) -> Tensor:
    """Sum over ranks that have different images. Their gradients differ too, and are summed."""
    return _exchange(term, ranks.all_reduce, ranks.all_reduce)


def sum_logits(ranks: Ranks, term: Tensor) -> Tensor:
    """Sum over the columns, which have the same images, in at least fp32.

    Every rank computes the whole loss from the sum, so the backward pass sends nothing.
    """
    wide = term.to(torch.promote_types(term.dtype, torch.float32))
    return _exchange(wide, ranks.all_reduce, lambda gradient: gradient)


class _Exchange(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, forward: Any, backward: Any) -> Any:
        ctx.send_back = backward
        return forward(x.contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.send_back(gradient.contiguous()), None, None


_exchange: Callable[..., Tensor] = _Exchange.apply


def channels_last(x: Tensor) -> Tensor:
    """View N×C×H×W maps as N×H×W×C, their order in memory, so that they are sent uncopied."""
    return x.movedim(1, -1)


def channels_first(x: Tensor) -> Tensor:
    return x.movedim(-1, 1)
