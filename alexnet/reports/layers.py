"""Figure 2 as a table: each layer's output, parameters, operations and receptive field."""

import re
from dataclasses import dataclass
from math import prod

from torch import nn

from alexnet.model.config import ModelConfig
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import SpatialNorm
from alexnet.model.tracing import Kind, trace_alexnet
from alexnet.reports.tables import plain_table

SPATIAL_WINDOW = 5


@dataclass(frozen=True)
class LayerSummary:
    name: str
    output: tuple[int, ...]  # for one image, over all columns
    parameters: int
    multiply_adds: int  # forward, for one image
    receptive_field: int  # the side of the pixels that one output depends on, at most the crop
    crosses_columns: bool


def summarise_layers(config: ModelConfig, classes: int) -> list[LayerSummary]:
    """Activations and dropout are left out, since they change none of these figures."""
    trace = trace_alexnet(config, classes)
    net = empty_net(config, [""] * classes)
    rows, field, spacing = [], 1, 1  # spacing: the pixels between two neighbouring outputs
    for layer in trace.layers:
        module = net.get_submodule(layer.name)
        window = SPATIAL_WINDOW if isinstance(module, SpatialNorm) else _size(module, "kernel_size")
        if isinstance(module, nn.Flatten):
            window = layer.input[-1]
        field, spacing = field + (window - 1) * spacing, spacing * _size(module, "stride")
        reads_all_channels = layer.groups == 1 and layer is not trace.layers[0]
        is_norm = layer.kind is Kind.ACROSS_CHANNELS
        if layer.parameters or is_norm or (window > 1 and len(layer.output) > 1):
            rows.append(
                LayerSummary(
                    name=re.sub(r"after_\D*(\w*)\.(\w+)", r"\2\1", layer.name),  # as in pool1
                    output=layer.output,
                    parameters=sum(map(prod, layer.parameters.values())),
                    multiply_adds=layer.multiply_adds,
                    receptive_field=min(field, config.crop_size),
                    crosses_columns=reads_all_channels and config.columns > 1,
                )
            )
    return rows


def _size(module: nn.Module, setting: str) -> int:
    value = getattr(module, setting, 1)
    return int(value[0] if isinstance(value, tuple) else value)


def describe_layers(layers: list[LayerSummary], config: ModelConfig) -> str:
    def count(number: int) -> str:
        return f"{number:,}" if number else ""

    rows = [
        {
            "Layer": each.name,
            "Output": "×".join(map(str, each.output)),
            "Parameters": count(each.parameters),
            "Multiply-adds": count(each.multiply_adds),
            "Receptive field": each.receptive_field,
            "Crosses the columns": "yes" if each.crosses_columns else "no",
        }
        for each in layers
    ]
    total = {
        "Layer": "Total",
        "Parameters": count(sum(each.parameters for each in layers)),
        "Multiply-adds": count(sum(each.multiply_adds for each in layers)),
    }
    side, columns = config.crop_size, "one column" if config.columns == 1 else "all columns"
    return (
        f"{plain_table([*rows, total], numbers=range(1, 5))}\n\n"
        f"For one 3×{side}×{side} image, forward, over {columns}. A receptive field is the side of "
        "the\nsquare of pixels that one output depends on, up to the whole crop."
    )
