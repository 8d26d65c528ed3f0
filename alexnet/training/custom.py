"""The parts that a user passes to `alexnet.fit`, and the checks that come before the run."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from alexnet.errors import require
from alexnet.parallel.plan import Plan
from alexnet.training.config import RecipeConfig

logger = logging.getLogger(__name__)

Loss = Callable[[Tensor, Tensor], Tensor]
MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
Transform = Callable[[Tensor, int], Tensor]

# These decide an optimizer's result. Others, such as `fused`, differ between PyTorch's versions.
COMPARED_OPTIONS = {"lr", "momentum", "betas", "eps", "weight_decay", "nesterov", "amsgrad"}


@dataclass(frozen=True)
class Custom:
    """Each part takes the place of a built-in one. Every rank gets a copy of them all."""

    model: nn.Module | None = None
    loss: Loss | None = None
    optimizer: MakeOptimizer | None = None
    transform: Transform | None = None

    def __post_init__(self) -> None:
        require(
            self.model is None or isinstance(self.model, nn.Module),
            f"model must be an instance of nn.Module, not {self.model!r}.",
        )
        examples = {
            "loss": "nn.CrossEntropyLoss()",
            "optimizer": "lambda parameters: torch.optim.AdamW(parameters, lr=0.001)",
            "transform": "lambda images, step: images.flip(2)",
        }
        for name, part in self.functions.items():
            require(
                callable(part) and (name == "optimizer" or not isinstance(part, type)),
                f"{name} must be a function, such as {examples[name]}.",
            )

    @property
    def functions(self) -> dict[str, object]:
        parts = {"loss": self.loss, "optimizer": self.optimizer, "transform": self.transform}
        return {name: part for name, part in parts.items() if part is not None}

    @property
    def code(self) -> list[str]:
        """What has Python code of the user's in each step, which a CUDA graph would skip."""
        layers = self.model.modules() if self.model is not None else ()
        tables = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
        has_hooks = any(getattr(layer, table) for layer in layers for table in tables)
        return [*self.functions, *["net's hooks"] * has_hooks]

    def on(self, device: torch.device, dtype: torch.dtype) -> "Custom":
        """A loss or a transform that is a module has tensors, such as class weights, to move."""
        modules = {name: f for name, f in self.functions.items() if isinstance(f, nn.Module)}
        moved = {name: deepcopy(each).to(device, dtype) for name, each in modules.items()}
        return replace(self, **moved)

    def mean_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        assert self.loss is not None
        loss = self.loss(logits, labels)
        require(
            isinstance(loss, Tensor) and loss.dim() == 0,
            "loss must return a tensor with one number: the mean over the rows that it was given.",
        )
        return loss

    def transformed(self, images: Tensor, step: int) -> Tensor:
        if self.transform is None or not len(images):  # a pipeline's later stages get no images
            return images
        result = self.transform(images, step)
        require(
            isinstance(result, Tensor) and result.shape == images.shape,
            f"transform must return a tensor of the shape that it was given, {tuple(images.shape)}."
            "\nThe size of the images is set by model.image_size and model.crop_size.",
        )
        return torch.empty_like(images).copy_(result)  # in the same type and memory format

    def make_optimizer(self, parameters: Sequence[nn.Parameter]) -> Optimizer:
        assert self.optimizer is not None
        optimizer = self.optimizer(list(parameters))
        require(isinstance(optimizer, Optimizer), "optimizer must return a torch.optim.Optimizer.")
        require(
            {each for group in optimizer.param_groups for each in group["params"]} <= {*parameters},
            "optimizer must use the parameters that it is given. The net's own are not the ones "
            "that train, since each rank works on a copy.",
        )
        return optimizer

    def describe(self, plan: Plan) -> dict[str, str]:
        """What a resumed run can compare. The code of a function is not part of that."""
        parts = dict.fromkeys(self.functions, "your own")
        if self.optimizer is not None:
            optimizer = self._trial_optimizer(plan)
            options = [
                {key: value for key, value in group.items() if key in COMPARED_OPTIONS}
                for group in optimizer.param_groups
            ]
            parts["optimizer"] = f"{type(optimizer).__name__} with {options}"
        return parts

    def adopt_rate(self, recipe: RecipeConfig, plan: Plan) -> RecipeConfig:
        """Put the optimizer's learning rate into the recipe, so that the logs show the true one."""
        if self.optimizer is None:
            return recipe
        rates = (float(group["lr"]) for group in self._trial_optimizer(plan).param_groups)
        return replace(recipe, lr=next(filter(None, rates), 0.0), bias_lr=None)

    def _trial_optimizer(self, plan: Plan) -> Optimizer:
        """One for parameters of the whole net's shapes, which take no memory."""
        shapes = [shape for layer in plan.trace.layers for shape in layer.parameters.values()]
        if self.model is not None:
            shapes = [each.shape for each in self.model.parameters()]
        return self.make_optimizer([nn.Parameter(torch.zeros(()).expand(each)) for each in shapes])


