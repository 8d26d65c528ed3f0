"""From the `model` keys to the net that they describe."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from alexnet.model.cifar import CifarNet
from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet

BuiltInNet = AlexNet | CifarNet


def new_net(config: ModelConfig, classes: Sequence[str]) -> BuiltInNet:
    """The net, with PyTorch's initial weights and not those of `initial_weights`."""
    return CifarNet(config, classes) if config.layers else AlexNet(config, classes)


def empty_net(config: ModelConfig, classes: Sequence[str]) -> BuiltInNet:
    """The net on the `meta` device, where its weights have shapes and no values."""
    with torch.device("meta"):
        return new_net(config, classes)


def net_from_weights(
    config: ModelConfig, classes: Sequence[str], weights: Mapping[str, Tensor]
) -> BuiltInNet:
    """Build the net around these tensors, which it takes over without a copy."""
    net = empty_net(config, classes)
    net.load_state_dict(weights, assign=True)
    return net
