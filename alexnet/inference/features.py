"""The activations of a net's layers, and an .npz file of them that is filled batch by batch."""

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
from alexnet.files import atomic_write

POOLS: dict[str, Any] = {"avg": torch.mean, "max": torch.amax}
# What leads from a convolution to its activations, without the pools and the LRN.
ACTIVATING = (nn.BatchNorm2d, nn.ReLU, nn.Tanh)
SIGNATURE = b"Written by alexnet features"


@torch.no_grad()
def activations(net: nn.Module, images: Tensor, layers: Sequence[str]) -> dict[str, Tensor]:
    """The outputs of the modules with these names. AlexNet's go through the activation function."""
    modules, found = dict(net.named_modules()), {}

    def keep(name: str, _module: nn.Module, _inputs: object, output: Tensor) -> None:
        output = output.clone()  # the next layer may work in place
        for each in modules.get(f"after_{name}", nn.Identity()).modules():
            if isinstance(each, ACTIVATING):
                output = each(output)
        found[name] = output

    with ExitStack() as hooks:
        for name in layers:
            require(
                name in modules,
                f"The net has no layer {name}. It has {', '.join(dict(net.named_children()))}.",
            )
            hooks.enter_context(modules[name].register_forward_hook(partial(keep, name)))
        net(images)
    require(found.keys() == set(layers), f"Not all of {', '.join(layers)} run in the net.")
    return {name: found[name] for name in layers}


def narrowed(name: str, maps: Tensor, columns: int, column: int | None, pool: str | None) -> Tensor:
    """One column's share of a layer's activations, and one value for each of its maps."""
    if column is not None:
        require_choice("column", column, range(columns))
        require(name != "fc8", "fc8's logits belong to no column. Leave out fc8 or the column.")
        maps = maps.chunk(columns, dim=1)[column]
    if pool is not None:
        require_choice("pool", pool, POOLS)
    return POOLS[pool](maps.flatten(2), dim=2) if pool and maps.dim() > 2 else maps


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
