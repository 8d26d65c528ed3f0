"""Section 5's update rule, and any `torch.optim` optimizer, under the recipe's schedule."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd
from torch.utils._pytree import tree_map_only

from alexnet.model.tracing import Trace
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.runs.checkpoint import Checkpoint
from alexnet.system.devices import copy_to_host
from alexnet.training.config import RecipeConfig

GROWTH_INTERVAL = 2000  # the steps without an overflow after which fp16's loss scale doubles


class LossScaler:
    """fp16's loss scale. With `torch.amp.GradScaler`, each rank would judge an overflow alone."""

    def __init__(self, ranks: Ranks, scale: float = 2.0**14, clean_steps: int = 0) -> None:
        self._ranks = ranks
        self.scale = torch.tensor(scale, device=ranks.device)
        self._clean_steps = torch.tensor(clean_steps, device=ranks.device)

    def overflowed(self, gradients: list[Tensor]) -> Tensor:
        """1 if any rank's gradients are not finite, else 0. The host does not wait for it."""
        largest = torch.nn.utils.get_total_norm(gradients, norm_type=float("inf"))
        own = (~largest.isfinite()).to(self.scale)  # without gradients, it comes on the CPU
        return self._ranks.all_reduce(own).clamp(max=1)

    def update(self, overflowed: Tensor) -> None:
        """Halve the scale after an overflow, and double it after a long stretch without one."""
        clean = torch.where(overflowed > 0, 0, self._clean_steps + 1)
        # In place, so that a CUDA graph's next replay finds them.
        self.scale.mul_((1 - overflowed / 2) * (1 + (clean == GROWTH_INTERVAL)))
        self._clean_steps.copy_(clean % GROWTH_INTERVAL)

    def state(self) -> tuple[float, int]:
        return self.scale.item(), int(self._clean_steps.item())


class Treatment(NamedTuple):
    """How the recipe treats a parameter."""

    rate: str  # which of the schedule's rates it takes
    factor: float  # on that rate
    weight_decay: float

    @classmethod
    def of(cls, name: str, recipe: RecipeConfig, trace: Trace) -> Self:
        """The first layer takes the schedule's rates for conv1, whatever it is called."""
        layers = [layer.name for layer in trace.weighted] or [""]
        decays = dict(zip(layers, recipe.decay_multipliers or (), strict=False))
        layer, kind = name.rpartition(".")[0], "bias" if name.endswith("bias") else "weight"
        return cls(
            rate=f"conv1.{kind}" if layer == layers[0] else kind,
            factor=1.0 if layer == layers[-1] else recipe.lower_layers_rate,
            weight_decay=decays.get(layer, 1.0) * recipe.weight_decay,
        )


class ScheduledOptimizer(ABC):
    """The optimizer of this rank's part of a net."""

    def __init__(
        self, net: nn.Module, recipe: RecipeConfig, context: ParallelContext, capturable: bool
    ) -> None:
        """`capturable` keeps the learning rates on the device, where a CUDA graph can read them."""
        self._recipe, self._context, self._capturable = recipe, context, capturable
        self._names: dict[Tensor, str] = {each: name for name, each in net.named_parameters()}
        self._treatments: dict[Tensor, Treatment] = {
            each: Treatment.of(name, recipe, context.plan.trace)
            for each, name in self._names.items()
        }
        self._rates: Mapping[str, float] = {}
        self.frozen: set[str] = set()  # the parameters whose rate is 0
        self.scaler: LossScaler | None = None

    def set_rates(self, rates: Mapping[str, float]) -> None:
        """Take the schedule's rates. The backward pass skips a parameter whose rate is 0."""
        if rates != self._rates:
            self._rates = rates
            for parameter, treatment in self._treatments.items():
                if not rates[treatment.rate] * treatment.factor:
                    self.frozen.add(self._names[parameter])
                    parameter.requires_grad_(False)
            self._apply_rates()

    def scaled(self, loss: Tensor) -> Tensor:
        """The loss to run the backward pass from."""
        return loss * self.scaler.scale if self.scaler else loss

    def step(self) -> None:
        if not self.scaler:
            self._update(None, None)
            return
        overflowed = self.scaler.overflowed([p.grad for p in self._names if p.grad is not None])
        self._update(self.scaler.scale, overflowed)
        self.scaler.update(overflowed)

    @abstractmethod
    def _apply_rates(self) -> None: ...

    @abstractmethod
    def _update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
        """Divide the gradients by `loss_scale`, and change nothing if `overflowed` is 1."""

    @abstractmethod
    def save(self) -> dict[str, Any]:
        """The checkpoint's fields for the optimizer. All ranks must call this together."""

    @abstractmethod
    def load(self, saved: Checkpoint) -> None: ...


