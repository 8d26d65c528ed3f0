"""Section 5's update rule: `v = 0.9·v − lr·(grad + 0.0005·w)`, then `w += v`."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from alexnet.checkpoint import Checkpoint
from alexnet.parallel.context import ParallelContext
from alexnet.training.config import RecipeConfig


class ParameterGroups:
    """A net's parameters, sorted by the learning rate that the schedule gives them.

    The first layer takes the schedule's rates for conv1, whatever it is called. All layers but the
    last have their rates multiplied by `recipe.lower_layers_rate`.
    """

    def __init__(
        self,
        net: nn.Module,
        recipe: RecipeConfig,
        first_layer: str,
        last_layer: str,
        decay_multipliers: Mapping[str, float],
    ) -> None:
        self._parameters = dict(net.named_parameters())
        self._groups: dict[str, list[str]] = {}
        # The keys are a group, a factor on its learning rate, and a factor on the weight decay.
        self._parts: dict[tuple[str, float, float], list[str]] = {}
        for name, parameter in self._parameters.items():
            layer = name.rpartition(".")[0]
            kind = "bias" if name.endswith("bias") else "weight"
            group = f"conv1.{kind}" if layer == first_layer else kind
            factor = 1.0 if layer == last_layer else recipe.lower_layers_rate
            self._groups.setdefault(group, []).append(name)
            # A parameter that comes frozen stays so.
            key = group, factor * parameter.requires_grad, decay_multipliers.get(layer, 1.0)
            self._parts.setdefault(key, []).append(name)

    def frozen(self, rates: Mapping[str, float]) -> set[str]:
        """The names of the parameters that these rates leave as they are."""
        return {
            name
            for (group, factor, _), names in self._parts.items()
            if not (rates.get(group) and factor)
            for name in names
        }

    def freeze(self, rates: Mapping[str, float]) -> None:
        """Have the backward pass skip those parameters."""
        frozen = self.frozen(rates)
        for name, parameter in self._parameters.items():
            parameter.requires_grad_(name not in frozen)


class Optimiser(ParameterGroups):
    """The paper's rule through PyTorch's fused SGD.

    PyTorch keeps the learning rate outside its momentum buffer: `v = −lr·buffer`. Scaling the
    buffer whenever the rate changes keeps `v` as it was, and makes the two rules equal.
    """

    def __init__(
        self,
        net: nn.Module,
        recipe: RecipeConfig,
        capturable: bool = False,
        first_layer: str = "conv1",
        last_layer: str = "fc8",
        decay_multipliers: Mapping[str, float] | None = None,
    ) -> None:
        """`capturable` keeps the learning rates on the device, where a CUDA graph can read them."""
        super().__init__(net, recipe, first_layer, last_layer, decay_multipliers or {})
        self._recipe, self._capturable = recipe, capturable
        # Fused SGD computes wrong weights if a buffer's memory format is not its parameter's.
        self.momentum = {name: torch.zeros_like(each) for name, each in self._parameters.items()}
        self.momentum_rates: dict[str, float] = {}  # per group, the `lr` in `v = −lr·buffer`
        device = next(net.parameters()).device
        self._device_rates = {group: torch.zeros((), device=device) for group in self._groups}

    def set_rates(self, rates: Mapping[str, float]) -> None:
        for group, rate in rates.items():
            previous = self.momentum_rates.get(group)
            if rate in (0, previous):
                continue
            self.momentum_rates[group] = rate
            if group not in self._groups:
                continue
            self._device_rates[group].fill_(rate)
            if self._recipe.rate_in_velocity:
                buffers = [self.momentum[name] for name in self._groups[group]]
                torch._foreach_mul_(buffers, (previous or rate) / rate)

    @torch.no_grad()
    def step(
        self,
        rates: Mapping[str, float],
        loss_scale: Tensor | None = None,
        overflowed: Tensor | None = None,
    ) -> None:
        """Update each group at its rate. The kernel skips the update if `overflowed` is 1."""
        self.set_rates(rates)
        for (group, factor, decay), names in self._parts.items():
            names = [name for name in names if self._parameters[name].grad is not None]
            if not (rate := rates.get(group)) or not factor or not names:
                continue
            lr = self._device_rates[group] if self._capturable else rate
            parameters: list[Tensor] = [self._parameters[name] for name in names]
            decays = group.endswith("weight") or self._recipe.decay_biases
            sgd(
                parameters,
                [each.grad for each in parameters if each.grad is not None],
                [self.momentum[name] for name in names if self._recipe.momentum],
                fused=not parameters[0].is_meta,
                grad_scale=loss_scale,
                found_inf=overflowed,
                weight_decay=decay * self._recipe.weight_decay if decays else 0.0,
                momentum=self._recipe.momentum,
                lr=lr if factor == 1 else factor * lr,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )

    def save(self, context: ParallelContext) -> dict[str, Any]:
        """The checkpoint's fields for the optimiser. All ranks must call this together."""
        momentum = context.unshard(self.momentum)
        return {"momentum": momentum, "momentum_rates": dict(self.momentum_rates)}

    def load(self, context: ParallelContext, saved: Checkpoint) -> None:
        self.restore(context.shard(saved.momentum), saved.momentum_rates)

    def restore(self, momentum: Mapping[str, Tensor], rates: Mapping[str, float]) -> None:
        for name, buffer in self.momentum.items():
            buffer.copy_(momentum[name])
        self.momentum_rates = dict(rates)
        for group, rate in self._device_rates.items():
            rate.fill_(rates.get(group, 0.0))
