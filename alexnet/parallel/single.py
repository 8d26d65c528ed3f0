"""One process holds everything. The other strategies override what they do differently."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.exchange import Exchange
from alexnet.model.network import AlexNet
from alexnet.parallel.ranks import Ranks


class Single(Exchange):
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks

    @staticmethod
    def check(size: int, model: ModelConfig, batch_size: int) -> None:
        """Refuse a layout that this strategy cannot run exactly."""
        require(size == 1, f"parallel=single is one process, not {size}. Use parallel=data.")

    def image_rows(self, batch_size: int) -> slice:
        """The rows of the global batch that this rank loads."""
        return slice(0, batch_size)

    def logit_rows(self, batch_size: int) -> slice:
        """The rows that it computes logits for."""
        return slice(0, batch_size)

    def units(self, width: int) -> slice:
        """The units of fc6 or fc7 that it holds."""
        return self.ranks.own(width) if self.fc_parts > 1 else slice(0, width)

    def over_batch(self, partial_sums: Tensor) -> Tensor:
        """Complete sums over `logit_rows` to sums over the global batch."""
        return partial_sums

    def build(
        self,
        config: ModelConfig,
        classes: Sequence[str],
        canonical: Mapping[str, Tensor],
        dtype: torch.dtype,
    ) -> AlexNet:
        """This rank's part of the net, on its device, with channels-last kernels."""
        own = {}
        for name, part in self.shard(canonical).items():
            layout = torch.channels_last if part.dim() == 4 else torch.contiguous_format
            own[name] = part.to(self.ranks.device, dtype, copy=True, memory_format=layout)
        return AlexNet.from_weights(config, classes, own, self)

    def wrap(self, net: AlexNet) -> nn.Module:
        """The module that a training step calls."""
        return net

    def finish_gradients(self) -> None:
        """Called between the backward pass and the update."""

    def shard(self, canonical: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Views of this rank's parts of the whole net's weights or momentum."""
        return {
            name: whole
            if (dim := self._cut_along(name)) is None
            else whole.chunk(self.ranks.size, dim)[self.ranks.rank]
            for name, whole in canonical.items()
        }

    def unshard(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse of `shard`, on the first rank's CPU. The other ranks get nothing."""
        canonical = {}
        for name, part in own.items():
            dim, part = self._cut_along(name), part.detach().contiguous()
            whole = part if dim is None else self.ranks.collect(part, dim)
            if self.ranks.is_first and whole is not None:
                canonical[name] = whole.cpu()
        return canonical

    def _cut_along(self, name: str) -> int | None:
        """Layers are cut by their outputs, but fc8 by its inputs: any number of classes will do."""
        parts = self.conv_parts if name.startswith("conv") else self.fc_parts
        return {"fc8.weight": 1, "fc8.bias": None}.get(name, 0) if parts > 1 else None
