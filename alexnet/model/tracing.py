"""A net's layers in the order in which they run, found by running it once.

The strategies, the fused layers, the parameter groups and `summary` all work from this list, so
none of them needs to know a layer by its name.
"""

import copy
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import pairwise
from math import prod
from typing import Any

import torch
from torch import Tensor, nn

from alexnet.errors import UserError, require
from alexnet.model.config import ModelConfig
from alexnet.model.layers import Crossing, Dropout, InputConv2d, LocallyConnected
from alexnet.model.nets import empty_net
from alexnet.model.normalisation import LocalResponseNorm, SpatialNorm
from alexnet.seeds import generator, seeded_globals

Shape = tuple[int, ...]


class Kind(Enum):
    CONVOLUTION = auto()
    LINEAR = auto()
    DROPOUT = auto()
    PER_CHANNEL = auto()  # each output channel depends on one input channel
    ACROSS_CHANNELS = auto()
    CROSSING = auto()  # it passes all channels on, to every column
    UNKNOWN = auto()


BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)
# Only these exact types count, since a subclass may compute anything.
TYPES: dict[Kind, tuple[type[nn.Module], ...]] = {
    Kind.CONVOLUTION: (nn.Conv2d, InputConv2d, LocallyConnected),
    Kind.LINEAR: (nn.Linear,),
    Kind.DROPOUT: (Dropout, nn.Dropout, nn.Dropout2d),
    Kind.PER_CHANNEL: (
        *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.CELU, nn.SELU, nn.GELU, nn.SiLU),
        *(nn.Mish, nn.Tanh, nn.Sigmoid, nn.Softplus, nn.Softsign, nn.Hardtanh, nn.Hardswish),
        *(nn.Hardsigmoid, nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveMaxPool2d, nn.AdaptiveAvgPool2d),
        *(nn.LPPool2d, nn.ZeroPad2d, nn.ReflectionPad2d, nn.Flatten, nn.Identity, nn.Sequential),
        *(*BATCH_NORMS, nn.InstanceNorm2d, SpatialNorm),
    ),
    Kind.ACROSS_CHANNELS: (LocalResponseNorm, nn.LocalResponseNorm, nn.GroupNorm, nn.LayerNorm),
    Kind.CROSSING: (Crossing,),
}
# The attributes in which layers keep the number of groups that their channels fall into.
GROUP_COUNTS = ("groups", "columns", "num_groups")
DRAWS_AT_RANDOM = "the net draws random numbers outside its nn.Dropout layers"


@dataclass(frozen=True)
class Layer:
    """One call of a module that has no children. The shapes are those of one image."""

    name: str
    type: str
    kind: Kind
    input: Shape
    output: Shape
    groups: int  # the number of sets of channels that it computes independently
    parameters: dict[str, Shape]  # by their names in the state dict
    buffers: dict[str, Shape]
    p: float = 0.0  # of dropout

    @property
    def is_weighted(self) -> bool:
        return self.kind in (Kind.CONVOLUTION, Kind.LINEAR)

    @property
    def has_own_output(self) -> bool:
        """Activation functions, dropout and reshaping do not count: they can work in place."""
        return bool(self.parameters) or "Norm" in self.type or "Pool" in self.type

    @property
    def multiply_adds(self) -> int:
        """Of one image's forward pass through a convolution or a fully connected layer."""
        if not self.is_weighted:
            return 0
        weight = max(self.parameters.values(), key=len)
        # A weight's leading axes are those of the outputs that have weights of their own.
        inputs = weight[3:] if self.type == "LocallyConnected" else weight[1:]
        return prod(self.output) * prod(inputs)

    def __str__(self) -> str:
        return f"{self.name or 'the net'} ({self.type})"


class Aspect(Enum):
    """An aspect of a step that a strategy may divide."""

    BATCH = "each batch between ranks"
    MICRO_BATCHES = "each batch into micro-batches"
    WEIGHTS = "the layers' weights"
    DEPTH = "the net into stages"


