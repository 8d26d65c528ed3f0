"""The whole net that a run starts from: a new one, a resumed one, or the user's own."""

from collections.abc import Sequence
from typing import get_args

import torch
from torch import nn

from alexnet.checkpoint import Checkpoint
from alexnet.data.dataset import Dataset
from alexnet.data.statistics import Statistics
from alexnet.model.initialisation import initial_weights
from alexnet.model.nets import BuiltInNet, net_from_weights
from alexnet.model.tracing import Trace, copy_net, trace_alexnet
from alexnet.training.config import RunConfig
from alexnet.training.finetuning import inherited_statistics, inherited_weights


def starting_net(
    config: RunConfig,
    dataset: Dataset,
    model: nn.Module | None,
    saved: Checkpoint | None,
    dtype: torch.dtype,
) -> tuple[nn.Module, Statistics]:
    """Return the net on the CPU, and the mean image and colour components that go with it."""
    statistics = saved.statistics if saved else dataset.statistics
    if model is not None:
        net = copy_net(model, dtype)
        if saved:
            net.load_state_dict(saved.model)
        return net, statistics
    weights = saved.model if saved else initial_weights(config.model, dataset.classes, config.seed)
    if config.train.init_from and not saved:
        source = Checkpoint.load(config.train.init_from)
        weights |= inherited_weights(source, config.model, dataset.classes)
        statistics = inherited_statistics(source, config, statistics)
    return net_from_weights(config.model, dataset.classes, weights), statistics


def describe_own_net(
    config: RunConfig, classes: Sequence[str], model: nn.Module | None, trace: Trace
) -> str | None:
    """The layers of `model`, or None if the `model` keys are enough to build it again."""
    is_built_in = type(model) in get_args(BuiltInNet) and vars(model)["config"] == config.model
    if model is None or (is_built_in and trace == trace_alexnet(config.model, len(classes))):
        return None
    return f"{type(model).__name__}\n{trace.describe()}"
