"""Collectives that gradients flow through, for the crossing layers."""

from typing import Any

import torch
from torch import Tensor

from alexnet.parallel.ranks import Ranks


def gather(ranks: Ranks, part: Tensor, dim: int) -> Tensor:
    """Concatenate the ranks' parts. Each rank uses all of them, so their gradients are summed."""
    whole: Tensor = _Gather.apply(part, ranks, dim)
    return whole


def add_up(ranks: Ranks, term: Tensor) -> Tensor:
    """Sum the ranks' terms, in at least fp32.

    Every rank computes the same loss from the sum, so each has its term's gradient already.
    """
    total: Tensor = _AddUp.apply(term.to(torch.promote_types(term.dtype, torch.float32)), ranks)
    return total


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, ranks: Ranks, dim: int) -> Tensor:
        ctx.ranks, ctx.dim = ranks, dim
        return ranks.concatenate(part.contiguous(), dim)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.ranks.sum_and_keep_own(gradient, ctx.dim), None, None


class _AddUp(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, term: Tensor, ranks: Ranks) -> Tensor:
        return ranks.sum(term.contiguous())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None
