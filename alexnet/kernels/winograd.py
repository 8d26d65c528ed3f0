"""conv1 in a quarter of the multiplications, for CPUs.

Unshuffled, it is a 3×3 convolution. Convolving is multiplying polynomials, which takes one product
for each point at which they are evaluated (Lavin and Gray, 2016). So 7×7 products give a tile of
5×5 outputs. Unlike the Fourier transform, this costs no more per pixel on large maps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import quick_products

POINTS = (1, 0, -1, 2, -2, 0.5, -0.5)  # with more, the rounding errors grow quickly
WINDOW, TILE = len(POINTS), len(POINTS) - 2

# These lead from a window and a kernel to the points, and from there to a tile of the output.
_POWERS = np.vander(POINTS, increasing=True)
_OF_WINDOW, _OF_KERNEL, _TO_TILE = (
    torch.from_numpy(np.kron(along_one_axis, along_one_axis))
    for along_one_axis in (np.linalg.inv(_POWERS).T, _POWERS[:, :3], _POWERS[:, :TILE].T)
)


def is_quicker(images: int, filters: int, side: int) -> bool:
    """In training. With less work than this, the transforms cost what they save."""
    return images >= 16 and filters >= 48 and side >= 50


def winograd(
    images: Tensor, unshuffle: Callable[[Tensor], Tensor], weight: Tensor, bias: Tensor
) -> Tensor:
    """`F.conv2d(unshuffle(images), weight, bias)`, channels-last.

    The output's side must be a multiple of `TILE`. The images get no gradient.
    """
    kernels = torch.tensordot(_OF_KERNEL.to(weight), weight.permute(2, 3, 1, 0).flatten(0, 1), 1)
    maps: Tensor = _Convolve.apply(images, unshuffle, kernels, bias)
    return maps.permute(0, 3, 1, 2)


class _Convolve(torch.autograd.Function):
    """A piece has one image for each thread, so that it stays in cache.

    The axes of `windows` and `products` are: image and point as one; tile; channel or filter.
    """

    @staticmethod
    @quick_products()
    def forward(ctx: Any, images: Tensor, unshuffle: Any, kernels: Tensor, bias: Tensor) -> Tensor:
        size, side = min(torch.get_num_threads(), len(images)), unshuffle(images[:1]).shape[-1] - 2
        maps, kept = images.new_empty(len(images), side, side, len(bias)), []
        kernels = kernels.repeat(size, 1, 1)
        for piece, out in zip(images.split(size), maps.split(size), strict=True):
            windows = _times(_OF_WINDOW, _squares(unshuffle(piece).permute(0, 2, 3, 1), WINDOW))
            products = windows @ kernels[: len(windows)]
            products[:: WINDOW**2] += bias  # the first point, 1, adds equally to a whole tile
            tiles = _squares(out, TILE)
            tiles.copy_(_times(_TO_TILE, products.unflatten(0, (len(out), -1))).view_as(tiles))
            kept.append(windows)
        ctx.save_for_backward(*kept)
        ctx.size, ctx.shape = size, kernels.mT.shape
        return maps

    @staticmethod
    @once_differentiable
    @quick_products()
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor]:
        # The kernels are transposed here, so that `windows` is read from memory in its own order.
        d_kernels, d_bias = gradient.new_zeros(ctx.shape), gradient.new_zeros(gradient.shape[3])
        for windows, piece in zip(ctx.saved_tensors, gradient.split(ctx.size), strict=True):
            d_products = _times(_TO_TILE.T, _squares(piece, TILE))
            d_kernels[: len(windows)].baddbmm_(d_products.mT, windows)
            d_bias += d_products[:: WINDOW**2].sum((0, 1))
        return None, None, d_kernels.unflatten(0, (ctx.size, -1)).sum(0).mT, d_bias


def _squares(maps: Tensor, side: int) -> Tensor:
    """The axes are: image; row and column in a square; row and column of its tile; channel."""
    return maps.unfold(1, side, TILE).unfold(2, side, TILE).permute(0, 4, 5, 1, 2, 3)


def _times(transform: Tensor, x: Tensor) -> Tensor:
    """Transform each image's squares, or its points."""
    matrices = x.reshape(len(x), transform.shape[1], -1)
    transformed = transform.to(x).expand(len(x), -1, -1).bmm(matrices)
    return transformed.view(len(x) * len(transform), -1, x.shape[-1])
