"""What `parallelize` does to single layers."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.tracing import GROUP_COUNTS
from alexnet.parallel.collectives import Ranks, channels_first, channels_last
from alexnet.parallel.plan import LayerPlan, Mesh

INPUT_SIZES = ("in_channels", "in_features", "num_features", "num_channels")
OUTPUT_SIZES = ("out_channels", "out_features")


def resize(module: nn.Module, plan: LayerPlan, mesh: Mesh) -> None:
    """Make a layer's own record of its sizes agree with the shard that it is about to hold."""
    layer = plan.layer
    sizes: dict[str, int] = {}
    if plan.input_axes:
        parts = mesh.count(plan.input_axes)
        sizes |= dict.fromkeys(INPUT_SIZES, layer.input[0] // parts)
        sizes |= dict.fromkeys(GROUP_COUNTS, max(layer.groups // parts, 1))
    if plan.output_axes:
        sizes |= dict.fromkeys(OUTPUT_SIZES, layer.output[0] // mesh.count(plan.output_axes))
    for key, size in sizes.items():
        if hasattr(module, key):
            setattr(module, key, size)


def shard_by_inputs(module: nn.Module, all_reduce: Callable[[Tensor], Tensor]) -> None:
    """Each rank multiplies the inputs that it holds. The bias comes once, after their sum."""
    # Changing the class keeps the layer's parameters and hooks.
    module.__class__ = _PartialLinear if isinstance(module, nn.Linear) else _PartialConv2d
    module.all_reduce = all_reduce  # type: ignore[assignment]


class _PartialLinear(nn.Linear):
    all_reduce: Callable[[Tensor], Tensor]

    def forward(self, input: Tensor) -> Tensor:
        total = self.all_reduce(F.linear(input, self.weight))
        return total if self.bias is None else total + self.bias


class _PartialConv2d(nn.Conv2d):
    all_reduce: Callable[[Tensor], Tensor]

    def forward(self, input: Tensor) -> Tensor:
        total = self.all_reduce(self._conv_forward(input, self.weight, None))
        return total if self.bias is None else total + self.bias[:, None, None]


class OnAnotherRank(nn.Module):
    """Stands in for a layer of another pipeline stage, and passes its input on."""

    def forward(self, x: Tensor, *_: object) -> Tensor:
        return x


def relay_in_evaluation(net: nn.Module, stages: Ranks) -> None:
    """In evaluation, have the stages take turns, and give each of them the logits.

    The schedule that moves the maps in training needs batches of one size.
    """

    def receive(_net: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if net.training or stages.is_first:
            return None
        for stage in range(stages.rank):
            x = stages.broadcast(None, stage)
        return channels_first(x)

    def send(_net: nn.Module, _inputs: object, output: Tensor) -> Tensor | None:
        if net.training:
            return None
        x = stages.broadcast(channels_last(output).contiguous(), stages.rank)
        for stage in range(stages.rank + 1, stages.size):
            x = stages.broadcast(None, stage)
        return x

    net.register_forward_pre_hook(receive)
    net.register_forward_hook(send)
