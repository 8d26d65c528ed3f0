"""How AlexNet used to be divided, by its layers' names. The strategy classes build on it."""

from collections.abc import Callable
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.normalisation import LocalResponseNorm


class Exchange:
    """Fetches what a crossing layer needs from the parts of the net that are held elsewhere.

    This one holds the whole net, so there is nothing to fetch. A strategy class overrides it.
    """

    conv_parts = 1  # this process holds 1 / conv_parts of each convolution's kernels
    fc_parts = 1  # and 1 / fc_parts of the units of fc6 and fc7

    def before_conv(self, maps: Tensor) -> Tensor:
        return maps

    def before_fc6(self, features: Tensor) -> Tensor:
        return features

    def before_fc7(self, units: Tensor) -> Tensor:
        return units

    def after_fc8(self, partial_logits: Tensor) -> Tensor:
        return partial_logits

    def divide(self, net: Any) -> None:
        """Cut a new net's layers down to this process's part, and join them to the others'."""
        for name, layer in net.named_modules():
            if isinstance(layer, LocalResponseNorm):
                layer.columns //= self.conv_parts
            elif isinstance(layer, nn.Conv2d):
                _cut(layer, self.conv_parts)
                if name in ("conv2", "conv4", "conv5"):
                    layer.groups //= self.conv_parts
                    layer.in_channels //= self.conv_parts
                elif name != "conv1":
                    _before(layer, self.before_conv)
        for layer, fetch in ((net.fc6, self.before_fc6), (net.fc7, self.before_fc7)):
            _cut(layer, self.fc_parts)
            _before(layer, fetch)
        net.fc8 = _PartialLinear(net.fc8, self)


class _PartialLinear(nn.Linear):
    def __init__(self, whole: nn.Linear, exchange: Exchange) -> None:
        super().__init__(whole.in_features // exchange.fc_parts, whole.out_features)
        self._add_up = exchange.after_fc8

    def forward(self, input: Tensor) -> Tensor:
        # Each part multiplies the units that it holds, so the bias comes after their sum.
        return self._add_up(F.linear(input, self.weight)) + self.bias


def _cut(layer: nn.Module, parts: int) -> None:
    for name, whole in list(layer.named_parameters()):
        layer.register_parameter(name, nn.Parameter(whole.detach().chunk(parts)[0].clone()))
    outputs = "out_channels" if isinstance(layer, nn.Conv2d) else "out_features"
    setattr(layer, outputs, getattr(layer, outputs) // parts)


def _before(layer: nn.Module, fetch: Callable[[Tensor], Tensor]) -> None:
    layer.register_forward_pre_hook(lambda _, inputs: fetch(*inputs))
