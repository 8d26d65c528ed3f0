"""A net from a file, and a file from a net."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, overload

import torch
from torch import Tensor, nn

from alexnet.errors import UserError, require
from alexnet.foreign.formats import read_tensors
from alexnet.foreign.torchvision import MEAN_COLOUR
from alexnet.model.nets import BuiltInNet, empty_net
from alexnet.runs.checkpoint import ORIGIN, Checkpoint
from alexnet.system.files import outputs

Net = TypeVar("Net", bound=nn.Module)


@overload
def load(path: str | Path, model: None = None) -> BuiltInNet: ...
@overload
def load(path: str | Path, model: Net) -> Net: ...
def load(path: str | Path, model: nn.Module | None = None) -> nn.Module:
    """The net of a checkpoint, a run's folder or an export, on the CPU and in evaluation mode.

    It maps mean-subtracted N×3×H×W floats to logits; `Classifier.transform` makes them. `.classes`
    lists the class ids in label order. "cifar10", "mini_imagenet" and "torchvision" name
    trained nets.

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
    return model.eval()


def save(net: nn.Module, path: str | Path, *, mean: Sequence[float] | Tensor | None = None) -> None:
    """Write a net from `build`, `load` or `fit` as a checkpoint.

    It keeps the image size, the mean image and the need for a transform that came with `load` or
    `fit`. `mean` is another RGB colour, from 0 to 255, to subtract from its inputs. A built net
    that has not been trained gets ImageNet's mean colour.
    """
    path, origin = Path(path).expanduser(), getattr(net, ORIGIN, {})
    require(
        origin or isinstance(net, BuiltInNet),
        "save takes a net from alexnet.build, alexnet.load or alexnet.fit. For another, use "
        "torch.save(net.state_dict(), path), which alexnet.load(path, model=net) reads.",
    )
    require(path.suffix != ".safetensors", "save writes a .pt file, which alexnet export converts.")
    known: dict[str, Any] = {"config": {}, "data": {"description": "unknown data"}, **origin}
    if isinstance(classes := getattr(net, "classes", None), list | tuple):
        known["classes"] = list(map(str, classes))
    weights = {name: _portable(each) for name, each in net.state_dict().items()}
    keys = known["config"].get("model", {})

    if isinstance(net, BuiltInNet):
        needed = empty_net(net.config, known["classes"]).state_dict()
        _require_an_output_per_class(len(weights.get(list(needed)[-1], ())), known["classes"])
        _require_same_shapes(weights, needed, "The net", "its config")
        keys = asdict(net.config) | {"image_size": keys.get("image_size", net.config.image_size)}
    else:
        known["own_net"] = type(net).__name__
        blank = next(net.parameters()).new_zeros(1, 3, keys["crop_size"], keys["crop_size"])
        _require_an_output_per_class(copy_of(net).eval()(blank).shape[1], known["classes"])

    if mean is not None or "mean" not in known:
        colour = torch.as_tensor(MEAN_COLOUR if mean is None else mean).float().cpu()
        require(colour.shape == (3,), "mean must be three numbers, for R, G and B.")
        known["mean"] = colour[:, None, None].repeat(1, keys["image_size"], keys["image_size"])
    known["config"] = known["config"] | {"model": keys}
    with outputs(path.parent, [path.name], _holds_only_weights) as drafts:
        Checkpoint.of_weights(**known, model=weights).save(drafts / path.name)


def copy_of(net: Net) -> Net:
    """`deepcopy` alone refuses the computed weights that pruning and `weight_norm` leave behind."""
    values = (each for module in net.modules() for each in vars(module).values())
    computed = [each for each in values if isinstance(each, Tensor) and not each.is_leaf]
    return deepcopy(net, {id(each): each.detach().clone() for each in computed})


def _require_an_output_per_class(outputs: int, classes: Sequence[str]) -> None:
    require(
        outputs == len(classes),
        f"net.classes lists {len(classes):,} classes. Set it to one for each of the net's outputs.",
    )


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
