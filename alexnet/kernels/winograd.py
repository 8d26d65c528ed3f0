"""The same convolution in a third of the multiplications or fewer, for CPUs (Lavin and Gray, 2016).

A convolution is a product of polynomials. Evaluate a tile of the maps and a kernel at a few points,
multiply point by point, and interpolate. On a GPU, cuDNN makes such choices by itself.
"""

from collections.abc import Callable
from functools import cache
from math import ceil
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import has_slow_blas, matmul, runs_eagerly_on_cpu

# Infinity is one more. Further points would save more, and round worse than these: 5e-6 in fp32.
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
TILE_SIDES = {3: 7, 5: 8}  # by kernel size; they cover 13×13 and 27×27 maps with little to spare
# With fewer, the transforms cost more than the products save. See `choose_algorithm`.
LEAST_CHANNELS, LEAST_TILES = 100, 192
MOST_TILES_PER_THREAD = 600  # at a time; more would only take more memory
LARGEST_FOR_FOURIER = 28  # as the side of a map
LEAST_FOR_FOURIER = 32  # images, channels and filters
PRODUCT_PRICE = 1.4  # the time of a product here, in products of oneDNN's direct convolution


class SameSizeConv2d(nn.Conv2d):
    """A stock convolution that keeps the size of square maps, and picks the quicker algorithm."""

    def forward(self, input: Tensor) -> Tensor:
        fast = _can_transform(input) and choose_algorithm(self, len(input), input.shape[2])
        if fast and self.bias is not None:
            return fast(input, self.weight, self.bias, self.groups)
        return super().forward(input)


def choose_algorithm(layer: nn.Conv2d, images: int, side: int) -> Callable[..., Tensor] | None:
    """By arithmetic and never by timing, so that a machine repeats a run bit for bit."""
    _, channels, size, _ = layer.weight.shape
    filters, count = len(layer.weight) // layer.groups, _count_tiles(side, size)
    is_large_enough = min(images, filters, channels) >= LEAST_FOR_FOURIER
    if size == 5 and side <= LARGEST_FOR_FOURIER and is_large_enough:
        return fourier
    saving = (side * size / (count * TILE_SIDES[size])) ** 2 - PRODUCT_PRICE
    # On AMD's processors with AVX-512, Winograd's transforms gain little from further threads.
    least = LEAST_CHANNELS * (2.5 if has_slow_blas() and torch.get_num_threads() > 1 else 1)
    # The saving grows with channels × filters, and the transforms' cost with their sum.
    is_wide_enough = saving * channels * filters / (channels + filters) >= least
    return winograd if is_wide_enough and images * count**2 >= LEAST_TILES else None


def _can_transform(x: Tensor) -> bool:
    if not runs_eagerly_on_cpu(x) or x.dim() != 4 or x.shape[2] != x.shape[3]:
        return False
    return x.element_size() >= 4 and not torch.is_autocast_enabled("cpu")  # 16 bits round too much


