"""What `ParallelContext.parallelize` does to single layers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.tracing import GROUP_COUNTS
from alexnet.parallel.collectives import (
    Ranks,
    all_reduce,
    channels_first,
    channels_last,
    sum_logits,
)
from alexnet.parallel.plan import LayerPlan, Mesh

INPUT_SIZES = ("in_channels", "in_features", "num_features", "num_channels")
OUTPUT_SIZES = ("out_channels", "out_features")


def resize(module: nn.Module, plan: LayerPlan, mesh: Mesh) -> None:
    """Set attributes such as `out_channels` and `groups` to those of this rank's shard."""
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


class InputShardedLinear(nn.Linear):
    """The last layer. Each rank has the weights for its own inputs, and so a term of every logit.

    The ranks add up their terms. Each holds the whole bias, and adds it to that sum.
    """

    ranks: Ranks
    linear = staticmethod(F.linear)  # `accelerate` may put a quicker one in its place

    def forward(self, input: Tensor) -> Tensor:
        total = sum_logits(self.ranks, self.linear(input, self.weight))
        return total if self.bias is None else total + self.bias


class InputShardedConv2d(nn.Conv2d):
    ranks: Ranks

    def forward(self, input: Tensor) -> Tensor:
        total = sum_logits(self.ranks, self._conv_forward(input, self.weight, None))
        return total if self.bias is None else total + self.bias[:, None, None]


def sync_batch_norm(layer: Any, ranks: Ranks, input: Tensor) -> Tensor:
    """BatchNorm over the rows of all these ranks. `nn.SyncBatchNorm` would need GPUs."""
    if not layer.training:
        normalised: Tensor = type(layer).forward(layer, input)
        return normalised
    x = channels_last(input).to(torch.promote_types(input.dtype, torch.float32))
    others = tuple(range(x.dim() - 1))
    sums = all_reduce(ranks, torch.cat([x.sum(others), x.new_full([1], x[..., 0].numel())]))
    count = sums[-1].detach()
    mean = sums[:-1] / count
    variance = all_reduce(ranks, (x - mean).square().sum(others)) / count
    with torch.no_grad():
        layer.num_batches_tracked += 1
        share = 1 / layer.num_batches_tracked.to(x) if layer.momentum is None else layer.momentum
        layer.running_mean.lerp_(mean, share)
        layer.running_var.lerp_(variance * count / (count - 1), share)
    x = (x - mean) * (variance + layer.eps).rsqrt()
    if layer.affine:
        x = x * layer.weight + layer.bias
    return torch.empty_like(input).copy_(channels_first(x))  # in the same type and memory format


def relay_in_evaluation(net: nn.Module, stages: Ranks) -> None:
    """In evaluation, have the stages take turns, and give each of them the logits.

    PyTorch's pipeline serves only training, since all its batches must be equally large.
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
