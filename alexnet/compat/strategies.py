"""Strategies as classes, which divide only AlexNet and take their size from the ranks."""

from collections import UserDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from alexnet.compat.exchange import Exchange
from alexnet.distributed.autograd import all_gather, all_reduce, channels_first, channels_last
from alexnet.distributed.environment import RankInfo
from alexnet.distributed.failures import explained_failures
from alexnet.distributed.group import Rendezvous
from alexnet.distributed.ranks import Ranks
from alexnet.errors import require_choice
from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.choice import choose_plan
from alexnet.parallel.dropout import Mask, SeededDropout, plan_masks
from alexnet.parallel.plan import Plan
from alexnet.parallel.planner import Planner
from alexnet.parallel.strategy import BUILT_IN, DATA, HYBRID, SINGLE, STANDARD, Division, Strategy


class Single(Exchange):
    """One process holds everything. A subclass sets `conv_parts` and `fc_parts` to divide it."""

    _strategy: ClassVar[Strategy] = SINGLE

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.stages = ranks, ranks.within(None)

    @classmethod
    def check(cls, size: int, model: ModelConfig, batch_size: int) -> None:
        Planner(trace_alexnet(model, 1), batch_size).plan(cls._strategy, size)

    def image_rows(self, batch_size: int) -> slice:
        return slice(0, batch_size)

    def logit_rows(self, batch_size: int) -> slice:
        return slice(0, batch_size)

    def units(self, width: int) -> slice:
        return own(self.ranks, width) if self.fc_parts > 1 else slice(0, width)

    def over_batch(self, partial_sums: Tensor) -> Tensor:
        return partial_sums

    def build(
        self,
        config: ModelConfig,
        classes: Sequence[str],
        canonical: Mapping[str, Tensor],
        dtype: torch.dtype,
    ) -> AlexNet:
        parts = {}
        for name, part in self.shard(canonical).items():
            order = torch.channels_last if part.dim() == 4 else torch.contiguous_format
            parts[name] = part.to(self.ranks.device, dtype, copy=True, memory_format=order)
        return AlexNet.from_weights(config, classes, parts, self)  # type: ignore[call-arg]

    def wrap(self, net: AlexNet) -> nn.Module:
        """The module that a training step calls."""
        return net

    def finish_gradients(self) -> None:
        """This is called between the backward pass and the update."""

    def shard(self, canonical: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {
            name: whole
            if (dim := self._cut_along(name)) is None
            else whole.chunk(self.ranks.size, dim)[self.ranks.rank]
            for name, whole in canonical.items()
        }

    def unshard(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        canonical = {}
        for name, part in own.items():
            dim = self._cut_along(name)
            holders = self.stages if dim is None else self.ranks
            whole = holders.gather(part.detach().contiguous(), dim or 0)
            if self.ranks.is_first and whole is not None:
                canonical[name] = whole
        return canonical

    def _cut_along(self, name: str) -> int | None:
        parts = self.conv_parts if name.startswith("conv") else self.fc_parts
        return {"fc8.weight": 1, "fc8.bias": None}.get(name, 0) if parts > 1 else None

    # The rest lets an instance stand where a `ParallelContext` is expected.

    def adopt(self, config: ModelConfig) -> None:
        self.plan = Plan.alone(trace_alexnet(config, 1))

    def parallelize(self, net: Any, dtype: torch.dtype) -> nn.Module:
        self.adopt(net.config)
        part: Any = self.build(net.config, net.classes, net.state_dict(), dtype)
        part.dropout6, part.dropout7 = SeededDropout(part.dropout6), SeededDropout(part.dropout7)
        return _call_through(self.wrap(part), part)

    def dropout_masks(self, batch_size: int) -> list[Mask]:
        rows = range(batch_size)[self.logit_rows(batch_size)]
        return [
            replace(each, rows=rows, units=range(each.width)[self.units(each.width)])
            for each in plan_masks(self.plan, 0, batch_size)
        ]

    def abandon_gradients(self) -> None:
        pass

    def share_buffers(self, net: nn.Module) -> None:
        pass


class Split(Single):
    _BY_COLUMN = Division(weights=["column"])
    _strategy = Strategy("split", {"column": "columns"}, _BY_COLUMN, _BY_COLUMN)

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(ranks)
        self.conv_parts = self.fc_parts = ranks.size

    def before_conv(self, maps: Tensor) -> Tensor:
        return channels_first(self._gather(channels_last(maps), 3))

    def before_fc6(self, features: Tensor) -> Tensor:
        return self._gather(features, 1)

    def before_fc7(self, units: Tensor) -> Tensor:
        return self._gather(units, 1)

    def after_fc8(self, partial_logits: Tensor) -> Tensor:
        return all_reduce(self.ranks, partial_logits) if self.ranks.size > 1 else partial_logits

    def _gather(self, part: Tensor, dim: int) -> Tensor:
        return all_gather(self.ranks, part, dim) if self.ranks.size > 1 else part


class Hybrid(Split):
    _strategy = HYBRID

    def __init__(self, ranks: Ranks) -> None:
        super().__init__(ranks)
        self.conv_parts = 1
        self._replicated: list[nn.Parameter] = []

    def image_rows(self, batch_size: int) -> slice:
        return own(self.ranks, batch_size)

    def before_conv(self, maps: Tensor) -> Tensor:
        return maps

    def before_fc6(self, features: Tensor) -> Tensor:
        return self._gather(features, 0)

    def wrap(self, net: AlexNet) -> nn.Module:
        self._replicated = [each for key, each in net.named_parameters() if key.startswith("conv")]
        return net

    def finish_gradients(self) -> None:
        for each in self._replicated:
            if each.grad is not None:
                each.grad.copy_(self.ranks.all_reduce(each.grad.contiguous()))


class Data(Single):
    _strategy = DATA

    def image_rows(self, batch_size: int) -> slice:
        return own(self.ranks, batch_size)

    def logit_rows(self, batch_size: int) -> slice:
        return own(self.ranks, batch_size)

    def over_batch(self, partial_sums: Tensor) -> Tensor:
        return self.ranks.all_reduce(partial_sums)

    def wrap(self, net: AlexNet) -> nn.Module:
        """Its backward pass leaves whole sums, even without `finish_gradients`."""
        if self.ranks.size == 1:
            return net
        wrapped = DistributedDataParallel(
            net, gradient_as_bucket_view=True, init_sync=False, find_unused_parameters=True
        )
        hook: Any = lambda ranks, bucket: start_sum(ranks, bucket.buffer())  # noqa: E731
        wrapped.register_comm_hook(self.ranks, hook)
        return wrapped


def _call_through(wrapper: nn.Module, net: nn.Module) -> nn.Module:
    """Return `net`, changed so that calling it in training calls the wrapper around it."""
    plain = net.forward

    def forward(*arguments: Any) -> Any:
        net.forward = plain  # for the wrapper's own call
        try:
            return (wrapper if net.training else plain)(*arguments)
        finally:
            net.forward = forward

    if wrapper is not net:
        net.forward = forward
    return net


class _Strategies(UserDict[str, type[Single]]):
    """A class that a program puts in here becomes a value of the `parallel` key."""

    def __setitem__(self, name: str, kind: type[Single]) -> None:
        self.data[name] = kind
        standard = {each.name: each for each in STANDARD}.get(name)
        if standard and kind in (Single, Split, Data, Hybrid):
            BUILT_IN[name] = standard
        else:
            BUILT_IN[name] = replace(standard or DATA, name=name, context=partial(_create, kind))

    def __delitem__(self, name: str) -> None:
        del self.data[name], BUILT_IN[name]


def _create(kind: type[Single], plan: Plan, ranks: Ranks) -> Single:
    strategy = kind(ranks)
    strategy.plan = Plan.alone(plan.trace)
    return strategy


STRATEGIES = _Strategies(single=Single, split=Split, data=Data, hybrid=Hybrid)


# Methods of `ParallelConfig`.


@contextmanager
def join(self: Any, seat: RankInfo, device: torch.device) -> Iterator[Single]:
    require_choice("parallel", self.name, STRATEGIES)
    with explained_failures(), Rendezvous(seat, self.timeout).join(device, self.backend) as ranks:
        yield STRATEGIES[self.name](ranks)


def count_ranks(
    self: Any, model: ModelConfig, batch_size: int | None, device_type: str, seat: RankInfo | None
) -> int:
    size = choose_plan(self, trace_alexnet(model, 1000), batch_size, device_type, seat).size
    if self.name in STRATEGIES:
        STRATEGIES[self.name].check(size, model, batch_size or size)
    return size


# Methods of `Ranks`.


def own(self: Ranks, count: int) -> slice:
    return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


def start_sum(self: Ranks, tensor: Tensor) -> Any:
    return self.start_all_reduce(tensor).get_future().then(lambda done: done.value()[0])


# Methods of `RunState.strategy`, which is now a `ParallelContext`.


def build(
    self: Any,
    config: ModelConfig,
    classes: Sequence[str],
    canonical: Mapping[str, Tensor],
    dtype: torch.dtype,
) -> Any:
    return self.parallelize(AlexNet.from_weights(config, classes, canonical), dtype)


def units(self: Any, width: int) -> slice:
    mesh = self.plan.mesh
    share = mesh.share(self.ranks.rank, mesh.axes(self.plan.strategy.fc.weights), range(width))
    return slice(share.start, share.stop)


def wrap(self: Any, net: AlexNet) -> nn.Module:
    return net
