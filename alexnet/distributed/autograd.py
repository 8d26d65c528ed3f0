"""Collectives that gradients flow through, for the layers that read both columns."""

from typing import Any

import torch
from torch import Tensor

from alexnet.distributed.ranks import Ranks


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
