"""Speed, applied to a finished net by swapping its layers. The state dict stays as it is."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from os import environ
from typing import cast

import torch
from torch import Tensor, nn

from alexnet.errors import fall_back, require, require_choice
from alexnet.model._check import check_stage
from alexnet.model._convolutions import (
    ChannelsLastInput,
    Convolution,
    DenseColumns,
    UnshuffledInput,
)
from alexnet.model._fused import Formula, FusedStage
from alexnet.model._quick_norms import QuickLocalResponseNorm, QuickSpatialNorm
from alexnet.model.cpu import _InPieces, _Linear, _LowerLayersInPieces
from alexnet.model.layers import InputConv2d, Stage
from alexnet.model.network import AlexNet
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm
from alexnet.model.winograd import SameSizeConv2d

KERNELS = ("auto", "plain", "triton")
OLDEST_GPU = (7, 0)  # the compute capability of a V100; Triton compiles for nothing older


def accelerate(
    net: AlexNet,
    dtype: torch.dtype | None = None,
    *,
    kernels: str = "auto",
    compile_for: int | None = None,
    unshuffle_conv1: bool | None = None,
    dense_columns: bool = False,
) -> AlexNet:
    """Give `net` the quick layers for the device that it is on, in place, and return it.

    `dtype` is the type that it will compute in, if autocast makes that differ from its weights'.
    `compile_for` is a batch size to `torch.compile` the norms for, where Triton's kernels are not
    used. The other arguments are the `train` keys of the same names. The quick layers have first
    derivatives only, and a hook on a layer may see its maps in pieces or before their bias.
    """
    weight = next(net.parameters())
    device, dtype = weight.device, dtype or weight.dtype
    fuses = choose_kernels(kernels, device.type, dtype) == "triton"
    if unshuffle_conv1 is None:
        unshuffle_conv1 = device.type == "cuda" and dtype.itemsize == 2
    net.to(memory_format=torch.channels_last)
    for name, side in net.config.sides.items():
        convolution, stage = getattr(net, name), getattr(net, f"after_{name}")
        if not isinstance(convolution, nn.Conv2d) or type(stage) is not Stage:
            continue  # it is held elsewhere, or has been swapped already
        maps = (convolution.out_channels, side, side)
        check = partial(_passes, name, stage, device, dtype)
        quick = _fused(stage, convolution, partial(check, (2, *maps))) if fuses else None
        if compile_for and not quick and _has_norm(stage):
            quick = _compiled(stage, partial(check, (compile_for, *maps)))
        setattr(net, f"after_{name}", quick or _from_stock_operations(stage, device))

        is_fused = isinstance(quick, FusedStage)
        # Changing the class keeps the layer's parameters and hooks.
        if isinstance(convolution, InputConv2d):
            convolution.__class__ = UnshuffledInput if unshuffle_conv1 else ChannelsLastInput
        elif dense_columns and convolution.groups > 1:
            convolution.__class__ = DenseColumns
        else:
            is_eager_cpu = device.type == "cpu" and not is_fused
            convolution.__class__ = SameSizeConv2d if is_eager_cpu else Convolution
        convolution.adds_bias = not is_fused  # type: ignore[assignment]
    for layer in (net.fc6, net.fc7):
        if device.type == "cpu" and type(layer) is nn.Linear:
            layer.__class__ = _Linear
    if type(net) is AlexNet and isinstance(net.after_conv1, _InPieces):
        net.__class__ = _LowerLayersInPieces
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


def describe_routes(net: AlexNet) -> dict[str, str]:
    """The layers that do not take the plain route, for a run's record."""
    names = {
        FusedStage: "triton",
        _Compiled: "compiled",
        UnshuffledInput: "unshuffled",
        DenseColumns: "dense columns",
    }
    return {name: names[type(each)] for name, each in net.named_children() if type(each) in names}


class _Compiled(nn.Module):
    def __init__(self, stage: Stage) -> None:
        super().__init__()
        self.stage = stage
        self._compiled = torch.compile(stage.forward, dynamic=False)
        self.is_checked = False

    def forward(self, x: Tensor) -> Tensor:
        """Only the graph that was checked may run, so nothing here may cause a new compilation."""
        if not self.training:  # evaluation's batch sizes vary
            return cast(Tensor, self.stage(x))
        # The compiler's guards see autocast's state, and whether the input needs a gradient.
        with (
            torch.compiler.set_stance("eager_on_recompile" if self.is_checked else "default"),
            torch.autocast(x.device.type, torch.float16, enabled=False),
        ):
            output: Tensor = self._compiled(x if x.requires_grad else x.detach().requires_grad_())
        return output if x.requires_grad else output.detach()


def _fused(stage: Stage, convolution: nn.Conv2d, check: Callable[..., bool]) -> nn.Module | None:
    formula = Formula.of(stage)
    if not formula:
        return None
    # A stand-in has the bias, since the real one may be zero or frozen.
    stand_in = nn.Conv2d(1, convolution.out_channels, 1, device="meta")
    shifts = torch.linspace(-1, 1, convolution.out_channels, device=convolution.weight.device)
    stand_in.bias = nn.Parameter(shifts)
    passed = check(FusedStage(formula, stand_in), "the Triton kernels", stand_in.bias)
    return FusedStage(formula, convolution) if passed else None


def _compiled(stage: Stage, check: Callable[..., bool]) -> nn.Module | None:
    compiled = _Compiled(stage)
    compiled.is_checked = check(compiled, "torch.compile")
    return compiled.train(stage.training) if compiled.is_checked else None


def _from_stock_operations(stage: Stage, device: torch.device) -> Stage:
    quick = {LocalResponseNorm: QuickLocalResponseNorm, SpatialNorm: QuickSpatialNorm}
    for layer in stage:
        layer.__class__ = quick.get(type(layer), type(layer))
    if device.type == "cpu" and _has_norm(stage):
        stage.__class__ = _InPieces
    return stage


def _has_norm(stage: Stage) -> bool:
    return any(isinstance(layer, LocalResponseNorm) for layer in stage)


def _passes(
    name: str,
    plain: Stage,
    device: torch.device,
    dtype: torch.dtype,
    shape: tuple[int, ...],
    quick: nn.Module,
    route: str,
    bias: Tensor | None = None,
) -> bool:
    with fall_back(f"{route} after {name}"), torch.enable_grad():
        check_stage(quick, plain, shape, device, dtype, bias)
        return True
    return False
