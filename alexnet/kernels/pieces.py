"""A block on a CPU, a few images at a time, so that its many passes find them in cache."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import pieces_of, runs_eagerly_on_cpu
from alexnet.kernels.fused import BlockSpec
from alexnet.kernels.norms import FastLocalResponseNorm, FastSpatialNorm, Norm, as_maps, by_column
from alexnet.model.layers import Block
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm

aten = torch.ops.aten


class BlockInPieces(Block):
    def forward(self, input: Tensor) -> Tensor:
        layers: Callable[[Tensor], Tensor] = super().forward
        spec = BlockSpec.of(self)
        suits = runs_eagerly_on_cpu(input) and input.dtype != torch.float16
        if not (suits and spec and spec.pool and all(map(_may_be_passed_by, self))):
            return layers(input)
        norms = [Norm.of(e) for e in self if isinstance(e, LocalResponseNorm | SpatialNorm)]
        maps = input.contiguous(memory_format=torch.channels_last)
        output: Tensor = _InPieces.apply(maps, spec, norms, torch.is_grad_enabled())
        return output


def _may_be_passed_by(layer: nn.Module) -> bool:
    """A hook, or a subclass of the user's, must still be called."""
    is_known = type(layer) in (nn.ReLU, nn.MaxPool2d, FastLocalResponseNorm, FastSpatialNorm)
    return is_known and not (
        layer._forward_pre_hooks or layer._forward_hooks or layer._backward_hooks
    )


class _InPieces(torch.autograd.Function):
    """ReLU, norms, pool and ReLU. It keeps half of what those layers would, each by itself."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, spec: BlockSpec, norms: list[Norm], trains: bool) -> Tensor:
        pieces, outputs, kept = pieces_of(maps), [], []
        for piece in pieces:
            x, own = _first_input(maps[piece], spec), []
            for norm in norms:
                x, root = norm.forward(x)
                own += [root, x]
            pooled, winners = F.max_pool2d(as_maps(x), spec.pool, 2, return_indices=True)
            outputs.append(pooled.relu_() if spec.relu_last else pooled)
            kept += [*own[:-1], winners] if trains else []
        output = torch.cat(outputs)
        ctx.save_for_backward(maps, output, *kept)
        ctx.spec, ctx.norms, ctx.pieces = spec, norms, pieces
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        (maps, output, *kept), spec = ctx.saved_tensors, ctx.spec
        slopes = torch.empty_like(maps)
        for piece in reversed(ctx.pieces):
            found = gradient[piece].contiguous(memory_format=torch.channels_last)
            if spec.relu_first or spec.relu_last:  # the norms keep signs, so the output tells
                found = aten.threshold_backward(found, output[piece], 0)
            found = aten.max_pool2d_with_indices_backward(
                found, maps[piece], spec.pool, 2, 0, 1, False, kept.pop()
            )
            if not ctx.norms:
                slopes[piece] = found
                continue
            found = by_column(found, spec.columns)
            for norm in reversed(ctx.norms[1:]):
                found = norm.backward(found, root=kept.pop(), x=kept.pop())
            x, out = _first_input(maps[piece], spec), by_column(slopes[piece], spec.columns)
            ctx.norms[0].backward(found, x, kept.pop(), out)
        return slopes, None, None, None


def _first_input(maps: Tensor, spec: BlockSpec) -> Tensor:
    return by_column(maps.relu() if spec.relu_first else maps, spec.columns or 1)
