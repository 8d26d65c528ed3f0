"""The `recipe` keys. Their values and meanings are in `conf/recipe/`."""

from dataclasses import dataclass

from alexnet.errors import require, require_at_least, require_choice


@dataclass
class PlateauConfig:
    drops: int
    patience: int
    min_gain: float


@dataclass
class RecipeConfig:
    name: str
    lr: float
    bias_lr: float | None
    momentum: float
    weight_decay: float
    decay_biases: bool
    scale_lr: bool
    warmup_epochs: float
    crops: bool
    mirrors: bool
    colour_noise: float
    colour_divisor: float
    epochs: int
    lr_drops: list[float]
    colour_noise_off: float | None
    conv1_slowed: float | None
    conv1_frozen: float | None
    plateau: PlateauConfig
    lower_layers_rate: float = 1.0
    rate_in_velocity: bool = True
    dropout_masks: bool = True
    optimizer: str = "sgd"
    schedule: str = "steps"
    warmup: bool = False
    label_smoothing: float = 0.0
    mixup: float = 0.0
    decay_multipliers: list[float] | None = None

    def __post_init__(self) -> None:
        require_choice("recipe.optimizer", self.optimizer, ("sgd", "adamw"))
        require_choice("recipe.schedule", self.schedule, ("steps", "cosine"))
        require_at_least(
            0,
            {
                "recipe.lr": self.lr,
                "recipe.bias_lr": self.bias_lr,
                "recipe.lower_layers_rate": self.lower_layers_rate,
                "recipe.weight_decay": self.weight_decay,
                "recipe.warmup_epochs": self.warmup_epochs,
                "recipe.decay_multipliers": min(self.decay_multipliers or [0]),
                "recipe.mixup": self.mixup,
                "recipe.colour_noise": self.colour_noise,
                "recipe.lr_drops": min(self.lr_drops, default=None),
                "recipe.colour_noise_off": self.colour_noise_off,
                "recipe.conv1_slowed": self.conv1_slowed,
                "recipe.conv1_frozen": self.conv1_frozen,
                "recipe.plateau.drops": self.plateau.drops,
                "recipe.plateau.min_gain": self.plateau.min_gain,
            },
        )
        require_at_least(
            1,
            {
                "recipe.colour_divisor": self.colour_divisor,
                "recipe.epochs": self.epochs,
                "recipe.plateau.patience": self.plateau.patience,
            },
        )
        for key in ("momentum", "label_smoothing"):
            share = getattr(self, key)
            require(0 <= share < 1, f"recipe.{key}={share} must be from 0 to below 1.")

    def check_against(self, layers: list[str]) -> None:
        """`layers` are the names of the net's convolutions and fully connected layers."""
        require(
            self.decay_multipliers is None or len(self.decay_multipliers) == len(layers),
            f"recipe.decay_multipliers={self.decay_multipliers} must be null, or have a number for "
            f"each of {', '.join(layers)}.",
        )
