"""The square of pixels that each output of a built-in net depends on."""

from typing import NamedTuple

from torch import nn

from alexnet.model.config import ModelConfig
from alexnet.model.layers import InputConv2d
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import SPATIAL_WINDOW, SpatialNorm
from alexnet.model.tracing import Trace


class ReceptiveField(NamedTuple):
    side: int
    stride: int  # the distance to the next output's square
    margin: int  # how far the first square reaches past the image's top and left edges


def receptive_fields(config: ModelConfig, trace: Trace) -> dict[str, ReceptiveField]:
    net, fields = empty_net(config, [""] * trace.outputs), {}
    side, stride, margin = 1, 1, 0
    for layer in trace.layers:
        module = net.get_submodule(layer.name)
        window = SPATIAL_WINDOW if isinstance(module, SpatialNorm) else _size(module, "kernel_size")
        padding = window // 2
        if isinstance(module, nn.Flatten):
            window = layer.input[-1]
        if isinstance(module, InputConv2d):
            padding = module.margins[0]
        elif isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
            padding = 0
        side, margin = side + (window - 1) * stride, margin + padding * stride
        stride *= _size(module, "stride")
        fields[layer.name] = ReceptiveField(side, stride, margin)
    return fields


def _size(module: nn.Module, setting: str) -> int:
    value = getattr(module, setting, 1)
    return int(value[0] if isinstance(value, tuple) else value)
