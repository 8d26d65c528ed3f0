"""Starting from another checkpoint's weights, as the paper's pre-trained nets did."""

from collections.abc import Sequence
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor

from alexnet.checkpoint import Checkpoint
from alexnet.data.statistics import Statistics
from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import weight_shapes
from alexnet.training.config import RunConfig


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
            f"Use the widths of the checkpoint's model ({source.model_config.name}).",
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
