"""The layers that differ from PyTorch's own, other than the normalisations."""

import re
from collections import OrderedDict

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from alexnet.model.config import CONV1_KERNEL, CONV1_STRIDE, ModelConfig


class InputConv2d(nn.Conv2d):
    """conv1. As in the 2012 code, its last windows hang over the image's edge."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(3, config.widths.conv1, CONV1_KERNEL, CONV1_STRIDE)
        self.side, self.overhang = config.crop_size, config.overhang
        self.margins = (config.conv1_padding, config.overhang) * 2  # left, right, top, bottom
        self.input_std = config.input_std

    def forward(self, input: Tensor) -> Tensor:
        images = check_size(input, self.side).to(self.weight.dtype)
        return F.conv2d(F.pad(images, self.margins), self.kernels(), self.bias, self.stride)

    def kernels(self) -> Tensor:
        """Return the weights divided by `input_std`, which is cheaper than dividing the images."""
        if not self.input_std:
            return self.weight
        return torch.stack([self.weight[:, c] / std for c, std in enumerate(self.input_std)], 1)

    def extra_repr(self) -> str:
        text = f"{nn.Conv2d.extra_repr(self)}, overhang={self.overhang}"
        extras = {"padding": self.margins[0], "input_std": self.input_std}
        return text + "".join(f", {key}={each}" for key, each in extras.items() if each)


class LocallyConnected(nn.Module):
    """A 3×3 convolution with padding 1, but with its own weights and bias at each position.

    The weights' axes are: filter; row and column in the map; row and column in the window; channel.
    """

    def __init__(self, in_channels: int, out_channels: int, side: int) -> None:
        super().__init__()
        weight = torch.randn(out_channels, side, side, 3, 3, in_channels) / (9 * in_channels) ** 0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(out_channels, side, side))
        self.kernel_size = 3

    def forward(self, x: Tensor) -> Tensor:
        side = self.bias.shape[-1]
        # The axes are: row and column as one; channel; image.
        padded = F.pad(x.permute(2, 3, 1, 0), (0, 0, 0, 0, 1, 1, 1, 1)).flatten(0, 1)
        positions = torch.arange((side + 2) ** 2, device=x.device).view(side + 2, side + 2)
        neighbours = positions.unfold(0, 3, 1).unfold(1, 3, 1).flatten()
        windows = padded.index_select(0, neighbours).unflatten(0, (-1, 9)).flatten(1, 2)
        maps: Tensor = self.weight.flatten(3).flatten(1, 2).transpose(0, 1) @ windows
        maps = maps.unflatten(0, (side, side)).permute(3, 2, 0, 1)
        return maps.contiguous(memory_format=torch.channels_last) + self.bias.to(maps.dtype)

    def extra_repr(self) -> str:
        filters, side, *_, channels = self.weight.shape
        return f"{channels}, {filters}, side={side}"


class Crossing(nn.Identity):
    """Makes the columns cross before a norm that spans all channels. AlexNet needs none."""


class Block(nn.Sequential):
    """The layers that follow a convolution, in order, without those that are `None`."""

    def __init__(self, *named: OrderedDict[str, nn.Module], **layers: nn.Module | None) -> None:
        super().__init__(*named)  # slicing a `Sequential` passes an OrderedDict
        for name, layer in layers.items():
            if layer is not None:
                self.add_module(name, layer)


def short_name(path: str) -> str:
    """What the commands call a layer within a block: `after_conv1.pool` is `pool1`."""
    return re.sub(r"^after_\D*(\w*)\.(\w+)$", r"\2\1", path)


class Dropout(nn.Module):
    """Section 4.2. Unlike `nn.Dropout`, it scales in evaluation, unless it is `inverted`."""

    def __init__(self, p: float, inverted: bool = False) -> None:
        super().__init__()
        self.p, self.inverted = p, inverted

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.p, self.training, None, self.inverted)

    def extra_repr(self) -> str:
        return f"p={self.p}, inverted" if self.inverted else f"p={self.p}"


def drop(x: Tensor, p: float, training: bool, keep: Tensor | None, inverted: bool) -> Tensor:
    """`keep` is true for the values that stay. Without it, PyTorch's global generator chooses."""
    if not training:
        return x if inverted else x * (1 - p)
    kept = x * (torch.rand_like(x) >= p if keep is None else keep)
    return kept / (1 - p) if inverted and p < 1 else kept


def check_size(images: Tensor, side: int) -> Tensor:
    # Pooling rounds down, so many wrong sizes would pass through unnoticed.
    if images.shape[1:] != (3, side, side):
        raise ValueError(f"Expected N×3×{side}×{side} images, not {tuple(images.shape)}.")
    return images


# These branch on their arguments, so `torch.fx` must record the calls and not look inside.
fx.wrap("drop")
fx.wrap("check_size")
