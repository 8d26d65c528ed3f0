"""Any `torch.optim.Optimizer` under the recipe's schedule: AdamW, or the user's own."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from alexnet.checkpoint import Checkpoint
from alexnet.devices import copy_to_host
from alexnet.parallel.context import ParallelContext
from alexnet.training.config import RecipeConfig
from alexnet.training.custom import MakeOptimizer
from alexnet.training.optimiser import ParameterGroups


def adamw(
    recipe: RecipeConfig, capturable: bool, parameters: Sequence[nn.Parameter]
) -> torch.optim.AdamW:
    """`recipe.optimizer=adamw`. Its weight decay leaves out the biases and the norms' scales."""
    vectors_decay = recipe.weight_decay if recipe.decay_biases else 0.0
    groups = [
        {"params": [p for p in parameters if p.dim() > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.dim() <= 1], "weight_decay": vectors_decay},
    ]
    betas = recipe.momentum, 0.999
    return torch.optim.AdamW(groups, recipe.lr, betas, fused=True, capturable=capturable)


class TorchOptimiser(ParameterGroups):
    """Each learning rate of the optimizer is multiplied by the schedule's share of `recipe.lr`."""

    def __init__(
        self,
        net: nn.Module,
        recipe: RecipeConfig,
        make: MakeOptimizer,
        capturable: bool,
        first_layer: str,
        last_layer: str,
        decay_multipliers: Mapping[str, float] | None = None,
    ) -> None:
        super().__init__(net, recipe, first_layer, last_layer, decay_multipliers or {})
        self._optimizer = make(list(self._parameters.values()))
        self._names = {parameter: name for name, parameter in self._parameters.items()}
        # Its groups are cut where the schedule treats their parameters differently.
        groups, self._bases = [], []
        for given in self._optimizer.param_groups:
            for (group, factor, decay), names in self._parts.items():
                if members := [each for each in given["params"] if self._names[each] in names]:
                    rate = torch.zeros((), device=members[0].device) if capturable else 0.0
                    groups.append({**given, "params": members, "lr": rate})
                    if decay != 1:
                        groups[-1]["weight_decay"] *= decay
                    self._bases.append((group, factor * float(given["lr"]) / (recipe.lr or 1.0)))
        self._optimizer.param_groups[:] = groups
        self._first_options = [dict(each) for each in groups]
        self._rates: Mapping[str, float] = {}

    def set_rates(self, rates: Mapping[str, float]) -> None:
        if rates == self._rates:  # so a CUDA graph's capture holds no rate
            return
        self._rates = rates
        for options, (group, base) in zip(self._optimizer.param_groups, self._bases, strict=True):
            if isinstance(options["lr"], Tensor):
                options["lr"].fill_(base * rates[group])
            else:
                options["lr"] = base * rates[group]

    def step(
        self,
        rates: Mapping[str, float],
        loss_scale: Tensor | None = None,
        overflowed: Tensor | None = None,
    ) -> None:
        self.set_rates(rates)
        if loss_scale is not None and self._optimizer.defaults.get("fused"):
            # As with PyTorch's GradScaler, a fused kernel unscales, or skips the update, by itself.
            vars(self._optimizer).update(grad_scale=loss_scale, found_inf=overflowed)
        elif loss_scale is not None:
            if overflowed:
                return
            for parameter in self._parameters.values():
                if parameter.grad is not None:
                    parameter.grad /= loss_scale
        self._optimizer.step()

    def save(self, context: ParallelContext) -> dict[str, Any]:
        """State of a parameter's shape is gathered like it. The rest is the same on its holders."""
        shards: dict[str, dict[str, Tensor]] = {}
        whole: dict[str, dict[str, dict[str, Any]]] = {}
        for options, first in zip(self._optimizer.param_groups, self._first_options, strict=True):
            # Some optimizers keep running values among a group's options.
            changed = {k: v for k, v in options.items() if k != "lr" and v is not first.get(k)}
            for parameter in options["params"]:
                name = self._names[parameter]
                whole[name] = {"state": {}, "options": changed}
                for key, value in self._optimizer.state.get(parameter, {}).items():
                    if _is_like(value, parameter):
                        shards.setdefault(key, {})[name] = value
                    else:
                        whole[name]["state"][key] = value
        own = list(shards), deepcopy(tree_map_only(Tensor, copy_to_host, whole))
        keys, by_rank = zip(*context.ranks.all_gather_object(own), strict=True)
        saved = {name: entry for each in reversed(by_rank) for name, entry in each.items()}
        for key in sorted({key for each in keys for key in each}):
            for name, tensor in context.unshard(shards.get(key, {})).items():
                saved[name]["state"][key] = tensor
        return {"momentum": {}, "momentum_rates": {}, "optimizer": saved}

    def load(self, context: ParallelContext, saved: Checkpoint) -> None:
        def own_part(name: str, value: Any) -> Any:
            if not _is_like(value, saved.model[name]):
                return deepcopy(value)
            # Fused kernels need the parameter's memory format.
            return torch.empty_like(self._parameters[name]).copy_(
                context.shard({name: value})[name]
            )

        content = self._optimizer.state_dict()
        for group, options in zip(
            self._optimizer.param_groups, content["param_groups"], strict=True
        ):
            for parameter, index in zip(group["params"], options["params"], strict=True):
                name = self._names[parameter]
                state = saved.optimizer[name]["state"]
                content["state"][index] = {k: own_part(name, v) for k, v in state.items()}
                options |= saved.optimizer[name]["options"]
        self._optimizer.load_state_dict(content)
        # Loading has copied the options, and only those that it restored count as changed.
        for group, first in zip(self._optimizer.param_groups, self._first_options, strict=True):
            restored = saved.optimizer[self._names[group["params"][0]]]["options"]
            first |= {key: value for key, value in group.items() if key not in restored}


def _is_like(value: object, parameter: Tensor) -> bool:
    return isinstance(value, Tensor) and value.dim() > 0 and value.shape == parameter.shape
