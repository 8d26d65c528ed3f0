"""The net and the schedule that a run starts from: new, resumed, or with a checkpoint's weights."""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.custom.parts import Parts
from alexnet.data.dataset import Dataset
from alexnet.data.record import TrainingSet
from alexnet.data.seen import training_sets, with_pack
from alexnet.data.statistics import Statistics
from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import initial_weights, weight_shapes
from alexnet.model.nets import net_from_weights
from alexnet.runs.checkpoint import ORIGIN, Checkpoint
from alexnet.training.config import RunConfig
from alexnet.training.schedule import Schedule, ScheduleState


def starting_net(
    config: RunConfig,
    dataset: Dataset,
    parts: Parts,
    saved: Checkpoint | None,
    dtype: torch.dtype,
) -> tuple[nn.Module, Statistics]:
    """Return the whole net, and the mean image and colour components that go with it."""
    statistics = saved.statistics if saved else dataset.statistics
    if saved:
        parts.load_states(saved.part_states)
    if (model := parts.model) is not None:
        model.to(dtype)
        if saved:
            model.load_state_dict(saved.model)
        return model, statistics
    weights = saved.model if saved else initial_weights(config.model, dataset.classes, config.seed)
    if config.train.init_from and not saved:
        source = Checkpoint.load(config.train.init_from)
        weights |= inherited_weights(source, config.model, dataset.classes)
        statistics = inherited_statistics(source, config, statistics)
    return net_from_weights(config.model, dataset.classes, weights), statistics


def schedule_of(config: RunConfig, images: int, saved: Checkpoint | None) -> Schedule:
    recipe, train = config.recipe, config.train
    if saved:
        state = {"epochs": saved.config["train"]["epochs"]} | saved.schedule
        return Schedule(recipe, ScheduleState(**state))
    return Schedule.stretched(recipe, train.epochs, train.steps_per_epoch(images), train.batch_size)


def images_trained_on(
    config: RunConfig, dataset: Dataset, model: nn.Module | None, saved: Checkpoint | None
) -> list[TrainingSet]:
    """The run's training images, and those of the net that it starts from."""
    source = saved
    if not source and config.train.init_from:
        source = Checkpoint.load(config.train.init_from)
    if not source and hasattr(model, ORIGIN):
        source = Checkpoint.of_weights(**getattr(model, ORIGIN), model={})
    earlier = training_sets(source, config.data.cache_folder) if source else []
    return with_pack(earlier, dataset.pack)


def inherited_weights(
    source: Checkpoint, config: ModelConfig, classes: Sequence[str]
) -> dict[str, Tensor]:
    """The source's layers, from the first up to one that has other inputs or outputs here."""
    has_batch_norm = str(source.model_config.batch_norm).lower()
    require(
        source.model_config.batch_norm == config.batch_norm,
        f"train.init_from does not fit: it has model.batch_norm={has_batch_norm}. "
        "Add that key to the command.",
    )
    theirs = weight_shapes(source.model_config, source.classes)
    last = list(theirs)[-1]
    weights: dict[str, Tensor] = {}
    for (layer, shape), their_layer in zip(
        weight_shapes(config, classes).items(), theirs, strict=False
    ):
        if layer != their_layer or (layer == last and list(classes) != source.classes):
            break
        require(
            shape == theirs[layer],
            f"train.init_from does not fit: its {layer} is {tuple(theirs[layer])}, and this "
            f"model's is {tuple(shape)}.\n"
            "Use the widths, columns and crossings of the checkpoint's model "
            f"({source.model_config.name}).",
        )
        weights |= {key: each for key, each in source.model.items() if key.startswith(f"{layer}.")}
    # These change what the same weights compute, so the net would start out damaged.
    keys = {**config.relative_keys, **source.model_config.relative_keys}
    needed = {key: getattr(source.model_config, key) for key in keys}
    differences = [f"model.{k}={v}" for k, v in needed.items() if v != getattr(config, k)]
    require(
        not differences,
        f"train.init_from does not fit: it is {source.model_config.title}, with "
        f"{', '.join(differences)}.\nLeave out model=..., and the run takes the file's.",
    )
    return weights


def inherited_statistics(source: Checkpoint, config: RunConfig, own: Statistics) -> Statistics:
    """A run that inherits the source's model also takes the mean that it was trained for."""
    if not (config.train.inherit_model or source.model_config.relative_keys):
        return own
    return replace(own, mean=F.interpolate(source.mean[None], own.mean.shape[1:], mode="area")[0])
