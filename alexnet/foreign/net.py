"""What each reader finds in a file."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from alexnet.console import one_line
from alexnet.errors import UserError
from alexnet.foreign.formats import WHAT_IS_READ
from alexnet.model.config import RELATIVES, ModelConfig
from alexnet.model.initialisation import weight_shapes


@dataclass
class ForeignNet:
    config: ModelConfig
    mean_colour: tuple[float, float, float]  # RGB, on the 0–255 scale
    weights: dict[str, Tensor]  # the canonical state dict


class MisfitError(UserError):
    def __init__(self, source: Path, preset: str, cause: str) -> None:
        super().__init__(f"{source} is not {RELATIVES[preset]}: {one_line(cause)}.\n{WHAT_IS_READ}")


def needed_shape(config: ModelConfig, layer: str, found: object) -> tuple[int, ...]:
    """The shape of a layer's weights. fc8 takes its number of outputs from what was `found`."""
    outputs, *inputs = weight_shapes(config, ["any"])[layer]
    if layer == "fc8" and isinstance(found, Tensor) and found.dim() == 2:
        outputs = len(found)
    return outputs, *inputs


def fitted_layer(
    source: Path, config: ModelConfig, layer: str, called: str, *found: object
) -> dict[str, Tensor]:
    """A layer's weight and bias under our names. `called` is what the file calls the layer."""
    shape = needed_shape(config, layer, found[0])
    fitted = {}
    for kind, needed, tensor in zip(("weight", "bias"), (shape, shape[:1]), found, strict=True):
        if not isinstance(tensor, Tensor):
            cause = "is missing"
        elif tensor.shape != needed:
            cause = f"is {tuple(tensor.shape)}, and not {tuple(needed)}"
        elif not (tensor.is_floating_point() and tensor.isfinite().all()):
            cause = "does not consist of finite floats"
        else:
            fitted[f"{layer}.{kind}"] = tensor.detach().float().contiguous()
            continue
        raise MisfitError(source, config.name, f"the {kind} of {layer} ({called}) {cause}")
    return fitted
