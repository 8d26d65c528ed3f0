"""Section 3.3, local response normalisation, and the spatial norm of the 2012 code.

Both compute `x / (k + α·Σx²)^0.75`, and differ in the window that the sum runs over.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.model.cpu import runs_eagerly_on_cpu

BETA = 0.75
LONGEST_BAND = 32  # up to here, one product with a band matrix is quicker than three additions


def local_response_norm(x: Tensor, alpha: float, columns: int) -> Tensor:
    """Sum over 5 neighbouring channels. The window ends at its column's edge."""
    by_column = x.permute(0, 2, 3, 1).unflatten(3, (columns, -1))
    return _normalise(by_column, 2.0, alpha, dims=(4,)).flatten(3).permute(0, 3, 1, 2)


def spatial_norm(x: Tensor, alpha: float) -> Tensor:
    """Sum over 5×5 neighbouring positions in the same channel."""
    return _normalise(x.permute(0, 2, 3, 1), 1.0, alpha, dims=(1, 2)).permute(0, 3, 1, 2)


def _normalise(x: Tensor, k: float, alpha: float, dims: tuple[int, ...]) -> Tensor:
    # In fp16 the square of 256 overflows, and the output would silently be zero.
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    if torch.compiler.is_compiling():  # a compiler fuses the plain formula by itself
        return (wide * (k + alpha * _window_sum(wide * wide, dims)) ** -BETA).to(x.dtype)
    normalised: Tensor = _Normalise.apply(wide, k, alpha, dims)
    return normalised.to(x.dtype)


def _window_sum(x: Tensor, dims: tuple[int, ...]) -> Tensor:
    """Sum each value with its two neighbours on either side, along each of `dims`."""
    for dim in dims:
        is_short = x.shape[dim] <= LONGEST_BAND and runs_eagerly_on_cpu(x)
        x = _sum_by_band(x, dim) if is_short else _sum_by_shifts(x, dim)
    return x


def _sum_by_shifts(x: Tensor, dim: int) -> Tensor:
    size = x.shape[dim]
    x = F.pad(x, (0, 0) * (x.dim() - 1 - dim) + (2, 2))
    pairs = x.narrow(dim, 0, size + 2) + x.narrow(dim, 1, size + 2)
    return (pairs.narrow(dim, 0, size) + pairs.narrow(dim, 2, size)).add_(x.narrow(dim, 4, size))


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
