"""The same convolution in a third of the multiplications or fewer, for CPUs (Lavin and Gray, 2016).

A convolution is a product of polynomials. Evaluate a tile of the maps and a kernel at a few points,
multiply point by point, and interpolate. On a GPU, cuDNN makes such choices by itself.
"""

from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.model.cpu import runs_eagerly_on_cpu

# Infinity is one more. Further points would save more, and round worse than these: 3e-6 in fp32.
POINTS = (0, 1, -1, 2, -2, 0.5, -0.5)
TILE_SIDES = {3: 7, 5: 8}  # by kernel size; they cover 13×13 and 27×27 maps with little to spare
# With fewer, the transforms cost more than the products save.
LEAST_CHANNELS, LEAST_TILES = 48, 192
MOST_TILES_PER_THREAD = 450  # at a time; more would only take more memory


class SameSizeConv2d(nn.Conv2d):
    """A stock convolution that keeps the size of square maps, and picks the quicker algorithm."""

    def __init__(self, inputs: int, kernels: int, size: int, groups: int = 1) -> None:
        super().__init__(inputs, kernels, size, padding=size // 2, groups=groups)

    def forward(self, input: Tensor) -> Tensor:
        if self.bias is not None and self._suits_winograd(input):
            return winograd(input, self.weight, self.bias, self.groups)
        return super().forward(input)

    def _suits_winograd(self, x: Tensor) -> bool:
        if not runs_eagerly_on_cpu(x) or x.dim() != 4 or x.shape[2] != x.shape[3]:
            return False
        _, channels, size, _ = self.weight.shape
        rounds_well = x.element_size() >= 4 and not torch.is_autocast_enabled("cpu")
        tiles = len(x) * _count_tiles(x.shape[2], size) ** 2
        return rounds_well and channels >= LEAST_CHANNELS and tiles >= LEAST_TILES


def winograd(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    """`F.conv2d(x, weight, bias, padding="same", groups=groups)`, channels-last."""
    side, (_, channels, size, _) = x.shape[-1], weight.shape
    of_tile, of_kernel, to_output = (torch.from_numpy(m).to(x.dtype) for m in _transforms(size))
    count, step = _count_tiles(side, size), TILE_SIDES[size] - size + 1
    margins = (size // 2, count * step + size // 2 - side)
    kernels = _on_both_axes(of_kernel, weight.permute(2, 3, 0, 1).flatten())
    kernels = kernels.view(len(of_tile) ** 2 * groups, -1, channels)

    def convolve(maps: Tensor) -> Tensor:
        images = len(maps)
        maps = maps.permute(1, 2, 3, 0, 4)  # row, column, group, image, channel
        maps = F.pad(maps, (0, 0) * 3 + margins * 2).reshape(-1, images * channels)
        tiles = maps.index_select(0, torch.from_numpy(_tile_rows(count, size, groups)))
        # At each point and for each group, one matrix product sums over the channels.
        products = _on_both_axes(of_tile, tiles).view(len(kernels), -1, channels) @ kernels.mT
        output = _on_both_axes(to_output, products)
        output = output.view(step, step, groups, count, count, images, -1)
        output = output.permute(5, 3, 0, 4, 1, 2, 6).reshape(images, count * step, count * step, -1)
        return output[:, :side, :side] + bias

    # Flattening makes the gradient come back channels-last, which pooling is quickest with.
    maps = x.permute(0, 2, 3, 1).flatten().view(len(x), side, side, groups, channels)
    pieces = -(-len(x) * count**2 // (MOST_TILES_PER_THREAD * torch.get_num_threads()))
    output = convolve(maps) if pieces == 1 else torch.cat(list(map(convolve, maps.chunk(pieces))))
    return output.permute(0, 3, 1, 2)


def _on_both_axes(form: Tensor, squares: Tensor) -> Tensor:
    """`form @ square @ form.T`, for squares whose rows and columns are the outermost axes."""
    after, before = form.shape
    return form.expand(after, -1, -1) @ (form @ squares.view(before, -1)).view(after, before, -1)


def _count_tiles(side: int, size: int) -> int:
    return -(-side // (TILE_SIDES[size] - size + 1))


@cache
def _tile_rows(count: int, size: int, groups: int) -> NDArray[np.int64]:
    """The padded maps' positions, ordered by place in the tile, then group, then tile."""
    side = TILE_SIDES[size]
    step = side - size + 1
    row, column, group, down, across = np.ogrid[:side, :side, :groups, :count, :count]
    position = (down * step + row) * (count * step + size - 1) + across * step + column
    return np.ravel(position * groups + group)


@cache
def _transforms(size: int) -> list[NDArray[np.floating]]:
    """Along one axis: of a tile, of a kernel, and from their product to the output."""
    side = TILE_SIDES[size]

    def evaluate(coefficients: int) -> NDArray[np.float64]:
        powers = np.vander(POINTS[: side - 1], coefficients, increasing=True)
        return np.vstack([powers, np.eye(coefficients)[-1]])  # at infinity, the leading one

    return [np.linalg.inv(evaluate(side)).T, evaluate(size), evaluate(side - size + 1).T]
