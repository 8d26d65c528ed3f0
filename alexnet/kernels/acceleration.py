"""Speed, applied to a finished net by swapping its layers. The state dict stays as it is."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from os import environ
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from alexnet.errors import fall_back, require, require_choice
from alexnet.kernels.check import check_block
from alexnet.kernels.compiled import CompiledBlock
from alexnet.kernels.convolutions import (
    ChannelsLastInput,
    Convolution,
    DenseColumns,
    UnshuffledInput,
)
from alexnet.kernels.cpu import BlockInPieces, OneDnnLinear
from alexnet.kernels.fused import Formula, FusedBlock
from alexnet.kernels.local import FastLocallyConnected
from alexnet.kernels.norms import FastLocalResponseNorm, FastSpatialNorm
from alexnet.kernels.winograd import TILE_SIDES, SameSizeConv2d
from alexnet.model.layers import Block, InputConv2d, LocallyConnected
from alexnet.model.nets import BuiltInNet
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm
from alexnet.model.tracing import Trace, trace_alexnet

KERNELS = ("auto", "plain", "triton")
OLDEST_GPU = (7, 0)  # the compute capability of a V100; Triton compiles for nothing older
CONVOLUTIONS = (
    *(nn.Conv2d, InputConv2d),
    *(Convolution, ChannelsLastInput, UnshuffledInput, DenseColumns, SameSizeConv2d),
)
FAST_LAYERS: dict[type, type] = {
    LocalResponseNorm: FastLocalResponseNorm,
    SpatialNorm: FastSpatialNorm,
    LocallyConnected: FastLocallyConnected,
}

Net = TypeVar("Net", bound=nn.Module)


def accelerate(
    net: Net,
    dtype: torch.dtype | None = None,
    *,
    kernels: str = "auto",
    compile_for: int | None = None,
    unshuffle_conv1: bool | None = None,
    dense_columns: bool = False,
    trace: Trace | None = None,
) -> Net:
    """Give `net` the fastest layers for the device that it is on, in place, and return it.

    `dtype` is the type that it will compute in, if autocast makes that differ from its weights'.
    `compile_for` is a batch size to `torch.compile` the norms for, where Triton's kernels are not
    used. A net of your own needs its `trace` to have its blocks fused. The other arguments
    are the `train` keys of the same names.

    The new layers have first derivatives only. A hook on one may see its maps in pieces, or before
    their bias is added.
    """
    weight = next(net.parameters())
    device, dtype = weight.device, dtype or weight.dtype
    fuses = choose_kernels(kernels, device.type, dtype) == "triton"
    if unshuffle_conv1 is None:
        unshuffle_conv1 = device.type == "cuda" and dtype.itemsize == 2
    if not trace and isinstance(net, BuiltInNet):
        trace = trace_alexnet(net.config, len(net.classes))
    net.to(memory_format=torch.channels_last)

    for convolution, name, block, sides in _blocks(net, trace) if trace else ():
        maps = (convolution.out_channels, *sides)
        check = partial(_passes, name, block, device, dtype)
        fast = _fused(block, convolution, partial(check, (2, *maps))) if fuses else None
        if compile_for and not fast and _has_norm(block):
            fast = _compiled(block, partial(check, (compile_for, *maps)))
        if fast:
            net.set_submodule(name, fast)
            convolution.adds_bias = not isinstance(fast, FusedBlock)

    modules = set(net.modules())
    compiled = (each.block for each in modules if isinstance(each, CompiledBlock))
    for module in modules.difference(*(each.modules() for each in compiled)):
        # Changing the class keeps the layer's parameters and hooks.
        if type(module) in CONVOLUTIONS:
            module.__class__ = _convolution_class(module, device, unshuffle_conv1, dense_columns)
        elif type(module) in FAST_LAYERS:
            module.__class__ = FAST_LAYERS[type(module)]
        elif device.type == "cpu" and type(module) is nn.Linear and module.bias is not None:
            module.__class__ = OneDnnLinear
        elif device.type == "cpu" and _is_plain_block(module) and _has_norm(module):
            module.__class__ = BlockInPieces
    return net


def choose_kernels(kernels: str, device_type: str, dtype: torch.dtype) -> str:
    """Resolve `train.kernels` to `plain` or `triton`."""
    require_choice("train.kernels", kernels, KERNELS)
    obstacle = None
    if dtype == torch.float64:
        obstacle = "the kernels compute in fp32, and precision=fp64 asks for more"
    elif not find_spec("triton"):
        obstacle = "Triton is not installed"
    elif device_type == "cpu" and environ.get("TRITON_INTERPRET") != "1":
        obstacle = "on a CPU they run only in Triton's interpreter, with TRITON_INTERPRET=1"
    if kernels == "triton":
        require(not obstacle, f"train.kernels=triton, but {obstacle}. Use train.kernels=auto.")
        return "triton"
    suits = device_type == "cuda" and torch.cuda.get_device_capability() >= OLDEST_GPU
    return "triton" if kernels == "auto" and suits and not obstacle else "plain"


def describe_kernels(net: nn.Module) -> dict[str, str]:
    """The layers that have another backend than PyTorch's standard one, for a run's record."""
    names = {
        FusedBlock: "triton",
        CompiledBlock: "compiled",
        UnshuffledInput: "unshuffled",
        DenseColumns: "dense columns",
    }
    return {name: names[type(each)] for name, each in net.named_modules() if type(each) in names}


def agreed_kernels(by_rank: list[tuple[int, dict[str, str]]]) -> dict[str, str]:
    """Merge each rank's pipeline stage and backends. A layer that any ran unfused is left out."""
    return {
        part: backend
        for stage, backends in by_rank
        for part, backend in backends.items()
        if all(each.get(part) == backend for other, each in by_rank if other == stage)
    }


