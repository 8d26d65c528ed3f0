"""Section 5: the weights and biases that training starts from."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alexnet.model.config import ModelConfig, Widths
from alexnet.model.nets import empty_net, new_net
from alexnet.seeds import generator

# With `init.scale_by_fan_in`, a smaller net's weights are scaled against this net's.
FULL_SIZE: dict[str, Any] = {
    "widths": Widths(96, 256, 384, 384, 256, 256, 4096, 4096),
    "columns": 2,
    "crossings": ["conv3"],
    "image_size": 256,
    "crop_size": 224,
    "conv1_padding": 0,
    "overlapping_pooling": True,
}
LOWER_CONVOLUTIONS = {"conv1", "conv2"}
POSITIVE_BIASES = {"conv2", "conv4", "conv5", "conv6", "fc6", "fc7"}


def weight_shapes(config: ModelConfig, classes: Sequence[str]) -> dict[str, torch.Size]:
    """The shape of each layer's weights in the whole net, from the first layer to the last."""
    state = empty_net(config, classes).state_dict()
    weights = ((name.rpartition("."), each) for name, each in state.items())
    return {layer: each.shape for (layer, _, kind), each in weights if kind == "weight"}


def initial_weights(config: ModelConfig, classes: Sequence[str], seed: int) -> dict[str, Tensor]:
    """Return the whole net's state dict at step 0."""
    weights, state = {}, empty_net(config, classes).state_dict()
    for layer, shape in weight_shapes(config, classes).items():
        if len(shape) < 2:
            continue  # it is a norm
        std, bias = _std_and_bias(config, classes, layer, shape)
        draws = generator(seed, f"weights of {layer}").standard_normal(shape, dtype=np.float32)
        weights[f"{layer}.weight"] = torch.from_numpy(draws).mul_(std)
        if f"{layer}.bias" in state:
            weights[f"{layer}.bias"] = torch.full(state[f"{layer}.bias"].shape, bias)
    if state.keys() - weights.keys():  # any other layer, such as a BatchNorm, starts as in PyTorch
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            weights = new_net(config, classes).state_dict() | weights
    return {name: weights[name] for name in state}


def _std_and_bias(
    config: ModelConfig, classes: Sequence[str], layer: str, shape: torch.Size
) -> tuple[float, float]:
    if config.layers:
        return config.layers[layer].std, 0.0
    init, is_upper = config.init, len(shape) == 4 and layer not in LOWER_CONVOLUTIONS
    std = init.upper_conv_std if is_upper else init.std
    if init.scale_by_fan_in:
        full_size = weight_shapes(replace(config, **FULL_SIZE), classes)[layer]
        std *= math.sqrt(full_size[1:].numel() / shape[1:].numel())
    # These biases give the ReLUs positive inputs. They would saturate tanh, and stop its learning.
    return std, init.bias if layer in POSITIVE_BIASES and config.activation == "relu" else 0.0
