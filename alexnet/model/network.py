"""Section 3.5 and figure 2: the overall architecture."""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.config import CONV1_KERNEL, CONV1_STRIDE, ModelConfig
from alexnet.model.cpu import in_cache_sized_pieces, linear
from alexnet.model.exchange import Exchange
from alexnet.model.normalisation import local_response_norm, spatial_norm
from alexnet.model.winograd import SameSizeConv2d


class AlexNet(nn.Module):
    """Maps mean-subtracted N×3×H×W images on the 0–255 scale to logits.

    The columns lie side by side along the channels, column 0 first. A layer that reads only its own
    column is a grouped convolution.
    """

    def __init__(
        self, config: ModelConfig, classes: Sequence[str], exchange: Exchange | None = None
    ) -> None:
        super().__init__()
        self.config, self.classes = config, list(classes)
        self.exchange = exchange = exchange or Exchange()
        self.columns = config.columns // exchange.conv_parts  # those that this process holds
        self.activation = torch.relu if config.activation == "relu" else torch.tanh
        width, parts = config.widths, exchange.conv_parts

        def crossing(inputs: int, kernels: int) -> nn.Conv2d:
            return SameSizeConv2d(inputs, kernels // parts, 3)

        def own_column(inputs: int, kernels: int, size: int) -> nn.Conv2d:
            return SameSizeConv2d(inputs // parts, kernels // parts, size, groups=self.columns)

        self.conv1 = nn.Conv2d(3, width.conv1 // parts, CONV1_KERNEL, CONV1_STRIDE)
        self.conv2 = own_column(width.conv1, width.conv2, 5)
        self.conv3 = crossing(width.conv2, width.conv3)
        self.conv4 = own_column(width.conv3, width.conv4, 3)
        self.conv5 = own_column(width.conv4, width.conv5, 3)
        self.conv6 = crossing(width.conv5, width.conv6) if width.conv6 else None
        features = (width.conv6 or width.conv5) * config.final_side**2
        self.fc6 = nn.Linear(features, width.fc6 // exchange.fc_parts)
        self.fc7 = nn.Linear(width.fc6, width.fc7 // exchange.fc_parts)
        self.fc8 = nn.Linear(width.fc7 // exchange.fc_parts, len(classes))

    def forward(self, images: Tensor, keep: Sequence[Tensor | None] = (None, None)) -> Tensor:
        """`keep` holds the dropout masks of fc6 and fc7; without them, training draws its own."""
        x = self.dropout(self.embed(images, keep[0]), keep[1])
        # Each part multiplies the units that it holds, so the bias comes after their sum.
        return self.exchange.after_fc8(F.linear(x, self.fc8.weight)) + self.fc8.bias

    def embed(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        """The activations of fc7."""
        self._check_size(images)
        x = self.lower_convolutions(images.to(self.conv1.weight.dtype))
        x = self.upper_convolutions(self.exchange.before_conv(x))
        if self.conv6 is not None:
            x = self.activation(self.conv6(self.exchange.before_conv(x)))
        x = self.activation(linear(self.fc6, self.exchange.before_fc6(x.flatten(1))))
        x = self.dropout(x, keep)
        return self.activation(linear(self.fc7, self.exchange.before_fc7(x)))

    def lower_convolutions(self, x: Tensor) -> Tensor:
        maps_per_image = self.conv1.out_channels * self.config.conv1_side**2
        return in_cache_sized_pieces(self.normalised_stages, x, maps_per_image)

    def normalised_stages(self, x: Tensor) -> Tensor:
        config = self.config
        x = F.pad(x, (0, config.overhang, 0, config.overhang))
        x = self.conv1(x.contiguous(memory_format=torch.channels_last))
        if config.conv1_activation_last:
            x = self.activation(self.pool(self.normalise(x)))
        else:
            x = self.pool(self.normalise(self.activation(x)))
        x = self.normalise(self.activation(self.conv2(x)))
        if config.normalisation and config.spatial_alpha:
            x = spatial_norm(x, config.spatial_alpha)
        return self.pool(x)

    def upper_convolutions(self, x: Tensor) -> Tensor:
        x = self.activation(self.conv3(x))
        x = self.activation(self.conv4(x))
        return self.pool(self.activation(self.conv5(x)))

    def normalise(self, x: Tensor) -> Tensor:
        if not self.config.normalisation:
            return x
        return local_response_norm(x, self.config.lrn_alpha, self.columns)

    def pool(self, x: Tensor) -> Tensor:
        """Section 3.4, overlapping pooling."""
        return F.max_pool2d(x, self.config.pool_size, stride=2)

    def dropout(self, x: Tensor, keep: Tensor | None) -> Tensor:
        """Section 4.2. Unlike `nn.Dropout`, it scales in evaluation and not in training."""
        if not self.training:
            return x * (1 - self.config.dropout)
        return x * (torch.rand_like(x) >= self.config.dropout if keep is None else keep)

    @classmethod
    def from_weights(
        cls,
        config: ModelConfig,
        classes: Sequence[str],
        weights: Mapping[str, Tensor],
        exchange: Exchange | None = None,
    ) -> Self:
        """Build the net around these tensors, which it takes over without a copy."""
        with torch.device("meta"):
            net = cls(config, classes, exchange)
        net.load_state_dict(weights, assign=True)
        return net

    def _check_size(self, images: Tensor) -> None:
        # Pooling rounds down, so many wrong sizes would pass through unnoticed.
        side = self.config.crop_size
        if images.shape[1:] != (3, side, side):
            raise ValueError(f"Expected N×3×{side}×{side} images, not {tuple(images.shape)}.")
