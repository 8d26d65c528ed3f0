"""Trained weights that others have saved or published. No reader runs code from a file."""

from pathlib import Path
from typing import Any

import torch

from alexnet.data.classes import imagenet_classes
from alexnet.errors import require
from alexnet.foreign import caffe, torchvision
from alexnet.foreign.formats import ONNX, file_format
from alexnet.model.presets import configure_model

TORCHVISION = "torchvision"  # in place of a file, this word stands for its ImageNet weights


def read_foreign(
    source: str | Path, classes: list[str] | None = None, key: str | None = None
) -> dict[str, Any]:
    """The arguments of `Checkpoint.of_weights`. Unless named, 1,000 outputs are ImageNet's."""
    path = torchvision.cached_weights() if source == TORCHVISION else Path(source).expanduser()
    require(path.is_file(), f"There is no file at {path}.")
    if file_format(path) == ONNX:
        require(not key, f"key={key} chooses among several nets, and an ONNX file holds only one.")
        config, colour = configure_model("caffe"), caffe.MEAN_COLOUR
        weights = caffe.read_weights(path, config)
    else:
        config, colour = configure_model("torchvision"), torchvision.MEAN_COLOUR
        weights = torchvision.read_weights(path, config, key)
    outputs, imagenet = len(weights["fc8.bias"]), list(imagenet_classes())
    if classes is None:
        classes = imagenet if outputs == len(imagenet) else [f"output{n}" for n in range(outputs)]
    require(
        len(classes) == len(set(classes)) == outputs,
        f"{path} has {outputs:,} outputs, so classes needs as many lines, all different. It has "
        f"{len(classes):,}, of which {len(set(classes)):,} differ.",
    )
    trained_on = "ImageNet (ILSVRC-2012)" if classes == imagenet else f"{outputs:,} classes"
    return {
        "config": {"model": config.to_dict(), "converted_from": path.name},
        "classes": classes,
        "data": {"description": trained_on},
        "mean": torch.tensor(colour)[:, None, None].repeat(1, config.image_size, config.image_size),
        "model": weights,
    }
