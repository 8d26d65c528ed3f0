"""The normalisations in few passes over memory, from stock operations."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.model.cpu import runs_eagerly_on_cpu
from alexnet.model.normalisation import BETA, LocalResponseNorm, SpatialNorm, sum_of_five

LONGEST_BAND = 32  # up to here, one product with a band matrix is quicker than three additions


class QuickLocalResponseNorm(LocalResponseNorm):
    def forward(self, x: Tensor) -> Tensor:
        by_column = x.permute(0, 2, 3, 1).unflatten(3, (self.columns, -1))
        return _normalise(by_column, self.k, self.alpha, (4,)).flatten(3).permute(0, 3, 1, 2)


class QuickSpatialNorm(SpatialNorm):
    def forward(self, x: Tensor) -> Tensor:
        return _normalise(x.permute(0, 2, 3, 1), 1.0, self.alpha, (1, 2)).permute(0, 3, 1, 2)


def _normalise(x: Tensor, k: float, alpha: float, dims: tuple[int, ...]) -> Tensor:
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    normalised: Tensor = _Normalise.apply(wide, k, alpha, dims)
    return normalised.to(x.dtype)


def _window_sum(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    for dim in dims:
        is_short = x.shape[dim] <= LONGEST_BAND and runs_eagerly_on_cpu(x)
        x = _sum_by_band(x, dim) if is_short else sum_of_five(x, dim)
    return x


def _sum_by_band(x: Tensor, dim: int) -> Tensor:
    band = x.new_ones(x.shape[dim], x.shape[dim]).triu_(-2).tril_(2)
    with torch.autocast("cpu", enabled=False):
        return x @ band if dim == x.dim() - 1 else (band @ x.flatten(dim + 1)).view(x.shape)


class _Normalise(torch.autograd.Function):
    """The formula in few passes over memory, and with square roots in place of the slow `pow`.

    With `d = k + α·Σx²`, the output is `x·d^-0.75`. The window is symmetric, so an output gradient
    `g` gives `g·d^-0.75 − 1.5·α·x·Σ(g·x·d^-1.75)`.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, k: float, alpha: float, dims: tuple[int, ...]) -> Tensor:
        root = _window_sum(x * x, dims).mul_(alpha).add_(k).rsqrt_()  # d^-0.5
        fourth_root = root.sqrt()
        ctx.save_for_backward(x, fourth_root)
        ctx.alpha, ctx.dims = alpha, dims
        return root.mul_(fourth_root).mul_(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        x, fourth_root = ctx.saved_tensors
        root = fourth_root * fourth_root
        direct = (root * fourth_root).mul_(gradient)
        through_sum = _window_sum(root.square_().mul_(direct).mul_(x), ctx.dims)
        return direct.addcmul_(x, through_sum, value=-2 * BETA * ctx.alpha), None, None, None
