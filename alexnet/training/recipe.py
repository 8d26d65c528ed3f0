"""The `recipe` keys: the numbers of section 5. Their values and meanings are in `conf/recipe/`."""

from typing import Annotated, Literal

from pydantic import Field

from alexnet.errors import require
from alexnet.settings.fields import NonNegativeFloat, NonNegativeInt, PositiveInt, Share, settings

Epochs = Annotated[PositiveInt, Field(le=10**7)]


@settings
class PlateauConfig:
    drops: NonNegativeInt
    patience: PositiveInt
    min_gain: NonNegativeFloat


@settings
class RecipeConfig:
    name: str
    lr: NonNegativeFloat
    bias_lr: NonNegativeFloat | None
    momentum: Share
    weight_decay: NonNegativeFloat
    decay_biases: bool
    scale_lr: bool
    warmup_epochs: NonNegativeFloat
    crops: bool
    mirrors: bool
    colour_noise: NonNegativeFloat
    colour_divisor: Annotated[NonNegativeFloat, Field(ge=1)]
    epochs: Epochs
    lr_drops: list[NonNegativeFloat]
    colour_noise_off: NonNegativeFloat | None
    conv1_slowed: NonNegativeFloat | None
    conv1_frozen: NonNegativeFloat | None
    plateau: PlateauConfig
    # A stored run that lacks one of these keys ran at its default.
    lower_layers_rate: NonNegativeFloat = 1.0
    rate_in_velocity: bool = True
    dropout_masks: bool = True
    optimizer: Literal["sgd", "adamw"] = "sgd"
    schedule: Literal["steps", "cosine"] = "steps"
    warmup: bool = False
    label_smoothing: Share = 0.0
    mixup: NonNegativeFloat = 0.0
    decay_multipliers: list[NonNegativeFloat] | None = None

    def check_against(self, layers: list[str]) -> None:
        """`layers` are the names of the net's convolutions and fully connected layers."""
        require(
            self.decay_multipliers is None or len(self.decay_multipliers) == len(layers),
            f"recipe.decay_multipliers={self.decay_multipliers} must be null, or have a number for "
            f"each of {', '.join(layers)}.",
        )
