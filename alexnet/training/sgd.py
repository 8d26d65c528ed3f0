"""Section 5's update rule: `v = 0.9·v − lr·(gradient + 0.0005·w)`, and then `w = w + v`.

PyTorch's fused SGD does the arithmetic. It keeps the learning rate out of its momentum buffer, so
that `v = −lr·buffer`. When the rate changes, we rescale the buffer. That leaves `v` as it was, and
makes the two rules equal.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from alexnet.parallel.context import ParallelContext
from alexnet.training.recipe import RecipeConfig
from alexnet.training.schedule import ParameterGroup


class PaperSGD:
    """It updates the weights that this rank holds, and needs nothing from the other ranks."""

    def __init__(
        self, net: nn.Module, recipe: RecipeConfig, context: ParallelContext, capturable: bool
    ) -> None:
        """`capturable` keeps the learning rates on the device, where a CUDA graph can read them."""
        self._recipe, self._context, self._capturable = recipe, context, capturable
        self._parameters = dict(net.named_parameters())
        # Fused SGD computes wrong weights if a buffer's memory format is not its parameter's.
        self.momentum = {name: torch.zeros_like(each) for name, each in self._parameters.items()}
        self._momentum_rates: dict[str, float] = {}  # the `lr` in `v = −lr·buffer`
        self._groups: dict[ParameterGroup, list[str]] = {}
        for name in self._parameters:
            group = ParameterGroup.of(name, recipe, context.plan.trace)
            self._groups.setdefault(group, []).append(name)
        device = context.ranks.device
        self._device_rates = {group: torch.zeros((), device=device) for group in self._groups}
        self._rates: Mapping[str, float] = {}

    def set_rates(self, rates: Mapping[str, float]) -> None:
        for group, names in self._groups.items():
            self._device_rates[group].fill_(group.learning_rate(rates))
            rate = rates[group.rate_name]
            previous = self._momentum_rates.get(group.rate_name, rate)
            if self._recipe.rate_in_velocity and rate not in (0, previous):
                torch._foreach_mul_([self.momentum[name] for name in names], previous / rate)
        self._momentum_rates |= {key: rate for key, rate in rates.items() if rate}
        self._rates = rates

    @torch.no_grad()
    def update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
        recipe = self._recipe
        for group, members in self._groups.items():
            names = [name for name in members if self._parameters[name].grad is not None]
            if not names:  # they are frozen
                continue
            weights: list[Any] = [self._parameters[name] for name in names]
            rate = group.learning_rate(self._rates)
            decays = group.rate_name.endswith("weight") or recipe.decay_biases
            sgd(
                weights,
                [each.grad for each in weights],
                [self.momentum[name] for name in names] if recipe.momentum else [],
                lr=self._device_rates[group] if self._capturable else rate,
                momentum=recipe.momentum,
                weight_decay=group.weight_decay if decays else 0.0,
                fused=not weights[0].is_meta,
                grad_scale=loss_scale,
                found_inf=overflowed,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )

    def save(self) -> dict[str, Any]:
        """The whole net's momentum, for a checkpoint. All ranks must call this together."""
        momentum = self._context.unshard(self.momentum)
        return {"momentum": momentum, "momentum_rates": dict(self._momentum_rates)}

    def load(self, saved: Mapping[str, Any]) -> None:
        for name, values in self._context.shard(saved["momentum"]).items():
            self.momentum[name].copy_(values)
        self._momentum_rates = dict(saved["momentum_rates"])
