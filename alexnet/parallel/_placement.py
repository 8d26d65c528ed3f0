"""One rank's place in a grid: its rows, its part of the net, and the groups that it talks to."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import torch
from torch import Tensor, nn

from alexnet.model.config import ModelConfig
from alexnet.model.exchange import Exchange
from alexnet.model.network import AlexNet
from alexnet.parallel._exchanges import all_gather, all_reduce, channels_first, channels_last
from alexnet.parallel._gradients import GradientSums
from alexnet.parallel._grid import BATCH, Axes, Grid
from alexnet.parallel._stages import keep_stage
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.strategy import SINGLE


class Placement(Exchange):
    def __init__(self, grid: Grid, ranks: Ranks) -> None:
        """All ranks must call this together."""
        self.grid, self.ranks = grid, ranks
        self._groups: dict[tuple[str, ...], Ranks] = {}
        self._sums: GradientSums | None = None
        conv, fc, depth = grid.strategy.conv, grid.strategy.fc, grid.strategy.depth
        self.conv_parts, self.fc_parts = grid.count(conv.weights), grid.count(fc.weights)
        self._has_crossings = self.conv_parts > 1 or self.fc_parts > 1
        self.stages, self._scorers = self._along(depth), self._along([*fc.batch, *depth])
        # Making a group is itself a collective, so none may be left for a stage to make alone.
        for axes in (conv.batch, conv.weights, fc.batch, fc.weights):
            self._along(axes)
        for gathered, _ in grid.gathers("fc6"):
            self._along(gathered)

    @classmethod
    def alone(cls, device: torch.device) -> "Placement":
        return Placement(Grid(SINGLE, {}), Ranks(device))

    def image_rows(self, batch_size: int) -> slice:
        """The rows of the global batch that this rank loads."""
        rows = self.grid.rows(self.ranks.rank, "conv1", batch_size)
        return slice(rows.start, rows.stop if self.stages.is_first else rows.start)

    def logit_rows(self, batch_size: int) -> slice:
        """The rows that it needs labels and dropout masks for."""
        rows = self.grid.rows(self.ranks.rank, "fc8", batch_size)
        return slice(rows.start, rows.stop)

    def units(self, width: int) -> slice:
        """The units of fc6 or fc7 that it holds."""
        units = self.grid.share(self.ranks.rank, self.grid.strategy.fc.weights, range(width))
        return slice(units.start, units.stop)

    def over_batch(self, partial_sums: Tensor) -> Tensor:
        """Complete the last stage's sums over `logit_rows` to sums over the global batch."""
        own = partial_sums if self.stages.is_last else torch.zeros_like(partial_sums)
        return self._scorers.all_reduce(own)

    def build(
        self,
        config: ModelConfig,
        classes: Sequence[str],
        canonical: Mapping[str, Tensor],
        dtype: torch.dtype,
    ) -> AlexNet:
        """This rank's part of the net, on its device, with channels-last kernels."""
        with torch.device("meta"):
            net = AlexNet(config, classes, self if self._has_crossings else None)
        if self.grid.cuts:
            keep_stage(net, partial(self.grid.holds, self.ranks.rank), self.stages)
        own = {}
        for name, part in self.shard(canonical).items():
            order = torch.channels_last if part.dim() == 4 else torch.contiguous_format
            own[name] = part.to(self.ranks.device, dtype, copy=True, memory_format=order)
        net.load_state_dict(own, assign=True)
        return net

    def wrap(self, net: AlexNet) -> nn.Module:
        """The module that a training step calls. Its backward pass starts the gradients' sums."""
        self._sums = GradientSums(self._replicas(net), self.grid.micro_batches)
        return net

    def finish_gradients(self) -> None:
        """Called between the backward pass and the update."""
        if self._sums:
            self._sums.finish()

    def abandon_gradients(self) -> None:
        """Called after a step that broke off, whose sums the next one would take for its own."""
        if self._sums:
            self._sums.reset()

    def shard(self, canonical: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Views of this rank's parts of the whole net's weights or momentum."""
        grid, rank, own = self.grid, self.ranks.rank, {}
        for name, whole in canonical.items():
            if grid.holds(rank, name.partition(".")[0]):
                axes, dim = grid.shard(name)
                own[name] = whole.chunk(grid.count(axes), dim)[grid.index(rank, axes)]
        return own

    def unshard(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of `shard`, on the first rank's CPU. The other ranks get nothing."""
        grid, rank, wholes = self.grid, self.ranks.rank, {}
        for name, part in own.items():
            if grid.index(rank, grid.division(name).batch) == 0:  # the replicas hold the same
                axes, dim = grid.shard(name)
                wholes[name] = self._along(axes).gather(part.detach().contiguous(), dim)
        if grid.index(rank, set(grid.mesh) - set(grid.strategy.depth)):
            return {}
        canonical = {name: whole for name, whole in wholes.items() if whole is not None}
        for stage, names in list(enumerate(self.stages.all_gather_object(list(canonical))))[1:]:
            for name in names:
                sent = canonical[name].to(self.ranks.device) if stage == self.stages.rank else None
                canonical[name] = self.stages.broadcast(sent, stage).cpu()
        return canonical if self.ranks.is_first else {}

    def before_conv(self, maps: Tensor) -> Tensor:
        return self._gather("conv3", maps)

    def before_fc6(self, features: Tensor) -> Tensor:
        features, strategy = self._gather("fc6", features), self.grid.strategy
        if axes := set(strategy.fc.batch) - set(strategy.conv.batch):
            rows = self.grid.share(self.ranks.rank, axes, range(len(features)))
            return features[rows.start : rows.stop]
        return features

    def before_fc7(self, units: Tensor) -> Tensor:
        return self._gather("fc7", units)

    def after_fc8(self, partial_logits: Tensor) -> Tensor:
        parts = self._along(self.grid.strategy.fc.weights)
        return all_reduce(parts, partial_logits) if parts.size > 1 else partial_logits

    def _gather(self, layer: str, x: Tensor) -> Tensor:
        """A crossing layer's whole input, from this rank's part of the layer below."""
        for axes, dim in self.grid.gathers(layer):
            along = 0 if dim == BATCH else x.dim() - 1
            x = channels_first(all_gather(self._along(axes), channels_last(x), along))
        return x

    def _replicas(self, net: AlexNet) -> dict[Tensor, Ranks]:
        """For each parameter, the ranks that hold the same and see other rows, if there are any."""
        return {
            parameter: ranks
            for name, parameter in net.named_parameters()
            if (ranks := self._along(self.grid.division(name).batch)).size > 1
        }

    def _along(self, axes: Axes) -> Ranks:
        """The ranks that differ from this one along these axes alone."""
        names = tuple(axis for axis, size in self.grid.mesh.items() if axis in axes and size > 1)
        if names not in self._groups:
            if not names:
                self._groups[names] = self.ranks.within(None)
            elif self.grid.count(names) == self.ranks.size:
                self._groups[names] = self.ranks
            else:
                mesh = self._mesh[names]
                flat = mesh._flatten() if len(names) > 1 else mesh
                self._groups[names] = self.ranks.within(flat.get_group())
        return self._groups[names]

    @cached_property
    def _mesh(self) -> "torch.distributed.device_mesh.DeviceMesh":
        return self.ranks.mesh({axis: size for axis, size in self.grid.mesh.items() if size > 1})
