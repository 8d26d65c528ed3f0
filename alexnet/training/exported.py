"""Reading safetensors files: those that `export` writes, and plain state dicts."""

import json
from pathlib import Path
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from alexnet.errors import UserError, import_extra, require

CONVERT_FIRST = "For torchvision's or Caffe's weights, run python -m alexnet.convert first."


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    safetensors = import_extra("safetensors", "safetensors")
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged, or is not a safetensors file: {error}") from error


def read_exported(path: Path) -> dict[str, Any]:
    """The arguments of `Checkpoint.of_weights`."""
    weights, metadata = read_safetensors(path)
    require(
        "mean" in weights and {"model", "classes", "trained_on"} <= set(metadata),
        f"{path} was not written by alexnet.export. {CONVERT_FIRST}",
    )
    origin = json.loads(metadata.get("origin", "{}"))  # the first release wrote none
    model, mean = json.loads(metadata["model"]), weights.pop("mean")
    # The file has the centre of the mean image, and no more of it is ever subtracted.
    spare = model["image_size"] - model["crop_size"]
    return {
        "config": {**origin.get("config", {}), "model": model},
        "classes": json.loads(metadata["classes"]),
        "data": {**origin.get("data", {}), "description": metadata["trained_on"]},
        "mean": F.pad(mean, (spare // 2, spare - spare // 2) * 2, mode="replicate"),
        "model": weights,
        "step": origin.get("step", 0),
    }
