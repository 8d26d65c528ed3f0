"""Trained weights that others have published, as checkpoints. No reader runs code from a file."""

from pathlib import Path

import torch

from alexnet.data.classes import imagenet_classes
from alexnet.errors import require
from alexnet.inference.foreign.caffe import read_caffe
from alexnet.inference.foreign.torchvision import read_torchvision
from alexnet.training.checkpoint import Checkpoint


def convert(source: Path) -> Checkpoint:
    require(source.is_file(), f"There is no file at {source}.")
    net = read_caffe(source) if source.suffix.lower() == ".onnx" else read_torchvision(source)
    side = net.config.image_size
    return Checkpoint.of_weights(
        config={"model": net.config.to_dict(), "converted_from": source.name},
        classes=list(imagenet_classes()),
        data={"description": "ImageNet (ILSVRC-2012)"},
        mean=torch.tensor(net.mean_colour)[:, None, None].repeat(1, side, side),
        model=net.weights,
    )
