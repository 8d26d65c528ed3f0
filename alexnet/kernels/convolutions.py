"""The same convolutions in quicker forms, and without their bias if a block adds it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.config import CONV1_KERNEL, CONV1_STRIDE
from alexnet.model.layers import InputConv2d, check_size
from alexnet.model.precision import computing_dtype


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
        images = F.pad(self.cast(x), self.margins).contiguous(memory_format=torch.channels_last)
        if bias is None or not (images.is_cpu and torch.is_grad_enabled()):
            return F.conv2d(images, self.kernels(), bias, self.stride)
        # oneDNN takes ten times as long as autograd over the gradient of this bias.
        return F.conv2d(images, self.kernels(), None, self.stride).add_(bias[:, None, None])

    def cast(self, images: Tensor) -> Tensor:
        """In the type that the products will use, so that no pass is wider than it need be."""
        return check_size(images, self.side).to(computing_dtype(self.weight))


class UnshuffledInput(ChannelsLastInput):
    """conv1 as a 3×3 convolution of stride 1, over blocks of 4×4 pixels laid out as 48 channels.

    That is a fifth more products, but three channels would leave the tensor cores mostly idle.
    """

    def convolve(self, x: Tensor, bias: Tensor | None) -> Tensor:
        spare = -CONV1_KERNEL % CONV1_STRIDE
        images = _unshuffle(self.cast(x), self.margins[0], self.overhang + spare)
        return F.conv2d(images, _unshuffle(self.kernels(), 0, spare), bias)


def _unshuffle(x: Tensor, before: int, after: int) -> Tensor:
    """`pixel_unshuffle`, in the order of channels that keeps channels-last neighbours together."""
    x = F.pad(x.permute(0, 2, 3, 1), (0, 0, before, after, before, after))
    blocks = torch.unflatten(x.unflatten(2, (-1, CONV1_STRIDE)), 1, (-1, CONV1_STRIDE))
    return blocks.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)
