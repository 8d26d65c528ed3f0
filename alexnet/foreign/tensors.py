"""The tensors of any PyTorch or safetensors file, read without running any of its code."""

import pickle
import re
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch
from torch import Tensor

from alexnet.errors import UserError, import_extra, require
from alexnet.foreign.formats import PYTORCH, SAFETENSORS, describe_refusal, file_format

# DataParallel, torch.compile and a pickled module put these among the parts of a name.
WRAPPERS = {"module", "_orig_mod", "_modules", "_parameters", "_buffers"}


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Name each tensor by the keys that lead to it, as in `state_dict.features.0.weight`."""
    kind = file_format(path)
    require(kind in (PYTORCH, SAFETENSORS), describe_refusal(path, kind))
    content = read_safetensors(path)[0] if kind == SAFETENSORS else _unpickle(path)
    return {
        ".".join(part for part in name.split(".")[1:] if part not in WRAPPERS): tensor
        for name, tensor in _find_tensors(content, "", set())
    }


def read_safetensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata."""
    safetensors = import_extra("safetensors", "safetensors")
    try:
        with safetensors.safe_open(path, "pt") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}\nDownload or copy it again.") from error


def _find_tensors(content: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(content, Tensor):
        yield name, content
    elif isinstance(content, dict | list | tuple) and id(content) not in seen:
        seen.add(id(content))  # objects may refer to each other in a circle
        for key, each in dict.items(content) if isinstance(content, dict) else enumerate(content):
            yield from _find_tensors(each, f"{name}.{key}", seen)


def _unpickle(path: Path) -> Any:
    """PyTorch's safe reader goes first. It also refuses the kinds of file that are programs."""
    inert = SimpleNamespace(__name__="inert", Unpickler=_InertUnpickler, load=_load_inertly)
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            try:
                return torch.load(file, "cpu", weights_only=True)
            except pickle.UnpicklingError:  # it has met another object, such as a Namespace
                file.seek(0)
                return torch.load(file, "cpu", inert, weights_only=False, encoding="latin1")
    except Exception as error:  # unpickling fails in many ways
        raise UserError(
            f"{path} is damaged, or holds objects that cannot be read without running its code.\n"
            "Download it again, or save the weights alone with torch.save(net.state_dict(), FILE)."
        ) from error


class _Placeholder(dict[Any, Any]):
    """Stands for any class, function or object that a file names. It only keeps attributes."""

    __hash__ = object.__hash__  # type: ignore[assignment]
    dtype, dump_patches = torch.uint8, False  # torch.load asks a storage's and a module's class

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __call__(self, *_: object) -> "_Placeholder":
        return _Placeholder()

    def __setstate__(self, state: object) -> None:
        if isinstance(state, dict):
            dict.update(self, state)

    def append(self, _: object) -> None:
        pass


class _TensorBuilder:
    """Stands for PyTorch's functions. Unlike them, it has no attribute that a file could set."""

    __slots__ = ()

    def __call__(self, data: Any, *layout: Any) -> Any:
        return data if isinstance(data, Tensor) else torch._utils._rebuild_tensor(data, *layout[:3])


class _InertUnpickler(pickle.Unpickler):
    """Builds tensors and plain containers, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch._utils" and re.fullmatch(r"_rebuild_(tensor(_v2)?|parameter.*)", name):
            return _TensorBuilder()
        return OrderedDict if (module, name) == ("collections", "OrderedDict") else _Placeholder


def _load_inertly(file: BinaryIO, **options: Any) -> Any:
    return _InertUnpickler(file, **options).load()
