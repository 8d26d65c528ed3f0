"""A locally connected layer on a CPU, without a copy of its windows.

In channels-last maps, a row of a window is one run of values, and so are its weights. So each such
row is a small matrix product of tensors as they lie. Taps that fall on the padding are left out.
"""

from functools import cache
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import runs_eagerly_on_cpu
from alexnet.model.layers import LocallyConnected


class FastLocallyConnected(LocallyConnected):
    def forward(self, x: Tensor) -> Tensor:
        if not runs_eagerly_on_cpu(x) or torch.is_autocast_enabled("cpu"):
            return super().forward(x)
        filters, side, *_, channels = self.weight.shape
        maps: Tensor = _Products.apply(
            x.permute(0, 2, 3, 1).flatten(1),
            self.weight.flatten(1),
            self.bias.permute(1, 2, 0).flatten(),
            _window_rows(side, channels, filters),
        )
        return maps.view(len(x), side, side, filters).permute(0, 3, 1, 2)


class _Products(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, window_rows: list[tuple[slice, ...]]
    ) -> Tensor:
        maps, by_tap = bias.repeat(len(x), 1), weight.T
        for inputs, taps, outputs in window_rows:
            maps[:, outputs].addmm_(x[:, inputs], by_tap[taps])
        ctx.save_for_backward(x, weight)
        ctx.window_rows = window_rows
        return maps

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        """`d_name` is the gradient of `name` in the forward pass."""
        x, weight = ctx.saved_tensors
        d_x, d_weight = torch.zeros_like(x), torch.zeros_like(weight)
        for inputs, taps, outputs in ctx.window_rows:
            d_maps = gradient[:, outputs]
            d_x[:, inputs].addmm_(d_maps, weight[:, taps])
            d_weight[:, taps].addmm_(d_maps.T, x[:, inputs])
        return d_x, d_weight, gradient.sum(0), None


@cache
def _window_rows(side: int, channels: int, filters: int) -> list[tuple[slice, ...]]:
    """For each row of each window, where its inputs, weights and outputs lie once flattened."""

    def run(start: int, length: int, depth: int) -> slice:
        return slice(start * depth, (start + length) * depth)

    rows: list[tuple[slice, ...]] = []
    for row, column, window_row in product(range(side), range(side), range(3)):
        input_row, position = row + window_row - 1, row * side + column
        left, right = max(column - 1, 0), min(column + 2, side)
        if 0 <= input_row < side:
            inputs = run(input_row * side + left, right - left, channels)
            taps = run(9 * position + 3 * window_row + left - column + 1, right - left, channels)
            rows.append((inputs, taps, run(position, 1, filters)))
    return rows