def winograd(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    """`F.conv2d(x, weight, bias, padding="same", groups=groups)`, channels-last."""
    side, (_, channels, size, _) = x.shape[-1], weight.shape
    count, (step, points) = _count_tiles(side, size), _transforms(side, size)[2].shape
    of_maps, of_kernel, to_output = (
        torch.from_numpy(each).to(x.dtype) for each in _transforms(side, size)
    )
    taps = weight.unflatten(0, (groups, -1)).permute(0, 3, 4, 2, 1).reshape(groups, size**2, -1)
    kernels = (torch.kron(of_kernel, of_kernel) @ taps).view(groups * points, points, channels, -1)

    def convolve(maps: Tensor) -> Tensor:
        images = len(maps)
        columns = maps.permute(2, 3, 1, 0, 4).reshape(side * groups, side, -1)
        slices = _times_each(of_maps, columns).view(side, groups * points, -1)
        slices = _AlongWidth.apply(slices, kernels, of_maps, to_output)
        tiles = _times_each(to_output, slices.view(groups, points, -1))
        # The axes are: group; row and column in the tile; the tile's column and row; image; filter.
        tiles = tiles.view(groups, step, step, count, count, images, -1)
        output = tiles.permute(5, 4, 1, 3, 2, 0, 6).reshape(images, count * step, count * step, -1)
        return F.pad(output, (0, 0) + (0, side - count * step) * 2).add_(bias)

    # Flattening makes the gradient come back channels-last, which pooling is quickest with.
    maps = x.permute(0, 2, 3, 1).flatten().view(len(x), side, side, groups, channels)
    pieces = ceil(len(x) * count**2 / (MOST_TILES_PER_THREAD * torch.get_num_threads()))
    output = convolve(maps) if pieces == 1 else torch.cat(list(map(convolve, maps.chunk(pieces))))
    return output.permute(0, 3, 1, 2)


class _AlongWidth(torch.autograd.Function):
    """Transform along the width, multiply by the kernels, and transform back.

    A slice holds one group at one point of the height, and stays in cache through all three steps.
    The backward pass transforms it again, which is quicker than keeping the result.
    """

    @staticmethod
    def forward(
        ctx: Any, slices: Tensor, kernels: Tensor, of_maps: Tensor, to_output: Tensor
    ) -> Tensor:
        _, points, channels, filters = kernels.shape
        tiles_in_all = len(of_maps) // points * slices.shape[2] // channels
        output = slices.new_empty(len(kernels), len(to_output), tiles_in_all * filters)
        for index, kernel in enumerate(kernels):
            tiles = matmul(of_maps, slices[:, index]).view(points, -1, channels)
            products = matmul(tiles, kernel)  # at each point, this sums over the channels
            matmul(to_output, products.view(points, -1), out=output[index])
        ctx.save_for_backward(slices, kernels, of_maps, to_output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        """`d_name` is the gradient of `name` in the forward pass."""
        slices, kernels, of_maps, to_output = ctx.saved_tensors
        _, points, channels, filters = kernels.shape
        d_slices, d_kernels = torch.empty_like(slices), torch.empty_like(kernels)
        for index, kernel in enumerate(kernels):
            d_products = matmul(to_output.T, gradient[index]).view(points, -1, filters)
            tiles = matmul(of_maps, slices[:, index]).view(points, -1, channels)
            matmul(tiles.mT, d_products, out=d_kernels[index])
            d_tiles = matmul(d_products, kernel.mT)
            matmul(of_maps.T, d_tiles.view(len(of_maps), -1), out=d_slices[:, index])
        return d_slices, d_kernels, None, None


def _times_each(transform: Tensor, matrices: Tensor) -> Tensor:
    """Unlike `transform @ matrices`, this copies neither."""
    return transform.expand(len(matrices), -1, -1).bmm(matrices)


def _count_tiles(side: int, size: int) -> int:
    return ceil(side / (TILE_SIDES[size] - size + 1))


@cache
def _transforms(side: int, size: int) -> list[NDArray[np.floating]]:
    """Along one axis: of the maps, of a kernel, and from a tile's product to its output.

    The first covers the whole side, so it also does the padding and cuts the overlapping tiles.
    """
    points, count = TILE_SIDES[size], _count_tiles(side, size)
    step, padding = points - size + 1, size // 2

    def evaluate(coefficients: int) -> NDArray[np.float64]:
        powers = np.vander(POINTS[: points - 1], coefficients, increasing=True)
        return np.vstack([powers, np.eye(coefficients)[-1]])  # at infinity, the leading one

    of_padded = np.zeros((points, count, count * step + size - 1))
    for tile in range(count):
        of_padded[:, tile, tile * step : tile * step + points] = np.linalg.inv(evaluate(points)).T
    of_maps = of_padded[:, :, padding : padding + side].reshape(-1, side)
    return [np.ascontiguousarray(each) for each in (of_maps, evaluate(size), evaluate(step).T)]


def fourier(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    """The same as `winograd`, with each whole map as one tile.

    The points lie on the complex unit circle, where any number of them rounds well. With a 5×5
    kernel that halves the products again. On large maps the transforms would cost more than that.
    """
    images, side, (_, channels, size, _) = len(x), x.shape[-1], weight.shape
    of_height, of_width, of_kernel, to_width, to_height = (
        torch.from_numpy(each).to(x.dtype) for each in _fourier_transforms(side, size)
    )

    def convolve(maps: Tensor, filters: Tensor) -> Tensor:
        taps = filters.permute(2, 3, 1, 0).reshape(size**2, -1)
        kernels = matmul(of_kernel, taps).view(-1, len(of_width), channels, len(filters))
        slices = _times_each(of_height, maps.permute(2, 1, 0, 3).reshape(side, side, -1))
        slices = slices.view(2 * side, len(kernels), -1)
        slices = _AlongWidth.apply(slices, kernels, of_width, to_width)
        output = matmul(to_height, slices.view(2 * len(kernels), -1))
        return output.view(side, side, images, -1).permute(2, 0, 1, 3)

    maps = x.permute(0, 2, 3, 1).unflatten(3, (groups, channels)).unbind(3)
    output = torch.cat(list(map(convolve, maps, weight.chunk(groups))), 3)
    return output.add_(bias).permute(0, 3, 1, 2)


@cache
def _fourier_transforms(side: int, size: int) -> list[NDArray[np.floating]]:
    """Real matrices: of the maps' height and width, of a kernel, and back to width and height."""
    period = 2 * ceil((side + size // 2) / 2)  # so long that only the padding wraps around
    # These frequencies come in conjugate pairs, so half of them serve along the height.
    frequencies, half = 2j * np.pi * (np.arange(period) + 0.5) / period, period // 2
    waves = np.exp(np.outer(frequencies, np.arange(side)))
    taps = np.exp(np.outer(frequencies, np.arange(size) - size // 2))
    # The real parts of z times `split` are z's two parts, and `join` puts them together again.
    split, join = np.array([1, -1j]), np.array([1, 1j])
    # Likewise for Gauss's complex product, from those of the real parts, the others and the sums.
    factors, products = np.array([1, -1j, 1 - 1j]), np.array([1 - 1j, -1 - 1j, 1j])
    matrices = (
        np.einsum("p,hy->phy", split, waves[:half].conj()).reshape(period, side),
        np.einsum("g,wx,p->wgxp", factors, waves.conj(), join).reshape(-1, 2 * side),
        np.einsum("g,hy,wx->hwgyx", factors, taps[:half], taps).reshape(-1, size**2),
        np.einsum("p,wx,g->pxwg", split, waves, products).reshape(2 * side, -1),
        np.einsum("hy,p->yhp", waves[:half], join).reshape(side, period) * 2 / period**2,
    )
    return [np.ascontiguousarray(each.real) for each in matrices]
