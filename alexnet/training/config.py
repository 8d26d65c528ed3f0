"""All the keys of a training run. Their values and meanings are in `conf/`."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from alexnet.data.config import DataConfig
from alexnet.errors import require
from alexnet.launch.choice import ParallelConfig
from alexnet.model.config import ModelConfig
from alexnet.settings.fields import (
    NonNegativeFloat,
    NonNegativeInt,
    PathText,
    PositiveInt,
    Seed,
    Share,
    settings,
)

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


@settings
class TrainConfig:
    epochs: Epochs
    batch_size: PositiveInt
    max_steps: NonNegativeInt | None
    checkpoint_minutes: NonNegativeFloat
    init_from: PathText | None
    compile: bool | None
    profile: bool
    kernels: Literal["auto", "plain", "triton"] = "auto"
    cuda_graph: bool = True
    unshuffle_conv1: bool | None = None
    dense_columns: bool = False
    inherit_model: bool = False
    keep_epochs: list[NonNegativeInt] = field(default_factory=list)
    save: bool = True

    def __post_init__(self) -> None:
        require(
            all(epoch <= self.epochs for epoch in self.keep_epochs),
            f"train.keep_epochs={self.keep_epochs} must lie from 0 to train.epochs={self.epochs}.",
        )
        require(
            self.save or not self.keep_epochs,
            "train.keep_epochs asks for checkpoints, and train.save=false for none. Leave one out.",
        )

    def last_step(self, steps_per_epoch: int) -> int:
        steps = self.epochs * steps_per_epoch
        return steps if self.max_steps is None else min(steps, self.max_steps)


@settings
class EvalConfig:
    views: Literal[1, 10]
    batch_size: PositiveInt


@settings
class RunConfig:
    model: ModelConfig
    recipe: RecipeConfig
    data: DataConfig
    parallel: ParallelConfig
    train: TrainConfig
    eval: EvalConfig
    seed: Seed
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"]
    deterministic: bool
    run_dir: PathText | None