def _blocks(net: nn.Module, trace: Trace) -> Iterator[tuple[Any, str, Any, tuple[int, ...]]]:
    """Each convolution whose output goes to a `Block` alone, with the block and the maps' sides."""
    modules, calls = dict(net.named_modules()), Counter(layer.name for layer in trace.layers)
    for below, above in pairwise(trace.layers if trace.is_chain else ()):
        name = above.name.rpartition(".")[0]
        convolution, block = modules.get(below.name), modules.get(name)
        is_pair = type(convolution) in CONVOLUTIONS and _is_plain_block(block)
        if is_pair and calls[below.name] == calls[above.name] == 1:
            yield convolution, name, block, below.output[1:]


def _is_plain_block(module: object) -> bool:
    """Whether it is a `Block` whose layers have no weights, and treat each image by itself."""
    known = nn.ReLU, nn.Tanh, nn.MaxPool2d, LocalResponseNorm, SpatialNorm
    return type(module) is Block and all(isinstance(layer, known) for layer in module)


def _convolution_class(
    layer: Any, device: torch.device, unshuffle_conv1: bool, dense_columns: bool
) -> type[nn.Module]:
    if isinstance(layer, InputConv2d):
        return UnshuffledInput if unshuffle_conv1 else ChannelsLastInput
    size = layer.kernel_size[0]
    settings = layer.kernel_size, layer.padding, layer.stride, layer.dilation, layer.padding_mode
    if settings != ((size, size), (size // 2, size // 2), (1, 1), (1, 1), "zeros"):
        return Convolution
    if dense_columns and layer.groups > 1:
        return DenseColumns
    has_own_bias = getattr(layer, "adds_bias", True)
    suits_winograd = device.type == "cpu" and size in TILE_SIDES and has_own_bias
    return SameSizeConv2d if suits_winograd else Convolution


def _fused(block: Block, convolution: nn.Conv2d, check: Callable[..., bool]) -> nn.Module | None:
    formula = Formula.of(block)
    if not formula or convolution.bias is None:
        return None
    # A stand-in has the bias, since the real one may be zero or frozen.
    stand_in = nn.Conv2d(1, convolution.out_channels, 1, device="meta")
    shifts = torch.linspace(-1, 1, convolution.out_channels, device=convolution.weight.device)
    stand_in.bias = nn.Parameter(shifts)
    passed = check(FusedBlock(formula, stand_in), "the Triton kernels", stand_in.bias)
    return FusedBlock(formula, convolution) if passed else None


def _compiled(block: Block, check: Callable[..., bool]) -> nn.Module | None:
    compiled = CompiledBlock(block)
    compiled.is_checked = check(compiled, "torch.compile")
    return compiled.train(block.training) if compiled.is_checked else None


def _has_norm(block: nn.Module) -> bool:
    return any(isinstance(layer, LocalResponseNorm) for layer in block.children())


def _passes(
    name: str,
    plain: Block,
    device: torch.device,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    fast: nn.Module,
    backend: str,
    bias: Tensor | None = None,
) -> bool:
    with fall_back(f"{backend} for {name}"), torch.enable_grad():
        check_block(fast, plain, shape, device, dtype, bias)
        return True
    return False
