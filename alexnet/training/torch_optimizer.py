"""AdamW, or any other `torch.optim` optimizer, in the place of the paper's update rule."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from alexnet.custom.parts import is_like
from alexnet.memory import copy_to_host
from alexnet.model.tracing import Trace
from alexnet.parallel.context import ParallelContext
from alexnet.training.recipe import RecipeConfig
from alexnet.training.schedule import ParameterGroup


def adamw(
    net: nn.Module, recipe: RecipeConfig, trace: Trace, capturable: bool
) -> torch.optim.AdamW:
    """`recipe.optimizer=adamw`. Its weight decay leaves out the biases and the norms' scales."""
    by_decay: dict[float, list[Tensor]] = {}
    for name, each in net.named_parameters():
        decays = each.dim() > 1 or recipe.decay_biases
        decay = ParameterGroup.of(name, recipe, trace).weight_decay if decays else 0.0
        by_decay.setdefault(decay, []).append(each)
    groups = [{"params": each, "weight_decay": decay} for decay, each in by_decay.items()]
    betas = recipe.momentum, 0.999
    optimizer = torch.optim.AdamW(groups, recipe.lr, betas, fused=True, capturable=capturable)
    # The steps before a capture run eagerly, for which PyTorch would advise `capturable=False`.
    vars(optimizer)["_warned_capturable_if_run_uncaptured"] = True
    return optimizer


class TorchOptimizer:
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
        self._recipe, self._context, self._capturable = recipe, context, capturable
        self._names: dict[Tensor, str] = {each: name for name, each in net.named_parameters()}
        self._recipe_groups = {
            each: ParameterGroup.of(name, recipe, context.plan.trace)
            for each, name in self._names.items()
        }
        self._optimizer = optimizer
        self._first_options: dict[Tensor, dict[str, Any]] = {}
        for group in optimizer.param_groups:
            group["params"] = [each for each in group["params"] if each in self._names]
            self._first_options |= {each: dict(group) for each in group["params"]}
        state = {self._names[each]: optimizer.state.get(each, {}) for each in self._first_options}
        self._load_state(state, wholes)

    def set_rates(self, rates: Mapping[str, float]) -> None:
        """A group is cut in two only once the recipe treats its parameters differently."""
        groups = []
        for group in self._optimizer.param_groups:
            alike: dict[object, list[Tensor]] = {}
            for each in group["params"]:
                # A graph's groups cannot be cut later, so they are cut at once.
                key = self._recipe_groups[each] if self._capturable else self._rate(each, rates)
                alike.setdefault(key, []).append(each)
            pieces = [{**group, "params": each, "lr": 0.0} for each in alike.values()]
            groups += pieces if len(pieces) > 1 else [group]
        self._optimizer.param_groups[:] = groups
        for group in filter(lambda group: group["params"], groups):
            first = group["params"][0]
            if self._capturable and not isinstance(group["lr"], Tensor):
                group["lr"] = torch.zeros((), device=first.device)
            if self._capturable:
                group["lr"].fill_(self._rate(first, rates))
            else:
                group["lr"] = self._rate(first, rates)

    def _rate(self, parameter: Tensor, rates: Mapping[str, float]) -> float:
        group, first = self._recipe_groups[parameter], float(self._first_options[parameter]["lr"])
        return group.rate_factor * first * (rates[group.rate_name] / (self._recipe.lr or 1.0))

    def update(self, loss_scale: Tensor | None, overflowed: Tensor | None) -> None:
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

    def load(self, saved: Mapping[str, Any]) -> None:
        self._load_state(
            {name: each["state"] for name, each in saved["optimizer"].items()}, saved["model"]
        )
        for group in self._optimizer.param_groups:
            for parameter in group["params"][:1]:
                group |= saved["optimizer"][self._names[parameter]]["options"]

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
