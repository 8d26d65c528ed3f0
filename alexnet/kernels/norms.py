"""The normalisations in few passes over memory, from stock operations."""

from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import quick_products, runs_eagerly_on_cpu
from alexnet.model.normalisation import (
    BETA,
    SPATIAL_WINDOW,
    LocalResponseNorm,
    SpatialNorm,
    window_sum,
)

LONGEST_BAND = 256  # up to this length, a product with a band matrix is quicker than additions


class FastLocalResponseNorm(LocalResponseNorm):
    def forward(self, x: Tensor) -> Tensor:
        by_column = x.permute(0, 2, 3, 1).unflatten(3, (self.columns, -1))
        normalised = _normalise(by_column, self.k, self.alpha, self.size, (4,))
        return normalised.flatten(3).permute(0, 3, 1, 2)


class FastSpatialNorm(SpatialNorm):
    def forward(self, x: Tensor) -> Tensor:
        normalised = _normalise(x.permute(0, 2, 3, 1), 1.0, self.alpha, SPATIAL_WINDOW, (1, 2))
        return normalised.permute(0, 3, 1, 2)


def _normalise(x: Tensor, k: float, alpha: float, size: int, dims: tuple[int, ...]) -> Tensor:
    # The squares would overflow in fp16. A CPU is quicker in bf16, which has the range of fp32.
    stays = x.dtype == torch.bfloat16 and runs_eagerly_on_cpu(x)
    wide = x if stays else x.to(torch.promote_types(x.dtype, torch.float32))
    return cast(Tensor, _Normalise.apply(wide, k, alpha, size, dims)).to(x.dtype)


def _window_sum(x: Tensor, size: int, dims: tuple[int, ...]) -> Tensor:
    for dim in dims:
        is_short = x.shape[dim] <= LONGEST_BAND and runs_eagerly_on_cpu(x)
        x = _sum_by_band(x, dim, size) if is_short else window_sum(x, dim, size)
    return x


def _sum_by_band(x: Tensor, dim: int, size: int) -> Tensor:
    band = x.new_ones(x.shape[dim], x.shape[dim]).triu_(-(size // 2)).tril_(size // 2)
    with torch.autocast("cpu", enabled=False), quick_products():
        is_last = dim == x.dim() - 1
        sums = x.flatten(0, -2) @ band if is_last else band @ x.flatten(dim + 1)
    return sums.view(x.shape)


class _Normalise(torch.autograd.Function):
    """The formula in few passes over memory, and with square roots in place of the slow `pow`.

    With `d = k + α·Σx²`, the output is `x·d^-0.75`. The window is symmetric, so an output gradient
    `g` gives `g·d^-0.75 − 1.5·α·x·Σ(g·x·d^-1.75)`.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, k: float, alpha: float, size: int, dims: tuple[int, ...]
    ) -> Tensor:
        d = _window_sum(x * x, size, dims)
        torch.add(x.new_full((), k), d, alpha=alpha, out=d)
        scale = d.rsqrt().rsqrt_().div_(d)
        ctx.save_for_backward(x, scale, d)
        ctx.alpha, ctx.window = alpha, (size, dims)
        return x * scale

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        x, scale, d = ctx.saved_tensors
        direct = scale * gradient
        through_sum = _window_sum((direct * x).div_(d), *ctx.window)
        direct.addcmul_(x, through_sum, value=-2 * BETA * ctx.alpha)
        return direct, None, None, None, None
