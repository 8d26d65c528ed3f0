"""The whole net's layers as numbers, to balance stages and to count costs with."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import weight_shapes


@dataclass(frozen=True)
class LayerSize:
    weights: int
    biases: int
    inputs: int  # values per image
    outputs: int  # before pooling
    flops: int  # per image, in the products of the forward and backward passes


def layer_sizes(model: ModelConfig, classes: int) -> dict[str, LayerSize]:
    sizes, channels = {}, 3
    for name, shape in weight_shapes(model, [""] * classes).items():
        area = model.sides.get(name, 1) ** 2
        inputs = channels * area if name in model.sides else shape[1]
        passes = 2 if name == "conv1" else 3  # nobody needs the image's gradient
        sizes[name] = LayerSize(
            weights=shape.numel(),
            biases=shape[0],
            inputs=3 * model.crop_size**2 if name == "conv1" else inputs,
            outputs=shape[0] * area,
            flops=passes * 2 * shape.numel() * area,
        )
        channels = shape[0]
    return sizes


def stage_flops(layers: Mapping[str, LayerSize], cuts: Sequence[str]) -> list[int]:
    flops = [0] * (len(cuts) + 1)
    for name, layer in layers.items():
        flops[bisect_left(cuts, name)] += layer.flops
    return flops
