"""Cutting a new net down to one stage of its depth. Its parameters keep their names."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from alexnet.model.network import AlexNet
from alexnet.parallel._exchanges import channels_first, channels_last
from alexnet.parallel.ranks import Ranks


def keep_stage(net: AlexNet, holds: Callable[[str], bool], stages: Ranks) -> None:
    """Leave the layers that `holds` accepts, each with all that follows it up to the next."""
    is_held = False
    for name, layer in list(net.named_children()):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            is_held = holds(name)
        if not is_held:
            setattr(net, name, _Elsewhere())
    net.__class__ = _StageOfNet
    net.stages = stages  # type: ignore[assignment]


class _Elsewhere(nn.Module):
    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        return x


class _StageOfNet(AlexNet):
    """In training, a schedule moves the maps.

    Evaluation's batches vary in size, so there the stages take turns, and each gets the logits.
    """

    stages: Ranks

    def forward(self, images: Tensor, keep: Sequence[Tensor | None] = (None, None)) -> Tensor:
        if self.training:
            return super().forward(images, keep)
        x = images
        for stage in range(self.stages.size):
            own = None
            if stage == self.stages.rank:
                own = channels_last(super().forward(x)).contiguous()
            x = channels_first(self.stages.broadcast(own, stage))
        return x