@dataclass(frozen=True)
class Trace:
    layers: list[Layer]
    outputs: int
    columns: int
    is_chain: bool  # the net only runs its layers in turn, each on the output of the one before
    indivisible: dict[Aspect, str]  # what cannot be divided without changing the run, and why
    is_built_in: bool = False  # it runs only our code, so it may get fast layers and a CUDA graph
    draws_at_random: bool = False  # from PyTorch's global generator, apart from its dropout layers
    draws_from_numpy: bool = False

    @property
    def weighted(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.is_weighted]

    def training_flops(self) -> dict[str, int]:
        """Per image and weighted layer: the forward pass, and the gradients of both its factors."""
        # The first layer needs only one gradient, since its input is the image.
        return {
            layer.name: 2 * layer.multiply_adds * (3 if index else 2)
            for index, layer in enumerate(self.weighted)
        }

    def describe(self) -> str:
        """A line per layer, by which a resumed run can tell that its net is the same."""
        return "\n".join(
            f"{layer} → {'×'.join(map(str, layer.output))}" + (f", p={layer.p}" if layer.p else "")
            for layer in self.layers
        )


def trace_alexnet(config: ModelConfig, classes: int) -> Trace:
    """Trace the net that `config` describes, with an empty batch and no memory for its weights."""
    net = empty_net(config, [""] * classes)
    zeros = {
        name: torch.zeros((), dtype=each.dtype, device="cpu").expand(each.shape)
        for name, each in net.state_dict().items()
    }
    net.load_state_dict(zeros, assign=True)
    with suppress(RuntimeError, ValueError):  # an edited net may have a layer that needs an image
        return replace(_trace(net, config, rows=0), is_built_in=True)
    return replace(trace_net(net, config), is_built_in=True)


def trace_net(net: nn.Module, config: ModelConfig) -> Trace:
    """Trace any net, which this runs and changes. Of `config`, `crop_size` and `columns` count."""
    require(any(True for _ in net.parameters()), "The net has no parameters to train.")
    require(
        not any(map(nn.parameter.is_lazy, net.parameters())),
        "The net has lazy layers. Call it once on a batch, so that they get their weights.",
    )
    for name, value in net.state_dict().items():
        require(
            isinstance(value, Tensor),
            f"The net's state dict has {name}, which is no tensor. A checkpoint keeps only "
            "tensors, so put that state into a buffer.",
        )
    try:
        return _trace(net.to(next(net.parameters()).dtype), config, rows=2)
    except (RuntimeError, ValueError) as error:
        side = config.crop_size
        raise UserError(
            f"The net fails on a batch of 3×{side}×{side} images: {error}\n"
            "Set model.crop_size to the size that it takes, and model.image_size to at least that."
        ) from error


def unshare_layers(net: nn.Module) -> None:
    """If one layer without weights, such as a ReLU, is used twice, give each place a copy."""
    seen = set()
    for name, module in list(net.named_modules(remove_duplicate=False)):
        if module in seen and not module.state_dict():
            net.set_submodule(name, copy.deepcopy(module))
        seen.add(module)


def train_without_dropout(net: nn.Module) -> None:
    for module in net.train().modules():
        if type(module) in TYPES[Kind.DROPOUT]:
            module.eval()


@torch.no_grad()
def _trace(net: nn.Module, config: ModelConfig, rows: int) -> Trace:
    unshare_layers(net)
    train_without_dropout(net)
    weight, draws, side = next(net.parameters()), generator(0, "trace"), config.crop_size
    images = weight.new_tensor(draws.normal(0, 50, (rows, 3, side, side)))
    recorder = _Recorder(net, rows)
    with recorder.hooks, seeded_globals(draws, weight.device) as drawn_from:
        logits = net(recorder.start(images))
    require(
        isinstance(logits, Tensor) and logits.dim() == 2 and len(logits) == rows,
        "The net must return one tensor of logits, with a row for each image.",
    )
    layers, gap = recorder.finish(logits)

    # A dropout layer whose input has no row per image gets no seeded mask, and draws its own.
    unknown = (net.get_submodule(each.name) for each in layers if each.kind is Kind.UNKNOWN)
    draws_at_random = "torch" in drawn_from or any(type(m) in TYPES[Kind.DROPOUT] for m in unknown)
    indivisible = {}
    if reason := gap or _why_indivisible(net, layers):
        indivisible = dict.fromkeys((Aspect.WEIGHTS, Aspect.DEPTH), reason)
    if draws_at_random:
        indivisible[Aspect.BATCH] = DRAWS_AT_RANDOM
    for layer in layers:
        if normalises_by_batch(net.get_submodule(layer.name)):
            indivisible[Aspect.MICRO_BATCHES] = (
                f"{layer} takes statistics over the batch. Set parallel.micro_batches=1"
            )
    trace = Trace(layers, logits.shape[1], config.columns, not gap, indivisible)
    return replace(trace, draws_at_random=draws_at_random, draws_from_numpy="numpy" in drawn_from)