BUILT_IN = Custom()


def check_against_plan(custom: Custom, plan: Plan, recipe: RecipeConfig) -> None:
    """Refuse, or warn of, a part whose result would depend on the strategy."""
    strategy, draws = f"parallel={plan.strategy.name}", torch.Generator().manual_seed(0)
    if custom.optimizer is not None and any(each.shards for each in plan.tensors.values()):
        dimensions = [len(s) for layer in plan.trace.layers for s in layer.parameters.values()]
        require(
            _is_elementwise(custom, dimensions, draws),
            f"This optimizer updates each tensor as a whole, and {strategy} gives each rank only a "
            "part of it.\nUse parallel=single or parallel=data.",
        )
    if custom.loss is None:
        return
    if recipe.label_smoothing:
        logger.warning("recipe.label_smoothing is not applied, since the loss is your own.")
    if plan.layers[-1].batch_axes or plan.micro_batches > 1:
        on_cpu = custom.on(torch.device("cpu"), torch.float32)
        if not _is_a_plain_mean(on_cpu.mean_loss, plan.trace.outputs, draws):
            logger.warning(
                "The loss is not a plain mean over the rows, as happens with class weights. It "
                f"sees only a part of each batch, so {strategy} gives other results than "
                'parallel=single. With reduction="none" and then .mean(), they would agree.'
            )


def _is_elementwise(custom: Custom, dimensions: list[int], draws: torch.Generator) -> bool:
    """Whether small tensors end up the same if they are updated whole, and in part."""
    values = [torch.randn(3, *[4] * count, generator=draws) for count in dimensions]
    results = []
    with suppress(RuntimeError, ValueError):  # it may need the real shapes, or a GPU
        for part in (slice(None), slice(2)):
            pieces = [each[:, part] if each.dim() > 1 else each for each in values]
            parameters = [nn.Parameter(each[0].clone()) for each in pieces]
            optimizer = custom.make_optimizer(parameters)
            for step in (1, 2):
                for parameter, piece in zip(parameters, pieces, strict=True):
                    parameter.grad = piece[step].clone()
                optimizer.step()
            moves = (a.detach() - b[0] for a, b in zip(parameters, pieces, strict=True))
            results.append(torch.cat([torch.atleast_1d(each)[:2].flatten() for each in moves]))
        return torch.allclose(results[0], results[1], rtol=1e-3, atol=1e-6)
    return True


def _is_a_plain_mean(loss: Loss, classes: int, draws: torch.Generator) -> bool:
    logits, labels = torch.randn(64, classes, generator=draws), torch.arange(64) * classes // 64
    with suppress(RuntimeError, IndexError):  # it may hold tensors of another type or device
        halves = torch.stack(list(map(loss, logits.chunk(2), labels.chunk(2))))
        return torch.allclose(halves.mean(), loss(logits, labels))
    return True
