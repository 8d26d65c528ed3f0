"""The same convolution in a fifth of the multiplications or fewer, for CPUs.

In the frequency domain, a convolution is one product of matrices for each frequency (Mathieu et
al., 2014). On maps this small, the transforms too are quickest as products of matrices. On a GPU,
cuDNN makes such choices by itself.
"""

from functools import cache
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from alexnet.kernels.cpu import is_amd_with_avx512, quick_products, runs_eagerly_on_cpu
from alexnet.model.precision import computing_dtype

# The time of a multiplication in each step, in multiplications of oneDNN's direct convolution.
PRODUCT_PRICE, TRANSFORM_PRICE, KERNEL_PRICE = 1.2, 3.0, 9.0
CALL_PRICE = 3e7  # for starting the operations of one frequency along the height


class SameSizeConv2d(nn.Conv2d):
    """A stock convolution that keeps the size of square maps, and picks the quicker algorithm."""

    def forward(self, input: Tensor) -> Tensor:
        is_square = input.dim() == 4 and input.shape[2] == input.shape[3]
        if self.bias is None or not (runs_eagerly_on_cpu(input) and is_square):
            return super().forward(input)
        dtype = computing_dtype(self.weight)
        # fp16 would overflow, and Intel's tiles convolve bf16 faster than it can be transformed.
        suits = dtype.itemsize >= 4 or (dtype == torch.bfloat16 and is_amd_with_avx512())
        if not (suits and is_quicker(self, len(input), input.shape[2])):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return fourier(input.to(dtype), self.weight.to(dtype), self.bias.to(dtype), self.groups)


def is_quicker(layer: nn.Conv2d, images: int, side: int) -> bool:
    """By arithmetic and never by timing, so that a machine repeats a run bit for bit."""
    filters, channels, size, _ = layer.weight.shape
    period, pairs = _period(side, size), filters * channels
    products = 3 * period**2 // 2
    transforms = (period * side + 2 * products) * side * (layer.in_channels + filters)
    cost = images * (PRODUCT_PRICE * products * pairs + TRANSFORM_PRICE * transforms)
    cost += KERNEL_PRICE * products * size**2 * pairs + CALL_PRICE * layer.groups * period / 2
    return cost < images * (side * size) ** 2 * pairs


def fourier(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> Tensor:
    """`F.conv2d(x, weight, bias, padding="same", groups=groups)`, channels-last."""
    maps = x.permute(0, 2, 3, 1).unflatten(3, (groups, -1))
    taps = weight.unflatten(0, (groups, -1)).permute(0, 3, 4, 2, 1).flatten(1, 2).contiguous()
    transforms = _transforms(x.shape[-1], weight.shape[-1], x.dtype)
    output: Tensor = _Convolve.apply(maps, taps, bias, transforms, torch.is_grad_enabled())
    return output.permute(0, 3, 1, 2)


class _Transforms(NamedTuple):
    """Real matrices that lead into the frequency domain, and back out of it."""

    of_height: Tensor
    of_width: Tensor
    of_kernel: Tensor  # one matrix for each frequency along the height
    to_width: Tensor
    to_height: Tensor


class _Convolve(torch.autograd.Function):
    """A slice holds one group at one frequency along the height, and is worked on in cache.

    The maps' axes are: image, row, column, group, channel. The taps' are: group, place in the
    kernel, channel, filter. `d_name` is the gradient of `name`.
    """

    @staticmethod
    @quick_products()
    def forward(
        ctx: Any, maps: Tensor, taps: Tensor, bias: Tensor, by: _Transforms, trains: bool
    ) -> Tensor:
        slices = _along_height(by.of_height, maps, len(by.of_kernel))
        output, kept = slices.new_empty(*slices.shape[:-1], taps.shape[-1]), []
        for frequency, group in np.ndindex(len(by.of_kernel), len(taps)):
            spectrum = _times(by.of_width, slices[:, frequency, :, group].transpose(0, 1))
            kernels = _times(by.of_kernel[frequency], taps[group])
            output[:, frequency, :, group] = _times(by.to_width, spectrum @ kernels).transpose(0, 1)
            if trains:
                kept += [spectrum, kernels]
        ctx.save_for_backward(taps, *kept)
        ctx.transforms = by
        return _along_height(by.to_height, output, len(by.to_height)).flatten(3).add_(bias)

    @staticmethod
    @once_differentiable
    @quick_products()
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        (taps, *kept), by = ctx.saved_tensors, ctx.transforms
        by_group = gradient.unflatten(3, (len(taps), -1))
        d_output = _along_height(by.to_height.T, by_group, len(by.of_kernel))
        d_slices = d_output.new_empty(*d_output.shape[:-1], taps.shape[-2])
        d_taps = torch.zeros_like(taps, dtype=torch.promote_types(taps.dtype, torch.float32))
        places = np.ndindex(len(by.of_kernel), len(taps))
        for (frequency, group), spectrum, kernels in zip(
            places, kept[::2], kept[1::2], strict=True
        ):
            d_products = _times(by.to_width.T, d_output[:, frequency, :, group].transpose(0, 1))
            d_taps[group] += _times(by.of_kernel[frequency].T, spectrum.mT @ d_products)
            d_spectrum = d_products @ kernels.mT
            d_slices[:, frequency, :, group] = _times(by.of_width.T, d_spectrum).transpose(0, 1)
        d_maps = _along_height(by.of_height.T, d_slices, len(by.to_height))
        return d_maps, d_taps, gradient.sum((0, 1, 2)), None, None


def _times(transform: Tensor, x: Tensor) -> Tensor:
    """Transform the first axis."""
    return (transform @ x.flatten(1)).view(-1, *x.shape[1:])


def _along_height(transform: Tensor, maps: Tensor, rows: int) -> Tensor:
    """A frequency's real and imaginary parts come out side by side, in a row of twice the width."""
    matrices = maps.reshape(len(maps), transform.shape[1], -1)
    return (
        transform.expand(len(maps), -1, -1).bmm(matrices).view(len(maps), rows, -1, *maps.shape[3:])
    )


def _period(side: int, size: int) -> int:
    """An even length, so long that only the padding wraps around."""
    return 2 * ceil((side + size // 2) / 2)


@cache
def _transforms(side: int, size: int, dtype: torch.dtype) -> _Transforms:
    period = _period(side, size)
    # These frequencies come in conjugate pairs, so half of them serve along the height.
    frequencies, half = 2j * np.pi * (np.arange(period) + 0.5) / period, period // 2
    waves = np.exp(np.outer(frequencies, np.arange(side)))
    taps = np.exp(np.outer(frequencies, np.arange(size) - size // 2))
    # The real parts of z times `split` are z's two parts, and `join` puts them together again.
    split, join = np.array([1, -1j]), np.array([1, 1j])
    # Likewise for Gauss's complex product, from those of the real parts, the others and the sums.
    factors, products = np.array([1, -1j, 1 - 1j]), np.array([1 - 1j, -1 - 1j, 1j])
    matrices = (
        np.einsum("p,hy->hpy", split, waves[:half].conj()).reshape(period, side),
        np.einsum("g,wx,p->wgpx", factors, waves.conj(), join).reshape(-1, 2 * side),
        np.einsum("g,hy,wx->hwgyx", factors, taps[:half], taps).reshape(half, -1, size**2),
        np.einsum("p,wx,g->pxwg", split, waves, products).reshape(2 * side, -1),
        np.einsum("hy,p->yhp", waves[:half], join).reshape(side, period) * 2 / period**2,
    )
    return _Transforms(*(torch.from_numpy(each.real.copy()).to(dtype) for each in matrices))
