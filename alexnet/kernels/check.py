"""Holding a fast block to the plain layers, before a run depends on it."""

from collections.abc import Callable
from math import inf, sqrt

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.layers import Block
from alexnet.model.normalisation import LocalResponseNorm
from alexnet.seeds import generator

# Of each channel's norm: over a whole tensor, a fault at a column's edge would be lost.
TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
LARGEST_INPUT = 4000.0  # as a standard deviation; fp16 ends at 65,504
NEAR_TIE = 0.95  # rounding may swap a pool's winner with a runner-up that reaches this share of it


@torch.enable_grad()
def check_block(
    fast: Callable[[Tensor], Tensor],
    plain: Block,
    shape: tuple[int, ...],
    device: torch.device,
    dtype: torch.dtype,
    bias: Tensor | None = None,
) -> None:
    """Raise `ArithmeticError` unless the outputs and the gradients agree.

    `bias` is one that `fast` adds by itself. The reference is computed in fp64.
    """
    draws = generator(0, "stage check")
    x = torch.from_numpy(draws.normal(0, _scale_that_matters(plain), shape)).to(device, dtype)
    exact = x.double().detach().requires_grad_()
    shifted = exact if bias is None else exact + bias.detach()[:, None, None]
    expected = plain(shifted)
    gradient = torch.from_numpy(draws.normal(0, 1, expected.shape)).to(device, dtype)
    gradient *= _has_clear_winner(plain, shifted.detach())
    (expected_slopes,) = torch.autograd.grad(expected, exact, gradient.double())

    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    found = fast(x)
    slopes = torch.autograd.grad(found, [x] if bias is None else [x, bias], gradient)
    _compare("output", found, expected, dtype)
    _compare("gradient", slopes[0], expected_slopes, dtype)
    if bias is not None:
        error = slopes[1] - expected_slopes.sum((0, 2, 3))
        if not error.norm() <= TOLERANCE[dtype] * expected_slopes.norm():
            raise ArithmeticError("the bias's gradient differs from the plain layers'")


def _scale_that_matters(block: Block) -> float:
    """Inputs so large that the LRN's sum weighs as much as its constant."""
    for layer in block:
        if isinstance(layer, LocalResponseNorm) and layer.alpha:
            return min(sqrt(layer.k / layer.alpha / 2), LARGEST_INPUT)
    return 1.0


def _has_clear_winner(block: Block, x: Tensor) -> Tensor | bool:
    for layer in block:
        if isinstance(layer, nn.MaxPool2d):
            size = layer.kernel_size
            assert isinstance(size, int)
            overhang = int(layer.ceil_mode)
            padded = F.pad(x, (0, overhang) * 2, value=-inf)
            windows = padded.unfold(2, size, 2).unfold(3, size, 2).flatten(4)
            winner, runner_up = windows.topk(2).values.unbind(-1)
            return winner - runner_up > (1 - NEAR_TIE) * winner.abs()
        x = layer(x)
    return True


def _compare(what: str, found: Tensor, expected: Tensor, dtype: torch.dtype) -> None:
    def by_channel(maps: Tensor) -> Tensor:
        return maps.detach().square().sum((0, 2, 3)).sqrt()

    if not (by_channel(found - expected) <= TOLERANCE[dtype] * by_channel(expected)).all():
        raise ArithmeticError(f"the {what} differs from the plain layers'")
