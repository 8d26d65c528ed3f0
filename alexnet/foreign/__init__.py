"""Trained weights that others have saved or published. No reader runs code from a file."""

from pathlib import Path
from typing import Any

import torch

from alexnet.data.classes import imagenet_classes
from alexnet.errors import require
from alexnet.foreign.caffe import read_caffe
from alexnet.foreign.formats import ONNX, file_format
from alexnet.foreign.torchvision import published_file, read_torchvision

PUBLISHED = "torchvision"  # in place of a file, this word stands for torchvision's ImageNet weights


def read_foreign(
    source: str | Path, classes: list[str] | None = None, key: str | None = None
) -> dict[str, Any]:
    """The arguments of `Checkpoint.of_weights`. Unless named, 1,000 outputs are ImageNet's."""
    path = published_file() if source == PUBLISHED else Path(source).expanduser()
    require(path.is_file(), f"There is no file at {path}.")
    net = read_caffe(path) if file_format(path) == ONNX else read_torchvision(path, key)
    outputs, imagenet = len(net.weights["fc8.bias"]), list(imagenet_classes())
    if classes is None:
        classes = imagenet if outputs == len(imagenet) else [f"output{n}" for n in range(outputs)]
    require(
        len(classes) == len(set(classes)) == outputs,
        f"{path} has {outputs:,} outputs, so classes needs as many lines, all different. It has "
        f"{len(classes):,}, of which {len(set(classes)):,} differ.",
    )
    trained_on = "ImageNet (ILSVRC-2012)" if classes == imagenet else f"{outputs:,} classes"
    side = net.config.image_size
    return {
        "config": {"model": net.config.to_dict(), "converted_from": path.name},
        "classes": classes,
        "data": {"description": trained_on},
        "mean": torch.tensor(net.mean_colour)[:, None, None].repeat(1, side, side),
        "model": net.weights,
    }
