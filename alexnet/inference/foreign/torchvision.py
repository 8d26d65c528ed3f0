"""torchvision's state dict."""

import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from alexnet.errors import UserError, require
from alexnet.inference.foreign.net import ForeignNet, MisfitError, fitted_layer
from alexnet.model.presets import configure_model
from alexnet.training.checkpoint import FORMAT, check_sums
from alexnet.training.exported import read_safetensors

MEAN_COLOUR = (255 * 0.485, 255 * 0.456, 255 * 0.406)
LAYERS = {
    "conv1": "features.0",
    "conv2": "features.3",
    "conv3": "features.6",
    "conv4": "features.8",
    "conv5": "features.10",
    "fc6": "classifier.1",
    "fc7": "classifier.4",
    "fc8": "classifier.6",
}


def read_torchvision(source: Path) -> ForeignNet:
    config, theirs = configure_model("torchvision"), _state_dict(source)
    weights: dict[str, torch.Tensor] = {}
    for layer, called in LAYERS.items():
        found = (theirs.pop(f"{called}.{kind}", None) for kind in ("weight", "bias"))
        weights |= fitted_layer(source, config, layer, called, *found)
    if theirs:
        raise MisfitError(source, config.name, f"it also has {next(iter(theirs))}")
    return ForeignNet(config, MEAN_COLOUR, weights)


def _state_dict(source: Path) -> dict[str, Any]:
    content = _load(source)
    require(isinstance(content, dict), f"{source} holds no state dict.")
    require(
        content.get("format") != FORMAT and "mean" not in content,
        f"{source} is one of this project's files. The commands take it as it is.",
    )
    # Training scripts nest it, and DataParallel and torch.compile add to its names.
    weights = content.get("state_dict", content.get("model", content))
    require(isinstance(weights, dict), f"{source} holds no state dict.")
    return {re.sub(r"\b(module|_orig_mod)\.", "", str(key)): each for key, each in weights.items()}


def _load(source: Path) -> Any:
    if source.suffix == ".safetensors":
        return read_safetensors(source)[0]
    if zipfile.is_zipfile(source):  # the older format has no checksums
        check_sums(source)
    try:
        return torch.load(source, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling anything else fails in many ways
        raise UserError(
            f"{source} cannot be read as a state dict: it is damaged or of another format, or it "
            "holds Python objects, whose code convert does not run.\n"
            "Name a file from torch.save(net.state_dict(), FILE), or one that ends in .onnx."
        ) from error
