"""The parts that a user passes to `alexnet.fit`, each in the place of a built-in one."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from alexnet.errors import require
from alexnet.memory import copy_to_host
from alexnet.runs.records import Fingerprints
from alexnet.seeds import watching_draws

Loss = Callable[[Tensor, Tensor], Tensor]
MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
Augment = Callable[[Tensor], Tensor]
Transform = Callable[[Tensor, int], Tensor]

EXAMPLES = {
    "loss": "nn.CrossEntropyLoss()",
    "optimizer": "lambda parameters: torch.optim.AdamW(parameters, lr=0.001)",
    "augment": "torchvision.transforms.v2.RandAugment()",
    "transform": "lambda images, step: images / 58",
}
USE_AUGMENT = (
    "transform is a part of the net's input, so validation gets it too. Pass random augmentation "
    "as augment=, which maps one uint8 3×H×W image to another, in training alone."
)


@dataclass(frozen=True)
class Identity:
    """What tells these parts from others. The fields are a checkpoint's."""

    own_net: str | None = None
    own_parts: dict[str, str] = field(default_factory=dict)
    fingerprints: Fingerprints = field(default_factory=dict)
    unsaved_state: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Parts:
    """They go to the ranks in one piece, so that their references to each other hold."""

    model: nn.Module | None = None
    loss: Loss | None = None
    optimizer: MakeOptimizer | None = None
    augment: Augment | None = None
    transform: Transform | None = None
    identity: Identity = field(default_factory=Identity)

    def __post_init__(self) -> None:
        require(
            self.model is None or isinstance(self.model, nn.Module),
            f"model must be an instance of nn.Module, not {self.model!r}.",
        )
        for name, part in self.functions.items():
            require(
                callable(part) and (name == "optimizer" or not isinstance(part, type)),
                f"{name} must be a function, such as {EXAMPLES[name]}.",
            )

    @property
    def functions(self) -> dict[str, object]:
        return {name: part for name in EXAMPLES if (part := getattr(self, name)) is not None}

    @property
    def modules(self) -> nn.ModuleList:
        """The parts that go to the device: a loss may hold class weights, for example."""
        parts = self.model, self.loss, self.transform
        return nn.ModuleList(each for each in parts if isinstance(each, nn.Module))

    def states(self) -> dict[str, dict[str, Tensor]]:
        """The state dicts of the functions that are modules, without the net's own tensors."""
        of_the_net = set(_tensors(self.model).values()) if self.model is not None else set()
        return {
            name: {
                key: copy_to_host(each.detach())
                for key, each in part.state_dict(keep_vars=True).items()
                if isinstance(each, Tensor) and each not in of_the_net
            }
            for name, part in self.functions.items()
            if isinstance(part, nn.Module)
        }

    def load_states(self, states: Mapping[str, Mapping[str, Tensor]]) -> None:
        for name, state in states.items():
            if isinstance(part := getattr(self, name), nn.Module):
                part.load_state_dict(state, strict=False)

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        """After the block, the modules have their own devices, types and modes again."""
        modules = self.modules
        forms = {name: (each.device, each.dtype) for name, each in _tensors(modules).items()}
        trains = {each: each.requires_grad for each in modules.parameters()}
        modes = {each: each.training for each in modules.modules()}
        try:
            yield
        finally:
            modules.zero_grad()
            for name, tensor in _tensors(modules).items():
                # A callback may have added some, as pruning does.
                device, dtype = forms.get(name, next(iter(forms.values())))
                tensor.data = tensor.data.to(device, dtype if tensor.is_floating_point() else None)
            for parameter, requires_grad in trains.items():
                parameter.requires_grad_(requires_grad)
            for module, training in modes.items():
                module.training = training

    def loss_of(self, logits: Tensor, labels: Tensor) -> Tensor:
        assert self.loss is not None
        loss = self.loss(logits, labels)
        require(
            isinstance(loss, Tensor) and loss.dim() == 0,
            "loss must return a tensor with one number, for the whole batch.",
        )
        return loss

    def make_optimizer(self, parameters: Iterable[nn.Parameter]) -> Optimizer:
        assert self.optimizer is not None
        parameters = list(parameters)
        optimizer = self.optimizer(list(parameters))
        require(isinstance(optimizer, Optimizer), "optimizer must return a torch.optim.Optimizer.")
        for group in optimizer.param_groups:
            require(
                set(group["params"]) <= set(parameters),
                "optimizer must use the parameters that it is given, since no others are saved. "
                "Make any further ones a part of the net, and pass that as model=.",
            )
            require(
                "initial_lr" not in group,
                "The optimizer has a scheduler, which fit would never step. Leave it out: the "
                "recipe's schedule multiplies the optimizer's rates (see recipe.schedule, "
                "recipe.lr_drops and recipe.warmup).",
            )
            require(group.get("lr") is not None, "Each of the optimizer's groups needs an lr.")
        return optimizer

    def augmented(self, image: Tensor) -> Tensor:
        assert self.augment is not None
        result = self.augment(image)
        require(
            isinstance(result, Tensor)
            and (result.shape, result.dtype) == (image.shape, torch.uint8),
            f"augment must return a uint8 tensor of the shape that it was given, "
            f"{tuple(image.shape)}. fit itself crops the images and subtracts the mean.",
        )
        return result


NO_PARTS = Parts()


def transformed(transform: Transform | None, images: Tensor, step: int) -> Tensor:
    if transform is None or not len(images):  # a pipeline's later stages get no images
        return images
    with watching_draws(images.device) as drawn_from:
        result = transform(images, step)
    # Another thread of the program may have drawn from `random`.
    require(not drawn_from - {"random"}, f"transform is random.\n{USE_AUGMENT}")
    require(
        isinstance(result, Tensor) and result.shape == images.shape,
        f"transform must map (images, step) to a tensor of the same shape, {tuple(images.shape)}. "
        f"model.image_size and model.crop_size set the size.\n{USE_AUGMENT}",
    )
    return torch.empty_like(images).copy_(result)  # in the same type and memory format


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def is_like(value: object, parameter: Tensor) -> bool:
    """Whether a value in an optimizer's state has a number for each weight, as momentum does."""
    return isinstance(value, Tensor) and value.dim() > 0 and value.shape == parameter.shape
