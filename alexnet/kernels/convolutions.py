"""The same convolutions in quicker forms, and without their bias if a block adds it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.grad import conv2d_weight

from alexnet.kernels.cpu import pieces_of, runs_eagerly_on_cpu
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
        if bias is None or images.requires_grad or not runs_eagerly_on_cpu(images):
            return F.conv2d(images, self.kernels(), bias, self.stride)
        weights = (each.to(images.dtype) for each in (self.kernels(), bias))
        maps: Tensor = _GradientInPieces.apply(images, *weights, self.stride)
        return maps

    def cast(self, images: Tensor) -> Tensor:
        """In the type that the products will use, so that no pass is wider than it need be."""
        return check_size(images, self.side).to(computing_dtype(self.weight))


class _GradientInPieces(torch.autograd.Function):
    """oneDNN finds conv1's gradient a fifth sooner from a few images at a time."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, kernels: Tensor, bias: Tensor, stride: Any) -> Tensor:
        ctx.save_for_backward(images)
        ctx.shape, ctx.stride = kernels.shape, stride
        return F.conv2d(images, kernels, bias, stride)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, None]:
        (images,), d_kernels, d_bias = ctx.saved_tensors, [], []
        for piece in pieces_of(images):
            d_kernels.append(conv2d_weight(images[piece], ctx.shape, gradient[piece], ctx.stride))
            d_bias.append(gradient[piece].sum((0, 2, 3)))
        return None, torch.stack(d_kernels).sum(0), torch.stack(d_bias).sum(0), None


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
