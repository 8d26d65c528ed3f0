"""Names that the first release gave the net, and that programs may still call."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from alexnet.model.exchange import Exchange
from alexnet.model.layers import Dropout
from alexnet.model.normalisation import local_response_norm


class ReleasedNames:
    def _take(self: Any, exchange: Exchange | None) -> None:
        self.exchange = exchange or Exchange()
        if exchange:
            exchange.divide(self)

    def _through(self: Any, first: str, last: str, x: Tensor, keep: Tensor | None = None) -> Tensor:
        layers = dict(self.named_children())
        names = list(layers)
        for name in names[names.index(first) : names.index(last) + 1]:
            x = layers[name](x, keep) if isinstance(layers[name], Dropout) else layers[name](x)
        return x

    def embed(self, images: Tensor, keep: Tensor | None = None) -> Tensor:
        """The activations of fc7."""
        return self._through("conv1", "after_fc7", images, keep)

    def lower_convolutions(self, x: Tensor) -> Tensor:
        return self._through("conv1", "after_conv2", x)

    normalised_stages = lower_convolutions

    def upper_convolutions(self: Any, x: Tensor) -> Tensor:
        # Not through conv3's hooks: callers have made the exchange themselves.
        maps: Tensor = self._through("after_conv3", "after_conv5", self.conv3.forward(x))
        return maps

    def normalise(self: Any, x: Tensor) -> Tensor:
        config = self.config
        columns = 1 if config.lrn_across_columns else self.columns
        if not config.normalisation:
            return x
        return local_response_norm(x, config.lrn_alpha, columns, config.lrn_k)

    def pool(self: Any, x: Tensor) -> Tensor:
        return torch.max_pool2d(x, self.config.pool_size, stride=2)

    def dropout(self: Any, x: Tensor, keep: Tensor | None) -> Tensor:
        dropped: Tensor = self.dropout6(x, keep)
        return dropped

    @property
    def activation(self: Any) -> Callable[[Tensor], Tensor]:
        return torch.relu if self.config.activation == "relu" else torch.tanh

    @property
    def columns(self: Any) -> int:
        return int(self.conv2.groups)
