"""The normalisations in few passes over memory, from stock operations."""

from collections.abc import Iterator
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import runs_eagerly_on_cpu
from alexnet.model.normalisation import (
    BETA,
    SPATIAL_WINDOW,
    LocalResponseNorm,
    SpatialNorm,
    window_sum,
)

LONGEST_BAND = 40  # up to this length, a product with a band matrix is quicker than additions
VALUES_PER_THREAD = 2**16  # in a block, so that its few tensors stay in a core's own cache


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
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    if len(dims) == 1 and x.shape[-1] > LONGEST_BAND and runs_eagerly_on_cpu(x):
        rows = wide.reshape(-1, x.shape[-1])
        normalised = _NormaliseRows.apply(rows, k, alpha, size).view(x.shape)
    else:
        normalised = _Normalise.apply(wide, k, alpha, size, dims)
    return cast(Tensor, normalised).to(x.dtype)


def _window_sum(x: Tensor, size: int, dims: tuple[int, ...]) -> Tensor:
    for dim in dims:
        is_short = x.shape[dim] <= LONGEST_BAND and runs_eagerly_on_cpu(x)
        x = _sum_by_band(x, dim, size) if is_short else window_sum(x, dim, size)
    return x


def _sum_by_band(x: Tensor, dim: int, size: int) -> Tensor:
    band = x.new_ones(x.shape[dim], x.shape[dim]).triu_(-(size // 2)).tril_(size // 2)
    with torch.autocast("cpu", enabled=False):
        return x @ band if dim == x.dim() - 1 else (band @ x.flatten(dim + 1)).view(x.shape)


class _Normalise(torch.autograd.Function):
    """The formula in few passes over memory, and with square roots in place of the slow `pow`.

    With `d = k + α·Σx²`, the output is `x·d^-0.75`. The window is symmetric, so an output gradient
    `g` gives `g·d^-0.75 − 1.5·α·x·Σ(g·x·d^-1.75)`.
    """

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, k: float, alpha: float, size: int, dims: tuple[int, ...]
    ) -> Tensor:
        root = _window_sum(x * x, size, dims).mul_(alpha).add_(k).rsqrt_()  # d^-0.5
        fourth_root = root.sqrt()
        ctx.save_for_backward(x, fourth_root)
        ctx.alpha, ctx.window = alpha, (size, dims)
        return root.mul_(fourth_root).mul_(x)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None, None]:
        x, fourth_root = ctx.saved_tensors
        scale = fourth_root.pow(3)
        direct = scale * gradient
        through_sum = _window_sum(scale.mul_(fourth_root).mul_(direct).mul_(x), *ctx.window)
        direct.addcmul_(x, through_sum, value=-2 * BETA * ctx.alpha)
        return direct, None, None, None, None


class _NormaliseRows(torch.autograd.Function):
    """The same along each row of a matrix on a CPU, a block of rows at a time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, k: float, alpha: float, size: int) -> Tensor:
        output, fourth_roots, margin, width = torch.empty_like(x), [], size // 2, x.shape[1]
        share = x.new_tensor(k / size)  # each term of a window brings its share of k
        for terms, (rows, out) in _blocks(k / size, margin, x, output):
            torch.addcmul(share, rows, rows, value=alpha, out=terms[: len(rows), margin:])
            root = _sum_along_rows(terms, size).rsqrt_()
            fourth_roots.append(root.sqrt())
            torch.mul(root.mul_(fourth_roots[-1])[:, :width], rows, out=out)
        ctx.save_for_backward(x, *fourth_roots)
        ctx.alpha, ctx.size = alpha, size
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        x, *fourth_roots = ctx.saved_tensors
        output, margin, width = torch.empty_like(x), ctx.size // 2, x.shape[1]
        blocks = zip(_blocks(0, margin, x, gradient, output), fourth_roots, strict=True)
        for (terms, (rows, slope, out)), fourth_root in blocks:
            scale = fourth_root.pow(3)
            direct = torch.mul(scale[:, :width], slope, out=out)
            pulls = scale.mul_(fourth_root)[:, :width].mul_(direct)
            torch.mul(pulls, rows, out=terms[: len(rows), margin:])
            through_sum = _sum_along_rows(terms, ctx.size)[:, :width]
            direct.addcmul_(rows, through_sum, value=-2 * BETA * ctx.alpha)
        return output, None, None, None


def _blocks(
    padding: float, margin: int, *matrices: Tensor
) -> Iterator[tuple[Tensor, tuple[Tensor, ...]]]:
    """Each block of the matrices' rows, with a buffer for the terms of its window sums.

    The buffer has `margin` values of `padding` before each row, and two rows of them at the end.
    So no window reaches from one row into another.
    """
    width, terms = matrices[0].shape[1], matrices[0].new_empty(0)
    rows = VALUES_PER_THREAD * torch.get_num_threads() // width + 1
    for block in zip(*(each.split(rows) for each in matrices), strict=True):
        if len(terms) != len(block[0]) + 2:
            terms = terms.new_full((len(block[0]) + 2, margin + width), padding)
        yield terms, block


def _sum_along_rows(terms: Tensor, size: int) -> Tensor:
    """Window sums over the buffer as one long row. Each row of the result ends in spare values."""
    return _running_sums(terms.view(-1), size, terms[:-2].numel()).view(-1, terms.shape[1])


def _running_sums(flat: Tensor, size: int, count: int) -> Tensor:
    """The first `count` sums of `size` neighbours, in about log2(size) passes."""
    if size == 1:
        return flat[:count].clone()
    half = size // 2
    halves = _running_sums(flat, half, count + half) if half > 1 else flat
    sums = halves[:count] + halves[half : count + half]
    return sums.add_(flat[size - 1 : count + size - 1]) if size % 2 else sums
