"""Looking inside a net: its layers' activations, its columns, and an .npz file of features."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.errors import require, require_choice
from alexnet.model.config import ModelConfig
from alexnet.model.layers import short_name
from alexnet.system.files import atomic_write

POOLS: dict[str, Any] = {"avg": torch.mean, "max": torch.amax}
# What leads from a convolution to its activations, without the pools and the LRN.
ACTIVATING = (nn.BatchNorm2d, nn.ReLU, nn.Tanh)
SIGNATURE = b"Written by alexnet features"


@torch.no_grad()
def activations(net: nn.Module, images: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
    """The outputs of the modules with these names. AlexNet's go through the activation function."""
    paths, found = dict(net.named_modules()), {}
    modules = {short_name(path): module for path, module in paths.items()} | paths
    known = [short_name(path) for path, module in paths.items() if not any(module.children())]

    def keep(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        output = output.clone()  # the next layer may work in place
        for each in modules.get(f"after_{name}", nn.Identity()).modules():
            if isinstance(each, ACTIVATING):
                output = each(output)
        found[name] = output

    with ExitStack() as hooks:
        for name in layers:
            require(name in modules, f"The net has no layer {name}. It has {', '.join(known)}.")
            hooks.enter_context(modules[name].register_forward_hook(partial(keep, name)))
        net(images)
    require(found.keys() == set(layers), f"Not all of {', '.join(layers)} run in the net.")
    return {name: found[name] for name in layers}


def narrowed(
    outputs: dict[str, Tensor], config: ModelConfig, column: int | None, pool: str | None
) -> dict[str, Tensor]:
    """One column's share of each layer's activations, and one value for each of its maps."""
    if column is not None:
        last = _last_layer(config)
        require(last not in outputs, f"{last}'s logits belong to no column. Leave out either.")
        outputs = {
            name: each[:, _own_units(name, each.shape[1], config.columns, column)]
            for name, each in outputs.items()
        }
    if pool is not None:
        require_choice("pool", pool, POOLS)
        maps = {name: each for name, each in outputs.items() if each.dim() > 2}
        require(maps, f"pool={pool} reduces feature maps, and {', '.join(outputs)} has none.")
        outputs = outputs | {name: POOLS[pool](x.flatten(2), dim=2) for name, x in maps.items()}
    return outputs


def only_column(weights: dict[str, Tensor], config: ModelConfig, column: int) -> dict[str, Tensor]:
    """The state dict of the same net with the other columns silenced.

    In every layer but the last, the other columns' units get zero weights and biases, and so does
    their BatchNorm. They then put out 0, which every activation, norm and pool leaves at 0. The
    result is an ordinary net, so it is the same for all crossings and under every strategy.
    """
    require(config.columns > 1, f"column={column} has nothing to silence: the net has one column.")
    silenced = dict(weights)
    for name, tensor in weights.items():
        layer, _, kind = name.rpartition(".")
        if kind in ("weight", "bias") and layer != _last_layer(config):
            own = _own_units(layer, len(tensor), config.columns, column)
            silenced[name] = torch.zeros_like(tensor)
            silenced[name][own] = tensor[own]
    return silenced


def _own_units(layer: str, units: int, columns: int, column: int) -> slice:
    """The columns lie side by side along a layer's channels or units, column 0 first."""
    require_choice("column", column, range(columns))
    require(units % columns == 0, f"{layer}'s {units} units do not divide into {columns} columns.")
    return slice(column * units // columns, (column + 1) * units // columns)


def last_hidden_layer(config: ModelConfig) -> str:
    return list(config.layers)[-2] if config.layers else "fc7"


def _last_layer(config: ModelConfig) -> str:
    return list(config.layers)[-1] if config.layers else "fc8"


def write_npz(path: Path, batches: Iterable[Mapping[str, NDArray[Any]]]) -> dict[str, Any]:
    """Join each name's batches into one array, on the disk. Return the arrays' shapes."""
    parts: dict[str, IO[bytes]] = {}
    headers: dict[str, dict[str, Any]] = {}
    with atomic_write(path) as file, ExitStack() as stack:
        for batch in batches:
            for name, array in batch.items():
                if name not in parts:
                    parts[name] = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
                rows = len(array) + headers.get(name, {"shape": [0]})["shape"][0]
                shape = rows, *array.shape[1:]
                headers[name] = {"descr": array.dtype.str, "fortran_order": False, "shape": shape}
                parts[name].write(array.tobytes())
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = SIGNATURE
            for name, part in parts.items():
                with part, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, headers[name])
                    part.seek(0)
                    shutil.copyfileobj(part, member)
    return {name: header["shape"] for name, header in headers.items()}


def is_from_write_npz(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == SIGNATURE
