"""Reading the safetensors files that `export` writes."""

import json
from pathlib import Path
from typing import Any

import torch.nn.functional as F

from alexnet.errors import require
from alexnet.foreign.tensors import read_safetensors

CONVERT_FIRST = (
    "For torchvision's or Caffe's weights, run python -m alexnet.convert first. For the state dict "
    "of a net that you can build, use alexnet.load(path, model=net) and then alexnet.save."
)


def read_exported(path: Path) -> dict[str, Any]:
    """The arguments of `Checkpoint.of_weights`."""
    weights, metadata = read_safetensors(path)
    require(
        "mean" in weights and {"model", "classes", "trained_on"} <= set(metadata),
        f"{path} was not written by alexnet.export.\n{CONVERT_FIRST}",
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
