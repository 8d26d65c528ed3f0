"""The methods and the `exchange` argument that `AlexNet` used to have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from alexnet.compat.exchange import Exchange
from alexnet.model.config import ModelConfig
from alexnet.model.layers import Dropout
from alexnet.model.network import AlexNet
from alexnet.model.normalisation import local_response_norm


def initialise(
    self: Any, config: ModelConfig, classes: Sequence[str], exchange: Exchange | None
) -> None:
    AlexNet.__init__(self, config, classes)
    if exchange:
        vars(self)["exchange"] = exchange
        exchange.divide(self)


def from_weights(
    cls: Any,
    config: ModelConfig,
    classes: Sequence[str],
    weights: Mapping[str, Tensor],
    exchange: Exchange | None,
) -> Any:
    with torch.device("meta"):
        net = cls(config, classes, exchange)
    net.load_state_dict(weights, assign=True)
    return net


def _through(net: Any, first: str, last: str, x: Tensor, keep: Tensor | None = None) -> Tensor:
    layers = dict(net.named_children())
    names = list(layers)
    for name in names[names.index(first) : names.index(last) + 1]:
        x = layers[name](x, keep) if isinstance(layers[name], Dropout) else layers[name](x)
    return x


def embed(self: Any, images: Tensor, keep: Tensor | None = None) -> Tensor:
    """The activations of fc7."""
    return _through(self, "conv1", "after_fc7", images, keep)


def lower_convolutions(self: Any, x: Tensor) -> Tensor:
    return _through(self, "conv1", "after_conv2", x)


normalised_stages = lower_convolutions


def upper_convolutions(self: Any, x: Tensor) -> Tensor:
    # This skips conv3's hooks, because callers have made the exchange themselves.
    return _through(self, "after_conv3", "after_conv5", self.conv3.forward(x))


def normalise(self: Any, x: Tensor) -> Tensor:
    config = self.config
    if not config.normalisation:
        return x
    apart = 1 if config.lrn_across_columns else self.columns
    return local_response_norm(x, config.lrn_alpha, apart, config.lrn_k)


def pool(self: Any, x: Tensor) -> Tensor:
    return torch.max_pool2d(x, self.config.pool_size, stride=2)


def dropout(self: Any, x: Tensor, keep: Tensor | None) -> Any:
    return self.dropout6(x, keep)


def _activation(self: Any) -> Callable[[Tensor], Tensor]:
    return torch.relu if self.config.activation == "relu" else torch.tanh


activation = property(_activation)
columns = property(lambda self: self.conv2.groups)
exchange = property(lambda _: Exchange())
