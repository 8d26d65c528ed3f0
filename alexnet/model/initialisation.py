"""Section 5: the weights and biases that training starts from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alexnet.model.config import ModelConfig, Widths
from alexnet.model.network import AlexNet
from alexnet.seeds import generator

FULL_SIZE: dict[str, Any] = {
    "widths": Widths(96, 256, 384, 384, 256, 256, 4096, 4096),
    "columns": 2,
    "image_size": 256,
    "crop_size": 224,
    "conv1_padding": 0,
    "overlapping_pooling": True,
}
LOWER_CONVOLUTIONS = {"conv1", "conv2"}
POSITIVE_BIASES = {"conv2", "conv4", "conv5", "conv6", "fc6", "fc7"}


def weight_shapes(config: ModelConfig, classes: Sequence[str]) -> dict[str, torch.Size]:
    """The shape of each layer's weights in the whole net, from conv1 to fc8."""
    weights = ((name.rpartition("."), each) for name, each in _state(config, classes).items())
    return {layer: each.shape for (layer, _, kind), each in weights if kind == "weight"}


def initial_weights(config: ModelConfig, classes: Sequence[str], seed: int) -> dict[str, Tensor]:
    """Return the whole net's state dict at step 0."""
    init, weights, state = config.init, {}, _state(config, classes)
    full_size = weight_shapes(replace(config, **FULL_SIZE), classes)
    for layer, shape in weight_shapes(config, classes).items():
        if len(shape) < 2:
            continue  # it is neither a convolution nor fully connected
        is_upper = len(shape) == 4 and layer not in LOWER_CONVOLUTIONS
        std = init.upper_conv_std if is_upper else init.std
        if init.scale_by_fan_in:
            std *= math.sqrt(full_size[layer][1:].numel() / shape[1:].numel())
        draws = generator(seed, f"weights of {layer}").standard_normal(shape, dtype=np.float32)
        weights[f"{layer}.weight"] = torch.from_numpy(draws).mul_(std)
        bias = init.bias if layer in POSITIVE_BIASES else 0.0
        weights[f"{layer}.bias"] = torch.full(shape[:1], bias)
    if state.keys() - weights.keys():  # an added layer, such as a BatchNorm, starts as in PyTorch
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            weights = AlexNet(config, classes).state_dict() | weights
    return {name: weights[name] for name in state}


def _state(config: ModelConfig, classes: Sequence[str]) -> dict[str, Tensor]:
    """The state dict's names and shapes, without values."""
    with torch.device("meta"):
        return AlexNet(config, classes).state_dict()
