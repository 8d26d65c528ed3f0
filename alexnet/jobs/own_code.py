"""What the parts that were passed to `fit` are, and how the ranks may divide them."""

import torch
from torch import nn

from alexnet.custom.cloning import Cloner
from alexnet.custom.fingerprints import weights_fingerprint
from alexnet.custom.parts import Identity, Parts
from alexnet.custom.probe import FORWARD_HOOKS, Probe, has_hooks
from alexnet.jobs.resume import STARTING_WEIGHTS, State
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.model.nets import BuiltInNet, empty_net
from alexnet.model.tracing import Trace
from alexnet.system.devices import open_device
from alexnet.training.config import RunConfig

# These decide an optimizer's result. Others, such as `fused`, differ between PyTorch's versions.
COMPARED_OPTIONS = {"lr", "momentum", "betas", "eps", "weight_decay", "nesterov", "amsgrad"}


def probe_of(
    parts: Parts, config: RunConfig, classes: list[str], device: torch.device | None = None
) -> Probe:
    if device is None and (parts.model is not None or parts.functions):
        local_rank = (rank_from_environment() or RankInfo()).local_rank
        device = open_device(config.device, local_rank, config.deterministic)
    dtype = torch.float64 if config.precision == "fp64" else torch.float32
    return Probe(parts, config.model, classes, device or torch.device("cpu"), dtype)


def identify(
    config: RunConfig,
    parts: Parts,
    trace: Trace,
    classes: list[str],
    starting_weights: list[float] | None,
) -> tuple[Identity, dict[str, State]]:
    """Also return the tensors that belong to the experiment: the parts' states, and frozen ones."""
    model, own_net = parts.model, None
    if model is not None and not _is_built_by_the_keys(model, config, classes):
        own_net = f"{type(model).__name__}\n{trace.describe()}"
    probe = probe_of(parts, config, classes)
    fingerprints = probe.fingerprints(of_net=bool(own_net))
    states: dict[str, State] = {**parts.states()}
    if model is not None:
        states["frozen"] = _frozen_tensors(config, model, trace, probe.constant_buffers())
    for part, state in states.items():
        in_fp32 = {name: each.float() for name, each in state.items()}
        fingerprints[f"{part} weights"] = weights_fingerprint(in_fp32) if state else []
    if starting_weights:
        fingerprints[STARTING_WEIGHTS] = starting_weights
    unsaved = probe.parts_with_unsaved_state()
    return Identity(own_net, describe_functions(config, parts), fingerprints, unsaved), states


def may_train_a_copy(
    config: RunConfig, parts: Parts, identity: Identity, has_callbacks: bool
) -> bool:
    """Whether no code of the user's refers to the net, so that a copy with fused layers may train.

    Only a checkpoint brings that copy's weights back.
    """
    if parts.model is None:
        return True
    is_reached = identity.own_net or has_hooks(parts.model) or parts.loss or parts.optimizer
    return config.train.save and not (is_reached or has_callbacks)


def describe_functions(config: RunConfig, parts: Parts) -> dict[str, str]:
    described = dict.fromkeys(parts.functions, "your own")
    if parts.optimizer is not None:
        optimizer = trial_optimizer(config, parts)
        options = [
            {key: value for key, value in group.items() if key in COMPARED_OPTIONS}
            for group in optimizer.param_groups
        ]
        described["optimizer"] = f"{type(optimizer).__name__} with {options}"
    return described


def trial_optimizer(config: RunConfig, parts: Parts) -> torch.optim.Optimizer:
    parts = Cloner(parts)()
    if parts.model is not None:
        return parts.make_optimizer(parts.model.parameters())
    shapes = (each.shape for each in empty_net(config.model, [""] * 1000).parameters())
    return parts.make_optimizer(nn.Parameter(torch.zeros(()).expand(each)) for each in shapes)


def _frozen_tensors(
    config: RunConfig, model: nn.Module, trace: Trace, buffers: list[str]
) -> dict[str, torch.Tensor]:
    """What training leaves as it is belongs to the experiment, unlike the other initial weights."""
    last = {name for layer in trace.weighted[-1:] for name in layer.parameters}
    frozen = [
        name
        for name, each in model.named_parameters()
        if not (each.requires_grad and (config.recipe.lower_layers_rate or name in last))
    ]
    state = model.state_dict()
    return {name: state[name].cpu() for name in (*frozen, *buffers) if name in state}


def _is_built_by_the_keys(model: nn.Module, config: RunConfig, classes: list[str]) -> bool:
    if not isinstance(model, BuiltInNet) or model.config != config.model:
        return False
    stock = empty_net(config.model, classes)
    return (
        (type(model), repr(model)) == (type(stock), repr(stock))
        and model.state_dict().keys() == stock.state_dict().keys()
        and not has_hooks(model, FORWARD_HOOKS)
        and not any("forward" in vars(each) for each in model.modules())
    )
