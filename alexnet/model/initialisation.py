"""Section 5: the weights and biases that training starts from."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.seeds import generator

FULL_SIZE_FAN_IN = {
    "conv1": 3 * 11 * 11,
    "conv2": 48 * 5 * 5,
    "conv3": 256 * 3 * 3,
    "conv4": 192 * 3 * 3,
    "conv5": 192 * 3 * 3,
    "conv6": 256 * 3 * 3,
    "fc6": 256 * 6 * 6,
    "fc7": 4096,
    "fc8": 4096,
}
UPPER_CONVOLUTIONS = {"conv3", "conv4", "conv5", "conv6"}
POSITIVE_BIASES = {"conv2", "conv4", "conv5", "conv6", "fc6", "fc7"}


def weight_shapes(config: ModelConfig, classes: Sequence[str]) -> dict[str, torch.Size]:
    """The shape of each layer's weights in the whole net, from conv1 to fc8."""
    with torch.device("meta"):
        net = AlexNet(config, classes)
    weights = ((name.partition("."), each) for name, each in net.named_parameters())
    return {layer: each.shape for (layer, _, kind), each in weights if kind == "weight"}


def initial_weights(config: ModelConfig, classes: Sequence[str], seed: int) -> dict[str, Tensor]:
    """The canonical state dict at step 0."""
    init, weights = config.init, {}
    for layer, shape in weight_shapes(config, classes).items():
        std = init.upper_conv_std if layer in UPPER_CONVOLUTIONS else init.std
        if init.scale_by_fan_in:
            std *= math.sqrt(FULL_SIZE_FAN_IN[layer] / shape[1:].numel())
        draws = generator(seed, f"weights of {layer}").standard_normal(shape, dtype=np.float32)
        weights[f"{layer}.weight"] = torch.from_numpy(draws).mul_(std)
        bias = init.bias if layer in POSITIVE_BIASES else 0.0
        weights[f"{layer}.bias"] = torch.full(shape[:1], bias)
    return weights
