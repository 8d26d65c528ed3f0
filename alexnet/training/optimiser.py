"""Section 5's update rule: `v = 0.9·v − lr·(grad + 0.0005·w)`, then `w += v`."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.optim.sgd import sgd

from alexnet.training.recipe import RecipeConfig


class Optimiser:
    """The paper's rule through PyTorch's fused SGD.

    PyTorch keeps the rate outside its momentum buffer: `v = −lr·buffer`. Scaling the buffer
    whenever the rate changes keeps `v` as it was, and makes the two rules equal.
    """

    def __init__(self, net: nn.Module, recipe: RecipeConfig) -> None:
        self._recipe = recipe
        self._parameters = dict(net.named_parameters())
        # Fused SGD computes wrong weights if a buffer's memory layout is not its parameter's.
        self.momentum = {name: torch.zeros_like(each) for name, each in self._parameters.items()}
        self.momentum_rates: dict[str, float] = {}  # per group, the `lr` in `v = −lr·buffer`

    def restore(self, momentum: Mapping[str, Tensor], rates: Mapping[str, float]) -> None:
        for name, buffer in self.momentum.items():
            buffer.copy_(momentum[name])
        self.momentum_rates = dict(rates)

    @torch.no_grad()
    def step(
        self,
        rates: Mapping[str, float],
        loss_scale: Tensor | None = None,
        overflowed: Tensor | None = None,
    ) -> None:
        """Update each group at its rate. The kernel skips the update if `overflowed` is 1."""
        for group, rate in rates.items():
            if rate == 0:
                continue
            names = [name for name in self._parameters if _group_of(name) == group]
            parameters: list[Tensor] = [self._parameters[name] for name in names]
            if (previous := self.momentum_rates.get(group, rate)) != rate:
                for name in names:
                    self.momentum[name].mul_(previous / rate)
            self.momentum_rates[group] = rate
            decays = group.endswith("weight") or self._recipe.decay_biases
            sgd(
                parameters,
                [each.grad for each in parameters if each.grad is not None],
                [self.momentum[name] for name in names if self._recipe.momentum],
                fused=not parameters[0].is_meta,
                grad_scale=loss_scale,
                found_inf=overflowed,
                weight_decay=self._recipe.weight_decay if decays else 0.0,
                momentum=self._recipe.momentum,
                lr=rate,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )


def _group_of(name: str) -> str:
    return name if name.startswith("conv1.") else name.partition(".")[2]
