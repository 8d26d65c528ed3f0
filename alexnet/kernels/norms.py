"""The normalisations in few passes over memory, from stock operations."""

from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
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

LONGEST_BAND = 256  # bytes; up to this, a product with a band matrix is quicker than additions


class FastLocalResponseNorm(LocalResponseNorm):
    def forward(self, x: Tensor) -> Tensor:
        return _normalise(x, Norm.of(self), self.columns)


class FastSpatialNorm(SpatialNorm):
    def forward(self, x: Tensor) -> Tensor:
        return _normalise(x, Norm.of(self), 1)


class Norm(NamedTuple):
    """The formula on maps whose axes are: image, row, column, the net's column, channel.

    With `d = k + α·Σx²`, the output is `x·d^-0.75`. The window is symmetric, so an output gradient
    `g` gives `g·d^-0.75 − 1.5·α·x·Σ(g·x·d^-1.75)`. Square roots take the place of the slow `pow`.
    """

    k: float
    alpha: float
    size: int
    axes: tuple[int, ...]  # along which the window lies

    @classmethod
    def of(cls, layer: LocalResponseNorm | SpatialNorm) -> Self:
        if isinstance(layer, SpatialNorm):
            return cls(1.0, layer.alpha, SPATIAL_WINDOW, (1, 2))
        return cls(layer.k, layer.alpha, layer.size, (4,))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output, and the fourth root of `d`, which is all that `backward` needs beside `x`."""
        d = self._window_sum(x * x)
        torch.add(x.new_full((), self.k), d, alpha=self.alpha, out=d)
        root = d.rsqrt().rsqrt_()
        return torch.div(root, d, out=d).mul_(x), root

    def backward(
        self, gradient: Tensor, x: Tensor, root: Tensor, out: Tensor | None = None
    ) -> Tensor:
        power = root.pow(3)
        direct = gradient / power
        through_sum = self._window_sum(torch.div(direct, power.mul_(root), out=power).mul_(x))
        return torch.addcmul(direct, x, through_sum, value=-2 * BETA * self.alpha, out=out)

    def _window_sum(self, x: Tensor) -> Tensor:
        is_quick = runs_eagerly_on_cpu(x) and x.itemsize <= 4  # oneDNN has no fp64
        if is_quick and self.axes == (1, 2):
            return _sum_by_convolution(x, self.size)
        if is_quick and x.shape[-1] * x.itemsize <= LONGEST_BAND:
            return _sum_by_band(x, self.size)
        for axis in self.axes:
            x = window_sum(x, axis, self.size)
        return x


def by_column(maps: Tensor, columns: int) -> Tensor:
    """From N×C×H×W to the axes of `Norm`."""
    return maps.permute(0, 2, 3, 1).view(
        len(maps), *maps.shape[2:], columns, maps.shape[1] // columns
    )


def as_maps(x: Tensor) -> Tensor:
    return x.flatten(3).permute(0, 3, 1, 2)


def _normalise(x: Tensor, norm: Norm, columns: int) -> Tensor:
    # The squares would overflow in fp16. A CPU is quicker in bf16, which has the range of fp32.
    stays = x.dtype == torch.bfloat16 and runs_eagerly_on_cpu(x)
    wide = x if stays else x.to(torch.promote_types(x.dtype, torch.float32))
    return as_maps(_Normalise.apply(by_column(wide, columns), norm)).to(x.dtype)


def _sum_by_band(x: Tensor, size: int) -> Tensor:
    band = x.new_ones(x.shape[-1], x.shape[-1]).triu_(-(size // 2)).tril_(size // 2)
    with torch.autocast("cpu", enabled=False), quick_products():
        return (x.flatten(0, -2) @ band).view(x.shape)


def _sum_by_convolution(x: Tensor, size: int) -> Tensor:
    maps = as_maps(x)
    ones = x.new_ones(maps.shape[1], 1, size, size)
    with torch.autocast("cpu", enabled=False):
        return by_column(F.conv2d(maps, ones, padding=size // 2, groups=len(ones)), x.shape[3])


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, norm: Norm) -> Tensor:
        output, root = norm.forward(x)
        ctx.save_for_backward(x, root)
        ctx.norm = norm
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.norm.backward(gradient, *ctx.saved_tensors), None
