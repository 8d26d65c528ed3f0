"""One rank's side of a plan: its part of the net and of the batch, and the ranks it talks to."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from alexnet.model.tracing import BATCH_NORMS, Trace, unshare_layers
from alexnet.parallel.collectives import (
    Ranks,
    all_gather,
    all_reduce,
    channels_first,
    channels_last,
)
from alexnet.parallel.dropout import Mask, plan_masks
from alexnet.parallel.layers import (
    InputShardedConv2d,
    InputShardedLinear,
    relay_in_evaluation,
    resize,
    sync_batch_norm,
)
from alexnet.parallel.plan import BATCH, NO_AXES, Axes, LayerPlan, Plan
from alexnet.parallel.reducer import Reducer

Net = TypeVar("Net", bound=nn.Module)


class ParallelContext:
    def __init__(self, plan: Plan, ranks: Ranks) -> None:
        """All ranks must call this together."""
        self.plan, self.ranks = plan, ranks
        self._groups = _make_groups(plan, ranks)
        self.stages = self._groups[plan.stage_axes]
        self.same_images = self._groups[plan.same_image_axes]  # these ranks read the same rows
        self._reducer = Reducer({}, plan.micro_batches, ranks.stopwatch)

    @staticmethod
    def alone(trace: Trace, device: torch.device) -> "ParallelContext":
        return ParallelContext(Plan.alone(trace), Ranks(device))

    def parallelize(self, net: Net, dtype: torch.dtype) -> Net:
        """Turn a whole net into this rank's part of it, on its device, in place.

        Each parameter keeps its name, and shrinks to this rank's shard. Hooks fetch what a layer
        needs from other ranks, so the net's `forward` is unchanged and still gives all the logits.
        """
        plan = self.plan
        if plan.size > 1:
            unshare_layers(net)
            self._divide_layers(net)
        for name, tensor in chain(net.named_parameters(), net.named_buffers()):
            if plan.trace.is_built_in or plan.size > 1:
                # Copy the shard, since a view would keep the whole tensor in memory.
                is_map = tensor.dim() == 4 and plan.trace.is_built_in
                order = torch.channels_last if is_map else torch.preserve_format
                tensor.data = self._shard(name, tensor.data).clone(memory_format=order)
        net.to(self.ranks.device, dtype)

        reduced = ((each, plan.tensor(name).reduces) for name, each in net.named_parameters())
        groups: dict[Tensor, Ranks] = {each: self._groups[axes] for each, axes in reduced if axes}
        self._reducer = Reducer(groups, plan.micro_batches, self.ranks.stopwatch)
        return net

    def _divide_layers(self, net: nn.Module) -> None:
        for each in self.plan.layers:
            module: Any = net.get_submodule(each.layer.name)
            if each.stage != self.stages.rank:
                net.set_submodule(each.layer.name, nn.Identity())
                continue
            resize(module, each, self.plan.mesh)
            if each.gathers or each.slices:
                module.register_forward_pre_hook(partial(self._exchange, each))
            if each.sum_axes:  # changing the class keeps the layer's parameters
                is_linear = isinstance(module, nn.Linear)
                module.__class__ = InputShardedLinear if is_linear else InputShardedConv2d
                module.ranks = self._groups[each.sum_axes]
        # A layer that the trace missed gets the same rows as the first one.
        batch_axes = {each.layer.name: each.batch_axes for each in self.plan.layers}
        for name, module in net.named_modules():
            axes = batch_axes.get(name, self.plan.layers[0].batch_axes)
            if axes and type(module) in BATCH_NORMS:
                module.forward = partial(sync_batch_norm, module, self._groups[axes])
        if self.plan.cuts:
            relay_in_evaluation(net, self.stages)

    def _exchange(self, layer: LayerPlan, _module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        """Before a layer runs, fetch the parts of its input that other ranks have computed."""
        (x,) = inputs
        for axes, dim in layer.gathers:
            along = 0 if dim == BATCH else x.dim() - 1
            x = channels_first(all_gather(self._groups[axes], channels_last(x), along))
        for axes, dim in layer.slices:
            own = self.plan.mesh.share(self.ranks.rank, axes, range(x.shape[dim]))
            x = x.narrow(dim, own.start, len(own))
        return self.in_the_nets_format(x)

    def finish_gradients(self) -> None:
        """Wait for the sum of the replicas' gradients. Without replicas, nothing is sent."""
        self._reducer.finish()

    def abandon_gradients(self) -> None:
        """Forget the all-reduce of a step that broke off."""
        self._reducer.reset()

    def in_the_nets_format(self, x: Tensor) -> Tensor:
        """Our nets keep their maps channels-last in memory. A user's net gets the usual order."""
        return x if self.plan.trace.is_built_in else x.contiguous()

    def image_rows(self, batch_size: int) -> slice:
        """The rows of the global batch that this rank loads."""
        rows = self.plan.rows(self.ranks.rank, self.plan.layers[0], batch_size)
        return slice(rows.start, rows.stop if self.stages.is_first else rows.start)

    def logit_rows(self, batch_size: int) -> slice:
        """The rows of the global batch that this rank has logits for, and so needs labels for."""
        rows = self.plan.rows(self.ranks.rank, self.plan.layers[-1], batch_size)
        return slice(rows.start, rows.stop)

    def dropout_masks(self, batch_size: int) -> list[Mask]:
        return list(plan_masks(self.plan, self.ranks.rank, batch_size))

    def whole_batch(self, own_rows: Tensor, batch_size: int) -> Tensor:
        """Join the ranks' `logit_rows` into the whole batch. They need not have equally many."""
        rows, ranks = self.logit_rows(batch_size), self._groups[self.plan.layers[-1].batch_axes]
        if ranks.size == 1:
            return own_rows
        whole = own_rows.new_zeros(batch_size, *own_rows.shape[1:])
        return all_reduce(ranks, whole.slice_scatter(own_rows, 0, rows.start, rows.stop))

    def sum_over_batch(self, partial_sums: Tensor) -> Tensor:
        """Given sums over this rank's `logit_rows`, return the sums over the whole batch."""
        own = partial_sums if self.stages.is_last else torch.zeros_like(partial_sums)
        return self._groups[self.plan.layers[-1].batch_axes | self.plan.stage_axes].all_reduce(own)

    def shard(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Views of this rank's parts of the whole net's state dict or momentum."""
        held = (name for name in state if self.plan.tensor(name).stage == self.stages.rank)
        return {name: self._shard(name, state[name]) for name in held}

    def _shard(self, name: str, whole: Tensor) -> Tensor:
        mesh, where = self.plan.mesh, self.plan.tensor(name)
        if not where.shards:
            return whole
        parts = whole.chunk(mesh.count(where.shards), where.dim)
        return parts[mesh.index(self.ranks.rank, where.shards)]

    def unshard(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of `shard`, on the first rank's CPU. The other ranks get nothing."""
        mesh, rank, wholes = self.plan.mesh, self.ranks.rank, {}
        for name, part in own.items():
            where = self.plan.tensor(name)
            if mesh.index(rank, where.replicas) == 0:
                owners = self._groups[where.shards]
                wholes[name] = owners.gather(part.detach().contiguous(), where.dim)
        if mesh.index(rank, self.plan.within_stage) > 0:
            return {}
        # The first rank of each stage now holds that stage's tensors, and passes them on.
        state = {name: whole for name, whole in wholes.items() if whole is not None}
        for stage, names in list(enumerate(self.stages.all_gather_object(list(state))))[1:]:
            for name in names:
                sent = state[name].to(self.ranks.device) if stage == self.stages.rank else None
                state[name] = self.stages.broadcast(sent, stage).cpu()
        return state if self.ranks.is_first else {}


def _make_groups(plan: Plan, ranks: Ranks) -> dict[Axes, Ranks]:
    """For each set of axes that the plan uses, the ranks that differ from this one along them.

    Making a group is itself a collective, so every rank makes them all, in the same order.
    """
    used = {plan.stage_axes, plan.within_stage, plan.layers[-1].batch_axes | plan.stage_axes}
    used |= {plan.same_image_axes, *(layer.batch_axes for layer in plan.layers)}
    used |= {axes for layer in plan.layers for axes, _ in layer.gathers}
    for each in plan.tensors.values():
        used |= {each.shards, each.reduces}
    sizes = {axis: size for axis, size in plan.mesh.sizes.items() if size > 1}
    groups = {frozenset(sizes): ranks, NO_AXES: ranks.within(None)}
    if smaller := sorted(used - set(groups), key=sorted):
        device_mesh = ranks.mesh(sizes)
        for axes in smaller:
            part = device_mesh[tuple(axis for axis in sizes if axis in axes)]
            groups[axes] = ranks.within((part._flatten() if len(axes) > 1 else part).get_group())
    return groups
