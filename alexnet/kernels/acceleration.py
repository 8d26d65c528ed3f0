"""Speed, applied to a finished net by swapping its layers. The state dict stays as it is."""

import logging
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import pairwise
from os import environ
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from alexnet.errors import fall_back, require, require_choice
from alexnet.kernels.check import check_block
from alexnet.kernels.convolutions import (
    ChannelsLastInput,
    Convolution,
    DenseColumns,
    UnshuffledInput,
)
from alexnet.kernels.cpu import FastLinear, fast_linear
from alexnet.kernels.fourier import SameSizeConv2d
from alexnet.kernels.fused import BlockSpec, FusedBlock, fuse
from alexnet.kernels.local import FastLocallyConnected
from alexnet.kernels.norms import FastLocalResponseNorm, FastSpatialNorm
from alexnet.kernels.pieces import BlockInPieces
from alexnet.model.layers import Block, InputConv2d, LocallyConnected
from alexnet.model.nets import BuiltInNet
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm
from alexnet.model.tracing import Trace, trace_alexnet

logger = logging.getLogger(__name__)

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

    The new layers have first derivatives only. A hook on one may see its maps before their bias
    is added.
    """
    weight = next(net.parameters())
    device, dtype = weight.device, dtype or weight.dtype
    fuses = choose_kernels(kernels, device.type, dtype) == "triton"
    if unshuffle_conv1 is None:
        unshuffle_conv1 = dtype.itemsize == 2
    if not trace and isinstance(net, BuiltInNet):
        trace = trace_alexnet(net.config, len(net.classes))
    # On a GPU, torch 2.11 gives a padded average pool wrong gradients in channels-last maps. Our
    # nets have none, but another's `forward` may call one.
    if device.type != "cuda" or isinstance(net, BuiltInNet):
        net.to(memory_format=torch.channels_last)

    unfused = {}
    for convolution, name, block, sides in _blocks(net, trace) if trace else ():
        fast: nn.Module | None = None
        if fuses and BlockSpec.of(block) and convolution.bias is not None:
            with fall_back(f"the Triton kernels for {name}"):
                fast = fuse(convolution, block, sides, dtype)
                convolution.adds_bias = False
        if not fast and compile_for and _has_norm(block):
            with fall_back(f"torch.compile for {name}"):
                shape = (compile_for, convolution.out_channels, *sides)
                fast = CompiledBlock(block, shape, device, dtype)
        if fast:
            net.set_submodule(name, fast)
        elif _has_norm(block):
            unfused[name] = block
    if unfused and (fuses or device.type == "cuda") and kernels != "plain" and dtype.itemsize < 8:
        _warn_of_unfused_norms(unfused)

    modules = set(net.modules())
    compiled = (each.block for each in modules if isinstance(each, CompiledBlock))
    for module in modules.difference(*(each.modules() for each in compiled)):
        # Changing the class keeps the layer's parameters and hooks.
        if type(module) in CONVOLUTIONS:
            module.__class__ = _convolution_class(module, device, unshuffle_conv1, dense_columns)
        elif type(module) in FAST_LAYERS:
            module.__class__ = FAST_LAYERS[type(module)]
        elif device.type == "cpu" and type(module) is nn.Linear:
            module.__class__ = FastLinear
        elif device.type == "cpu" and getattr(module, "linear", None) is nn.functional.linear:
            cast(Any, module).linear = fast_linear  # a last layer that the ranks share
        elif device.type == "cpu" and _is_plain_block(module):
            module.__class__ = BlockInPieces
    return net


def choose_kernels(kernels: str, device_type: str, dtype: torch.dtype) -> str:
    """Resolve `train.kernels` to `plain` or `triton`."""
    require_choice("train.kernels", kernels, ("auto", "plain", "triton"))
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
    """The layers that do not run on PyTorch's standard kernels, for a run's record."""
    names = {
        FusedBlock: "triton",
        CompiledBlock: "compiled",
        UnshuffledInput: "unshuffled",
        DenseColumns: "dense columns",
    }
    return {name: names[type(each)] for name, each in net.named_modules() if type(each) in names}


def agreed_kernels(by_rank: list[tuple[int, dict[str, str]]]) -> dict[str, str]:
    """Merge each rank's pipeline stage and kernels. A layer on which they differ is left out."""
    return {
        layer: kernel
        for stage, kernels in by_rank
        for layer, kernel in kernels.items()
        if all(theirs.get(layer) == kernel for other, theirs in by_rank if other == stage)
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
    return SameSizeConv2d if device.type == "cpu" and size % 2 and has_own_bias else Convolution


def _has_norm(block: nn.Module) -> bool:
    return any(isinstance(layer, LocalResponseNorm) for layer in block.children())


def _warn_of_unfused_norms(blocks: dict[str, Block]) -> None:
    if all(map(BlockSpec.of, blocks.values())):
        remedy = "python -m alexnet.doctor finds out why the Triton kernels do not run."
    else:
        remedy = "The Triton kernels do not cover such layers. In training, try train.compile=true."
    names = " and ".join(blocks)
    logger.warning(f"The normalisation in {names} is not fused, which slows a GPU down. {remedy}")


class CompiledBlock(nn.Module):
    """A block through `torch.compile`, which is held to the plain layers on maps of this shape."""

    def __init__(
        self, block: Block, shape: tuple[int, ...], device: torch.device, dtype: torch.dtype
    ) -> None:
        super().__init__()
        self.block, self._compiled = block, torch.compile(block.forward, dynamic=False)
        self._is_checked = False
        check_block(self, block, shape, device, dtype)
        self._is_checked = True  # from now on, only the graph that was checked may run
        self.train(block.training)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:  # evaluation's batch sizes vary
            return cast(Tensor, self.block(x))
        # The compiler's guards see autocast's state, and whether the input needs a gradient.
        with (
            torch.compiler.set_stance("eager_on_recompile" if self._is_checked else "default"),
            torch.autocast(x.device.type, torch.float16, enabled=False),
        ):
            output: Tensor = self._compiled(x if x.requires_grad else x.detach().requires_grad_())
        return output if x.requires_grad else output.detach()