class PaperSGD(ScheduledOptimizer):
    """Section 5: `v = 0.9·v − lr·(grad + 0.0005·w)`, then `w += v`.

    PyTorch's fused SGD keeps the learning rate outside its momentum buffer: `v = −lr·buffer`.
    Scaling the buffer whenever the rate changes keeps `v` as it was, and makes the two rules equal.
    """

    def __init__(
        self, net: nn.Module, recipe: RecipeConfig, context: ParallelContext, capturable: bool
    ) -> None:
        super().__init__(net, recipe, context, capturable)
        # Fused SGD computes wrong weights if a buffer's memory format is not its parameter's.
        self.momentum = {name: torch.zeros_like(each) for each, name in self._names.items()}
        self._momentum_rates: dict[str, float] = {}  # the `lr` in `v = −lr·buffer`
        self._groups: dict[Treatment, list[Tensor]] = {}
        for parameter, treatment in self._treatments.items():
            self._groups.setdefault(treatment, []).append(parameter)
        device = context.ranks.device
        self._device_rates = {each: torch.zeros((), device=device) for each in self._groups}

    def _apply_rates(self) -> None:
        for treatment, parameters in self._groups.items():
            rate = self._rates[treatment.rate]
            self._device_rates[treatment].fill_(treatment.factor * rate)
            previous = self._momentum_rates.get(treatment.rate, rate)
            if self._recipe.rate_in_velocity and rate not in (0, previous):
                torch._foreach_mul_(self._buffers(parameters), previous / rate)
        self._momentum_rates |= {name: rate for name, rate in self._rates.items() if rate}

    @torch.no_grad()
    def _update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
        recipe = self._recipe
        for treatment, members in self._groups.items():
            if not (parameters := [each for each in members if each.grad is not None]):
                continue
            rate = treatment.factor * self._rates[treatment.rate]
            decays = treatment.rate.endswith("weight") or recipe.decay_biases
            sgd(
                parameters,
                [each.grad for each in parameters if each.grad is not None],
                [*self._buffers(parameters)] if recipe.momentum else [],
                fused=not parameters[0].is_meta,
                grad_scale=loss_scale,
                found_inf=overflowed,
                weight_decay=treatment.weight_decay if decays else 0.0,
                momentum=recipe.momentum,
                lr=self._device_rates[treatment] if self._capturable else rate,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )

    def _buffers(self, parameters: list[Tensor]) -> list[Tensor]:
        return [self.momentum[self._names[each]] for each in parameters]

    def save(self) -> dict[str, Any]:
        momentum = self._context.unshard(self.momentum)
        return {"momentum": momentum, "momentum_rates": dict(self._momentum_rates)}

    def load(self, saved: Checkpoint) -> None:
        for name, values in self._context.shard(saved.momentum).items():
            self.momentum[name].copy_(values)
        self._momentum_rates = dict(saved.momentum_rates)


def adamw(
    net: nn.Module, recipe: RecipeConfig, trace: Trace, capturable: bool
) -> torch.optim.AdamW:
    """`recipe.optimizer=adamw`. Its weight decay leaves out the biases and the norms' scales."""
    by_decay: dict[float, list[Tensor]] = {}
    for name, each in net.named_parameters():
        decays = each.dim() > 1 or recipe.decay_biases
        decay = Treatment.of(name, recipe, trace).weight_decay if decays else 0.0
        by_decay.setdefault(decay, []).append(each)
    groups = [{"params": each, "weight_decay": decay} for decay, each in by_decay.items()]
    betas = recipe.momentum, 0.999
    optimizer = torch.optim.AdamW(groups, recipe.lr, betas, fused=True, capturable=capturable)
    # The steps before a capture run eagerly, for which PyTorch would advise `capturable=False`.
    vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True
    return optimizer


