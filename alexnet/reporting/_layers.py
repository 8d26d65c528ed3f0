"""Figure 2 as a table: each layer's output, parameters, operations and receptive field."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import nn

from alexnet.model.config import ModelConfig
from alexnet.model.layers import Stage
from alexnet.model.network import AlexNet
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm
from alexnet.reporting.tables import plain_table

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
    """From the net itself, run without values. Activations and dropout change none of this."""
    with torch.device("meta"):
        net = AlexNet(config, [""] * classes).eval()
        x = torch.empty(1, 3, config.crop_size, config.crop_size)
    rows, field, spacing = [], 1, 1  # spacing: the pixels between two neighbouring outputs
    for name, layer in _in_order(net):
        x = layer(x)
        match layer:
            case nn.Conv2d(kernel_size=(window, _), stride=(stride, _)):
                crosses = layer.groups == 1 and name != "conv1"
            case nn.MaxPool2d():
                window, stride, crosses = config.pool_size, 2, False
            case LocalResponseNorm():
                window, stride, crosses = 1, 1, layer.columns == 1
            case SpatialNorm():
                window, stride, crosses = SPATIAL_WINDOW, 1, False
            case nn.Linear():
                window, stride, crosses = config.final_side if name == "fc6" else 1, 1, True
            case _:
                continue
        field, spacing = field + (window - 1) * spacing, spacing * stride
        weight = getattr(layer, "weight", None)
        rows.append(
            LayerSummary(
                name=name,
                output=tuple(x.shape[1:]),
                parameters=sum(each.numel() for each in layer.parameters()),
                multiply_adds=0 if weight is None else x.numel() * weight[0].numel(),
                receptive_field=min(field, config.crop_size),
                crosses_columns=crosses and config.columns > 1,
            )
        )
    return rows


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


def _in_order(net: AlexNet) -> Iterator[tuple[str, nn.Module]]:
    for name, child in net.named_children():
        if isinstance(child, Stage):
            yield from ((f"{kind}{name[-1]}", each) for kind, each in child.named_children())
        else:
            yield name, child
