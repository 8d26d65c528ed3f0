"""A net from a file, and a file from a net."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, overload

import torch
from torch import Tensor, nn

from alexnet.checkpoint import Checkpoint
from alexnet.errors import UserError, require
from alexnet.foreign.tensors import read_tensors
from alexnet.foreign.torchvision import MEAN_COLOUR
from alexnet.model.nets import BuiltInNet, empty_net
from alexnet.outputs import require_replaceable

Net = TypeVar("Net", bound=nn.Module)


@overload
def load(path: str | Path, model: None = None) -> BuiltInNet: ...
@overload
def load(path: str | Path, model: Net) -> Net: ...
def load(path: str | Path, model: nn.Module | None = None) -> nn.Module:
    """The net of a checkpoint or an exported .safetensors, on the CPU and in evaluation mode.

    It maps mean-subtracted N×3×H×W floats to logits; `Classifier.transform` makes them. `.classes`
    lists the class ids in label order. The word "torchvision" gives that library's trained net.

    With `model`, the weights go into that module, which is returned. The file may then be the
    checkpoint of your own net, or a plain state dict.
    """
    if model is None:
        return Checkpoint.load(path).network()
    require(isinstance(model, nn.Module), f"model must be an nn.Module, not {model!r}.")
    needed = model.state_dict()
    try:
        saved = Checkpoint.load(path)
    except UserError:
        if not Path(path).expanduser().is_file():
            raise
        weights = _state_dict_among(read_tensors(Path(path).expanduser()), needed)
        _require_same_shapes(weights, needed, str(path), "the model")
        model.load_state_dict(weights)
    else:
        _require_same_shapes(saved.model, needed, str(path), "the model")
        saved.load_into(model)
        vars(model)["classes"] = list(saved.classes)
    return model.eval()


def save(
    net: BuiltInNet, path: str | Path, *, mean: Sequence[float] | Tensor | None = None
) -> None:
    """Write a net from `build` or `load` as a checkpoint that every command takes.

    `mean` is the RGB colour, from 0 to 255, that its inputs have subtracted. By default it is the
    mean image that came with `load` or `fit`, and for any other net, ImageNet's mean colour.
    """
    require(
        isinstance(net, BuiltInNet),
        "save takes a net from alexnet.build or alexnet.load. For another, use "
        "torch.save(net.state_dict(), path), which alexnet.load(path, model=net) reads.",
    )
    path, classes = Path(path).expanduser(), list(map(str, net.classes))
    require(path.suffix != ".safetensors", "save writes a .pt file, which alexnet export converts.")
    require_replaceable(path, _holds_only_weights(path))
    weights = {name: _portable(each) for name, each in net.state_dict().items()}
    needed = empty_net(net.config, classes).state_dict()
    require(
        len(weights.get(list(needed)[-1], classes)) == len(classes),
        f"net.classes lists {len(classes):,} classes. Set it to one for each of the net's outputs.",
    )
    _require_same_shapes(weights, needed, "The net", "its config")
    known: dict[str, Any] = {"config": {}, "data": {"description": "unknown data"}}
    known |= getattr(net, "origin", {})
    if mean is not None or "mean" not in known:
        colour = torch.as_tensor(MEAN_COLOUR if mean is None else mean).float().cpu()
        require(colour.shape == (3,), "mean must be three numbers, for R, G and B.")
        known["mean"] = colour[:, None, None].repeat(1, *[net.config.image_size] * 2)
    known["config"] = known["config"] | {"model": net.config.to_dict()}
    Checkpoint.of_weights(**known, classes=classes, model=weights).save(path)


def _portable(tensor: Tensor) -> Tensor:
    is_half = tensor.dtype in (torch.float16, torch.bfloat16)
    return (tensor.float() if is_half else tensor).cpu().contiguous()


def _holds_only_weights(path: Path) -> bool:
    """Whether the file is from `save` or `convert`. A run's checkpoint holds more."""
    with suppress(UserError):
        return not Checkpoint.load(path).schedule
    return False


def _state_dict_among(tensors: dict[str, Tensor], needed: Mapping[str, Any]) -> dict[str, Tensor]:
    """Return the tensors under the shortest prefix that leads to the first `needed` name."""
    first = next(iter(needed), "")
    prefixes = [name.removesuffix(first) for name in tensors if f".{name}".endswith(f".{first}")]
    prefix = min(prefixes, key=len, default="")
    return {name[len(prefix) :]: each for name, each in tensors.items() if name.startswith(prefix)}


def _require_same_shapes(
    found: Mapping[str, Tensor], needed: Mapping[str, Tensor], whose: str, other: str
) -> None:
    for name in {**needed, **found}:
        has, needs = (tuple(each[name].shape) if name in each else None for each in (found, needed))
        require(
            has == needs,
            f"{whose} does not fit {other}: its {name} is {'absent' if has is None else has}, "
            f"where {other} has {'none' if needs is None else needs}.",
        )