class TorchOptimizer(ScheduledOptimizer):
    """Each learning rate of the optimizer is multiplied by the schedule's share of `recipe.lr`."""

    def __init__(
        self,
        net: nn.Module,
        recipe: RecipeConfig,
        context: ParallelContext,
        capturable: bool,
        optimizer: torch.optim.Optimizer,
        wholes: Mapping[str, Tensor],
    ) -> None:
        """`optimizer` was made for the whole net, whose state dict is `wholes`."""
        super().__init__(net, recipe, context, capturable)
        self._optimizer = optimizer
        self._first_options: dict[Tensor, dict[str, Any]] = {}
        for group in optimizer.param_groups:
            group["params"] = [each for each in group["params"] if each in self._names]
            self._first_options |= {each: dict(group) for each in group["params"]}
        state = {self._names[each]: optimizer.state.get(each, {}) for each in self._first_options}
        self._load_state(state, wholes)

    def _apply_rates(self) -> None:
        """A group is cut in two only once the recipe treats its parameters differently."""
        groups = []
        for group in self._optimizer.param_groups:
            alike: dict[object, list[Tensor]] = {}
            for each in group["params"]:
                # A graph's groups cannot be cut later, so they are cut at once.
                key = self._treatments[each] if self._capturable else self._rate(each)
                alike.setdefault(key, []).append(each)
            pieces = [{**group, "params": each, "lr": 0.0} for each in alike.values()]
            groups += pieces if len(pieces) > 1 else [group]
        self._optimizer.param_groups[:] = groups
        for group in filter(lambda group: group["params"], groups):
            first = group["params"][0]
            if self._capturable and not isinstance(group["lr"], Tensor):
                group["lr"] = torch.zeros((), device=first.device)
            if self._capturable:
                group["lr"].fill_(self._rate(first))
            else:
                group["lr"] = self._rate(first)

    def _rate(self, parameter: Tensor) -> float:
        treatment, first = self._treatments[parameter], float(self._first_options[parameter]["lr"])
        return treatment.factor * first * (self._rates[treatment.rate] / (self._recipe.lr or 1.0))

    def _update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
        if loss_scale is not None and self._optimizer.defaults.get("fused"):
            # As with PyTorch's GradScaler, a fused kernel unscales, or skips the update, by itself.
            vars(self._optimizer).update(grad_scale=loss_scale, found_inf=overflowed)
        elif loss_scale is not None:
            if overflowed:
                return
            for parameter in self._names:
                if parameter.grad is not None:
                    parameter.grad /= loss_scale
        self._optimizer.step()

    def save(self) -> dict[str, Any]:
        """State of a parameter's shape is gathered like it. The rest is the same on all ranks."""
        shards: dict[str, dict[str, Tensor]] = {}
        whole: dict[str, dict[str, dict[str, Any]]] = {}
        for group in self._optimizer.param_groups:
            for parameter in group["params"]:
                name, first = self._names[parameter], self._first_options[parameter]
                # Some optimizers keep running values among a group's options.
                options = group.keys() - {"params", "lr"}
                changed = {key: group[key] for key in options if group[key] is not first.get(key)}
                whole[name] = {"state": {}, "options": changed}
                for key, value in self._optimizer.state.get(parameter, {}).items():
                    if is_like(value, parameter):
                        shards.setdefault(key, {})[name] = value
                    else:
                        whole[name]["state"][key] = value
        own = list(shards), deepcopy(tree_map_only(Tensor, copy_to_host, whole))
        keys, by_rank = zip(*self._context.ranks.all_gather_object(own), strict=True)
        saved = {name: entry for each in reversed(by_rank) for name, entry in each.items()}
        for key in sorted({key for each in keys for key in each}):
            for name, tensor in self._context.unshard(shards.get(key, {})).items():
                saved[name]["state"][key] = tensor
        return {"momentum": {}, "momentum_rates": {}, "optimizer": saved}

    def load(self, saved: Checkpoint) -> None:
        self._load_state(
            {name: each["state"] for name, each in saved.optimizer.items()}, saved.model
        )
        for group in self._optimizer.param_groups:
            for parameter in group["params"][:1]:
                group |= saved.optimizer[self._names[parameter]]["options"]

    def _load_state(
        self, state: Mapping[str, Mapping[str, Any]], wholes: Mapping[str, Tensor]
    ) -> None:
        """Give each parameter this rank's part of its whole state."""

        def own_part(parameter: Tensor, value: Any) -> Any:
            name = self._names[parameter]
            if not is_like(value, wholes[name]):
                return deepcopy(value)
            # Fused kernels need the parameter's memory format.
            return torch.empty_like(parameter).copy_(self._context.shard({name: value})[name])

        groups, content = self._optimizer.param_groups, self._optimizer.state_dict
        parameters = [each for group in groups for each in group["params"]]
        own = [{k: own_part(p, v) for k, v in state[self._names[p]].items()} for p in parameters]
        self._optimizer.state.clear()
        self._optimizer.load_state_dict(content() | {"state": dict(enumerate(own))})
        self._optimizer.param_groups = groups  # loading has put copies in their place


def is_like(value: object, parameter: Tensor) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0 and value.shape == parameter.shape
