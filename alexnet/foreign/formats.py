"""What kind of file holds the weights, and its tensors, read without running any of its code."""

import pickle
import re
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch
from torch import Tensor

from alexnet.errors import UserError, import_extra, require
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import weight_shapes
from alexnet.system.console import one_line

# Each kind of file is named by the words that follow "The file is".
PYTORCH, SAFETENSORS, ONNX = "a PyTorch file", "a safetensors file", "an ONNX file"
DAMAGED, UNKNOWN = "damaged", "in a format that is not known"
LFS_POINTER, WEB_PAGE, ARCHIVE = "a Git LFS pointer", "a web page", "an archive"
TORCHSCRIPT, LEGACY = "a TorchScript program", "in PyTorch's legacy tar format"

FIRST_BYTES = {
    rb".{4}\0{4}\{": SAFETENSORS,
    rb"\x80.(\x95.{8})?\x8a\x0al\xfc\x9cF": PYTORCH,  # as versions before 1.6 wrote it
    rb"version https://git-lfs": LFS_POINTER,
    rb"(?i:\s*<(!doctype|html|\?xml))": WEB_PAGE,
    rb"(.{1024})?sys_info\0": LEGACY,  # its first member's name, after any extended header
    rb"\x1f\x8b|BZh|\xfd7zXZ|7z\xbc\xaf|Rar!|.{257}ustar": ARCHIVE,
}
ZIP_MEMBERS = {"/constants.pkl": TORCHSCRIPT, "/data.pkl": PYTORCH, ".npy": UNKNOWN, ".h5": UNKNOWN}
REMEDIES = {
    DAMAGED: "Download or copy it again.",
    LFS_POINTER: "Fetch the file that it stands for with git lfs pull.",
    WEB_PAGE: "Download the file itself, and not the page that links to it.",
    ARCHIVE: "Unpack it, and name the file of weights inside.",
    LEGACY: "For torchvision's ImageNet weights, give the word torchvision in place of the file.",
    TORCHSCRIPT: "Loading it would run its code. If you trust it, save its weights with "
    "torch.save(torch.jit.load(FILE).state_dict(), OTHER), and convert those.",
}
WHAT_IS_READ = (
    "The commands take a run's folder or .pt file. alexnet convert reads torchvision's alexnet "
    "from a PyTorch or safetensors file, and Caffe's bvlc_alexnet from the ONNX model zoo's copy, "
    "bvlcalexnet-12.onnx."
)
# DataParallel, torch.compile and a pickled module put these among the parts of a name.
WRAPPERS = {"module", "_orig_mod", "_modules", "_parameters", "_buffers"}


class MisfitError(UserError):
    def __init__(self, source: Path, config: ModelConfig, cause: str) -> None:
        super().__init__(f"{source} is not {config.title}: {one_line(cause)}.\n{WHAT_IS_READ}")


def file_format(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(2048)
    if not start or start.startswith(b"PK"):
        return _zip_format(path)
    found = (kind for pattern, kind in FIRST_BYTES.items() if re.match(pattern, start, re.DOTALL))
    return next(found, ONNX if path.suffix.lower() == ".onnx" else UNKNOWN)


def _zip_format(path: Path) -> str:
    """`torch.load` ignores the archive's checksums, and would take flipped bits for weights."""
    try:
        with zipfile.ZipFile(path) as archive:
            names, is_intact = archive.namelist(), archive.testzip() is None
    except Exception:  # a mangled directory surfaces as almost any error
        return DAMAGED
    found = (kind for end, kind in ZIP_MEMBERS.items() if any(n.endswith(end) for n in names))
    return next(found, ARCHIVE) if is_intact else DAMAGED


def describe_refusal(path: Path, kind: str) -> str:
    return f"{path} is {kind}, so it cannot be used here.\n{REMEDIES.get(kind, WHAT_IS_READ)}"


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


def fitted_layer(
    source: Path, config: ModelConfig, layer: str, called: str, *found: Tensor | None
) -> dict[str, Tensor]:
    """A layer's weight and bias under our names. `called` is what the file calls the layer."""
    shape = tuple(weight_shapes(config, ["any"])[layer])
    if layer == "fc8" and found[0] is not None:  # it may have any number of outputs
        shape = found[0].shape[:1] + shape[1:]
    fitted = {}
    for kind, needed, tensor in zip(("weight", "bias"), (shape, shape[:1]), found, strict=True):
        if tensor is None:
            cause = "is missing"
        elif tensor.shape != needed:
            cause = f"is {tuple(tensor.shape)}, and not {tuple(needed)}"
        elif not (tensor.is_floating_point() and tensor.isfinite().all()):
            cause = "does not consist of finite floats"
        else:
            fitted[f"{layer}.{kind}"] = tensor.detach().float().contiguous()
            continue
        raise MisfitError(source, config, f"the {kind} of {layer} ({called}) {cause}")
    return fitted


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
