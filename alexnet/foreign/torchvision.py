"""torchvision's alexnet, found by its layers' shapes among a file's tensors."""

import logging
from pathlib import Path

import torch
from torch import Tensor

from alexnet.errors import UserError, require
from alexnet.foreign.formats import MisfitError, fitted_layer, read_tensors
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import weight_shapes
from alexnet.system.console import one_line

logger = logging.getLogger(__name__)

MEAN_COLOUR = (255 * 0.485, 255 * 0.456, 255 * 0.406)


def cached_weights() -> Path:
    """The ImageNet weights in torchvision's own cache, downloaded if they are not there yet."""
    from torchvision.models import AlexNet_Weights  # slow to import

    url = AlexNet_Weights.IMAGENET1K_V1.url
    path = Path(torch.hub.get_dir(), "checkpoints", Path(url).name)
    require(
        path.parts[0] != "~",
        "There is no home folder for torchvision's cache. Set TORCH_HOME to a folder.",
    )
    if not path.exists():
        logger.info(f"Downloading {url} to {path}")
        checksum = path.stem.rpartition("-")[2]  # the start of its SHA-256
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), checksum)
        except (OSError, RuntimeError) as error:  # the latter for a wrong checksum
            raise UserError(
                f"Cannot download {url}: {error}\n"
                f"Fetch it elsewhere and save it as {path}. TORCH_HOME moves that folder."
            ) from error
    return path


def read_weights(source: Path, config: ModelConfig, key: str | None) -> dict[str, Tensor]:
    """`key` is what the names of the net's tensors start with, in a file of several nets."""
    tensors = read_tensors(source)
    require(
        "mean" not in tensors or not {"conv1.weight", "model.conv1.weight"} & set(tensors),
        f"{source} is one of this project's files. The commands take it as it is.",
    )
    key = key.removesuffix(".") if key else _choose_net(source, config, tensors)
    tensors = {name: each for name, each in tensors.items() if _is_under(name, key)}
    require(tensors, f"{source} holds no tensors" + (f" under key={key}." if key else "."))
    unused, taken = _layers(tensors), []
    weights: dict[str, Tensor] = {}
    for layer in weight_shapes(config, ["any"]):
        called = _find(source, config, layer, unused)
        found = unused.pop(called), tensors.get(called.removesuffix("weight") + "bias")
        weights |= fitted_layer(source, config, layer, called, *found)
        taken.append(called)
    # A further layer among these eight, such as a BatchNorm, makes it another net.
    parent = [each for each in _prefixes(taken[0]) if all(_is_under(n, each) for n in taken)][-1]
    for name, each in tensors.items():
        has_bias = name.removesuffix("weight") + "bias" in tensors
        is_layer = name.endswith("running_mean") or (name in unused and (each.ndim > 1 or has_bias))
        if is_layer and _is_under(name, parent):
            raise MisfitError(source, config, f"it also has {name}")
    if unused:
        logger.info(one_line(f"Left out, as no part of AlexNet: {', '.join([*unused][:5])}."))
    return weights


def _layers(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Each layer's weight. A layer that a module holds under two names counts once."""
    first_names: dict[object, str] = {}
    for name, each in tensors.items():
        if name.endswith("weight") and not each.is_sparse:
            first_names.setdefault((each.data_ptr(), each.shape), name)
    return {name: tensors[name] for name in first_names.values()}


def _find(source: Path, config: ModelConfig, layer: str, weights: dict[str, Tensor]) -> str:
    needed = tuple(weight_shapes(config, ["any"])[layer])
    start = 1 if layer == "fc8" else 0  # it may have any number of outputs
    for name, each in weights.items():
        if each.shape[start:] == needed[start:]:
            return name
    shape = f"{needed[1]} inputs" if start else f"weights of {needed}"
    others = [f"{name} {tuple(each.shape)}" for name, each in weights.items() if each.dim() > 1]
    nearest = f"; the next that it has is {others[0]}" if others else ""
    raise MisfitError(source, config, f"it lacks {layer}, with {shape}{nearest}")


def _choose_net(source: Path, config: ModelConfig, tensors: dict[str, Tensor]) -> str:
    """A file may hold a moving average or a teacher too. Each net has a conv1 of its own."""
    shape = weight_shapes(config, ["any"])["conv1"]
    firsts = [name for name, each in _layers(tensors).items() if each.shape == shape]
    if len(firsts) < 2:
        return ""
    keys = [
        next(key for key in _prefixes(name) if sum(_is_under(n, key) for n in firsts) == 1)
        for name in firsts
    ]
    usual = [key for key in keys if key.rpartition(".")[2] in ("state_dict", "model")]
    found = one_line(f"{source} holds several nets: {', '.join(keys)}.")
    require(len(usual) == 1, f"{found}\nName one, as in key={one_line(keys[0])}.")
    logger.info(f"{found} Taking {one_line(usual[0])}; key=... names another.")
    return usual[0]


def _prefixes(name: str) -> list[str]:
    """Of `a.b`, they are the empty one, `a` and `a.b`."""
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(len(parts) + 1)]


def _is_under(name: str, key: str) -> bool:
    return key in _prefixes(name)
