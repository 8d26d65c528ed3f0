"""The same convolutions in quicker forms, and without their bias if a block adds it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.kernels import winograd
from alexnet.kernels.cpu import runs_eagerly_on_cpu
from alexnet.model.config import CONV1_KERNEL, CONV1_STRIDE
from alexnet.model.layers import InputConv2d, check_size
from alexnet.model.precision import computing_dtype

SPARE_TAPS = -CONV1_KERNEL % CONV1_STRIDE  # zeros that fill conv1's kernel up to whole blocks


class Convolution(nn.Conv2d):
    adds_bias = True

    def forward(self, input: Tensor) -> Tensor:
        return self.convolve(input, self.bias if self.adds_bias else None)

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        maps: Tensor = self._conv_forward(x, self.weight, bias)
        return maps


class DenseColumns(Convolution):
    """A dense convolution per column, in place of a grouped one."""

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        columns = zip(x.chunk(self.groups, 1), self.weight.chunk(self.groups), strict=True)
        maps = torch.cat([F.conv2d(*column, padding=self.padding) for column in columns], 1)
        return maps if bias is None else maps + bias.to(maps.dtype)[:, None, None]


class ChannelsLastInput(Convolution, InputConv2d):
    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        images = self.cast(x)
        if bias is not None and runs_eagerly_on_cpu(images) and self._suits_winograd(images):
            return winograd.winograd(images, self.unshuffled, self.unshuffled_kernels(), bias)
        padded = F.pad(images, self.margins).contiguous(memory_format=torch.channels_last)
        return F.conv2d(padded, self.kernels(), bias, self.stride)

    def cast(self, images: Tensor) -> Tensor:
        """In the type that the products will use, so that no pass is wider than it need be."""
        return check_size(images, self.side).to(computing_dtype(self.weight))

    def unshuffled(self, images: Tensor) -> Tensor:
        return _unshuffle(images, self.margins[0], self.overhang + SPARE_TAPS)

    def unshuffled_kernels(self) -> Tensor:
        return _unshuffle(self.kernels(), 0, SPARE_TAPS)

    def _suits_winograd(self, images: Tensor) -> bool:
        side = (self.margins[0] + self.side + self.overhang - CONV1_KERNEL) // CONV1_STRIDE + 1
        trains = torch.is_grad_enabled() and self.weight.requires_grad and not images.requires_grad
        fits = side % winograd.TILE == 0 and images.itemsize >= 4  # half precision rounds too much
        return trains and fits and winograd.is_quicker(len(images), self.out_channels, side)


class UnshuffledInput(ChannelsLastInput):
    """conv1 as a 3×3 convolution of stride 1, over blocks of 4×4 pixels laid out as 48 channels.

    That is a fifth more products, but three channels would leave the tensor cores mostly idle.
    """

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        return F.conv2d(self.unshuffled(self.cast(x)), self.unshuffled_kernels(), bias)


def _unshuffle(x: Tensor, before: int, after: int) -> Tensor:
    """`pixel_unshuffle`, in the order of channels that keeps channels-last neighbours together."""
    x = F.pad(x.permute(0, 2, 3, 1), (0, 0, before, after, before, after))
    blocks = torch.unflatten(x.unflatten(2, (-1, CONV1_STRIDE)), 1, (-1, CONV1_STRIDE))
    return blocks.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
