"""Starting from another checkpoint's weights, as the paper's pre-trained nets did."""

from collections.abc import Sequence

from torch import Tensor

from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.initialisation import weight_shapes
from alexnet.training.checkpoint import Checkpoint


def inherited_weights(
    source: Checkpoint, config: ModelConfig, classes: Sequence[str]
) -> dict[str, Tensor]:
    """The source's layers, from conv1 up to the first that has other inputs or outputs here."""
    theirs = weight_shapes(source.model_config, source.classes)
    weights: dict[str, Tensor] = {}
    for (layer, shape), their_layer in zip(
        weight_shapes(config, classes).items(), theirs, strict=False
    ):
        if layer != their_layer or (layer == "fc8" and list(classes) != source.classes):
            break
        require(
            shape == theirs[layer],
            f"train.init_from does not fit: its {layer} is {tuple(theirs[layer])}, and this "
            f"model's is {tuple(shape)}.\n"
            f"Use the widths of the checkpoint's model ({source.model_config.name}).",
        )
        weights |= {name: source.model[name] for name in (f"{layer}.weight", f"{layer}.bias")}
    return weights