def normalises_by_batch(layer: nn.Module) -> bool:
    return isinstance(layer, BATCH_NORMS) and not keeps_its_statistics(layer)


def keeps_its_statistics(layer: nn.Module) -> bool:
    """Whether it is a BatchNorm with frozen parameters, whose running statistics are frozen too."""
    if not (isinstance(layer, BATCH_NORMS) and layer.affine and layer.track_running_stats):
        return False
    return not any(each.requires_grad for each in layer.parameters())


class _Recorder:
    """Notes each layer as it runs, and the first place where `forward` computes by itself."""

    def __init__(self, net: nn.Module, rows: int) -> None:
        self._rows, self._gap = rows, ""
        self._layers: list[Layer] = []
        self._names = {each: name for name, each in net.named_modules() if not any(each.children())}
        self.hooks = ExitStack()  # leaving it removes them
        for module in self._names:
            self.hooks.enter_context(module.register_forward_pre_hook(self._enter))
            self.hooks.enter_context(module.register_forward_hook(self._leave))

    def start(self, x: Any) -> Any:
        """Expect `x` to reach the next layer as it is."""
        self._expected, self._version = x, getattr(x, "_version", None)
        return x

    def finish(self, logits: Tensor) -> tuple[list[Layer], str | None]:
        self._check(logits, "after its last layer")
        return list(self._layers), self._gap or None

    def _enter(self, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        self._check(inputs[0] if inputs else None, f"before {self._names[module]}")

    def _leave(self, module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        shapes = self._shape(inputs[0] if inputs else None), self._shape(output)
        self._layers.append(_describe(self._names[module], module, *shapes))
        self.start(output)

    def _check(self, x: Any, place: str) -> None:
        # An operation in place keeps the tensor, but raises its version.
        if not (x is self._expected and getattr(x, "_version", None) == self._version):
            self._gap = self._gap or f"the net's forward computes something outside a layer {place}"

    def _shape(self, x: Any) -> Shape:
        has_rows = isinstance(x, Tensor) and x.dim() > 1 and len(x) == self._rows
        return tuple(x.shape[1:]) if has_rows else ()


def _describe(name: str, module: nn.Module, input: Shape, output: Shape) -> Layer:
    def shapes(tensors: Any) -> dict[str, Shape]:
        return {key: tuple(each.shape) for key, each in tensors(name)}

    tensors = shapes(module.named_parameters), shapes(module.named_buffers)
    layer = Layer(name, type(module).__name__, Kind.UNKNOWN, input, output, 1, *tensors)
    kind = next((kind for kind, types in TYPES.items() if type(module) in types), Kind.UNKNOWN)
    if kind is Kind.UNKNOWN or not (input and output):
        return layer
    if kind is Kind.DROPOUT:
        return replace(layer, kind=kind, groups=input[0], p=module.p)  # type: ignore[arg-type]
    if kind is Kind.PER_CHANNEL:
        return replace(layer, kind=kind, groups=input[0])
    groups = next((getattr(module, key) for key in GROUP_COUNTS if hasattr(module, key)), 1)
    return replace(layer, kind=kind, groups=groups)


def _why_indivisible(net: nn.Module, layers: list[Layer]) -> str | None:
    for layer in layers:
        dimensions = (1,) if layer.kind is Kind.LINEAR else (1, 3)  # units, or maps
        if layer.kind is Kind.UNKNOWN or len(layer.output) not in dimensions:
            return f"there is no rule for dividing {layer}"
    owned = sorted(name for layer in layers for name in layer.parameters | layer.buffers)
    shared = [name for name, following in pairwise(owned) if name == following]
    if strays := shared + [name for name in net.state_dict() if name not in owned]:
        return f"{strays[0]} does not belong to exactly one layer that runs"
    tensors = [each for _, each in net.named_parameters(remove_duplicate=False)]
    return "some of the net's layers share weights" if len(set(tensors)) < len(tensors) else None
