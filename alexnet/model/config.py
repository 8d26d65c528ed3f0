"""The `model` keys. Their values and meanings are in `conf/model/`."""

from dataclasses import asdict, dataclass
from typing import Any, Self

from alexnet.errors import require, require_at_least, require_choice

CONV1_KERNEL, CONV1_STRIDE = 11, 4


@dataclass
class Widths:
    conv1: int
    conv2: int
    conv3: int
    conv4: int
    conv5: int
    conv6: int
    fc6: int
    fc7: int


@dataclass
class InitConfig:
    std: float
    upper_conv_std: float
    bias: float
    scale_by_fan_in: bool


@dataclass
class ModelConfig:
    name: str
    image_size: int
    crop_size: int
    columns: int
    widths: Widths
    activation: str
    conv1_activation_last: bool
    normalisation: bool
    lrn_alpha: float
    spatial_alpha: float
    overlapping_pooling: bool
    dropout: float
    init: InitConfig

    def __post_init__(self) -> None:
        require_choice("model.activation", self.activation, ("relu", "tanh"))
        require_at_least(1, {"model.columns": self.columns})
        require_at_least(
            0,
            {
                "model.lrn_alpha": self.lrn_alpha,
                "model.spatial_alpha": self.spatial_alpha,
                "model.init.std": self.init.std,
                "model.init.upper_conv_std": self.init.upper_conv_std,
            },
        )
        require(0 <= self.dropout < 1, f"model.dropout={self.dropout} must be from 0 to below 1.")
        for layer, width in asdict(self.widths).items():
            require(
                width % self.columns == 0 and (width > 0 or (layer, width) == ("conv6", 0)),
                f"model.widths.{layer}={width} must be a positive multiple of "
                f"model.columns={self.columns}.",
            )
        require(
            self.crop_size <= self.image_size,
            f"model.crop_size={self.crop_size} exceeds model.image_size={self.image_size}.",
        )
        require(
            self.final_side >= 1,
            f"model.crop_size={self.crop_size} leaves nothing after the third pool. "
            "Use 67 or more.",
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        widths, init = Widths(**values["widths"]), InitConfig(**values["init"])
        return cls(**{**values, "widths": widths, "init": init})

    @property
    def overhang(self) -> int:
        """The 2012 code rounds conv1's output size up, so its last windows hang over the edge."""
        return -(self.crop_size - CONV1_KERNEL) % CONV1_STRIDE

    @property
    def pool_size(self) -> int:
        return 3 if self.overlapping_pooling else 2

    @property
    def conv1_side(self) -> int:
        return (self.crop_size + self.overhang - CONV1_KERNEL) // CONV1_STRIDE + 1

    @property
    def sides(self) -> dict[str, int]:
        """Of each convolution's output."""
        second = self._pooled(self.conv1_side)
        upper = dict.fromkeys(("conv3", "conv4", "conv5"), self._pooled(second))
        last = {"conv6": self.final_side} if self.widths.conv6 else {}
        return {"conv1": self.conv1_side, "conv2": second, **upper, **last}

    @property
    def final_side(self) -> int:
        return self._pooled(self._pooled(self._pooled(self.conv1_side)))

    def _pooled(self, side: int) -> int:
        return (side - self.pool_size) // 2 + 1
