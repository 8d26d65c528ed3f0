"""Narrow nets, their inputs and their gradients."""

from functools import partial

import torch
import torch.nn.functional as F

from alexnet.kernels.acceleration import accelerate
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import net_from_weights
from alexnet.model.presets import configure_model

CLASSES = list("abcdefg")
WIDTHS = {"conv1": 12, "conv2": 14, "conv3": 6, "conv4": 4, "conv5": 6, "fc6": 16, "fc7": 32}
KERNELS = {
    "plain": lambda net: net,
    "cpu": accelerate,
    "gpu": partial(accelerate, unshuffle_conv1=True, dense_columns=True),
}


def build(preset="original", dtype=torch.float64, **keys):
    config = configure_model(preset, **keys)
    weights = {name: each.to(dtype) for name, each in initial_weights(config, CLASSES, 0).items()}
    for name in ("conv1.bias", "conv3.bias", "fc8.bias"):  # zeros would hide a forgotten bias
        weights[name] += torch.linspace(-1, 1, len(weights[name]))
    return net_from_weights(config, CLASSES, weights)


def narrow(preset="original", widths=(), crop_size=100, **keys):
    """Like 224, a crop of 100 leaves conv1's last windows 3 pixels over the edge."""
    keys |= {"widths": WIDTHS | dict(widths), "init": {"scale_by_fan_in": True}}
    return build(preset, crop_size=crop_size, **keys)


def draw(net, rows, dtype=torch.float64):
    torch.manual_seed(0)
    return 70 * torch.randn(rows, 3, net.config.crop_size, net.config.crop_size, dtype=dtype)


def next_masks(net, rows):
    """The masks that the two dropout layers will draw in the next pass in fp64."""
    widths = net.config.widths.fc6, net.config.widths.fc7
    with torch.random.fork_rng(devices=[]):
        return [torch.rand(rows, width, dtype=torch.float64) >= 0.5 for width in widths]


def gradients(net, logits):
    loss = F.cross_entropy(logits, torch.arange(len(logits), device=logits.device) % len(CLASSES))
    return torch.autograd.grad(loss, list(net.parameters()))
