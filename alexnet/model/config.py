"""The `model` keys. Their values and meanings are in `conf/model/`."""

from dataclasses import MISSING, asdict, astuple, dataclass, fields
from itertools import accumulate
from typing import Any, Self

from alexnet.errors import require, require_at_least, require_choice

CONV1_KERNEL, CONV1_STRIDE = 11, 4
RELATIVES = {"caffe": "Caffe's bvlc_alexnet", "torchvision": "torchvision's alexnet"}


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
class LayerConfig:
    """A row of a CIFAR-10 net's table."""

    kind: str
    std: float  # of the initial weights
    width: int = 0  # the last layer has one output for each class
    pool: str | None = None
    lrn_after_pool: bool = False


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
    # These keys make Caffe's and torchvision's variants. Their defaults give the 2012 net.
    input_std: list[float] | None = None
    conv1_padding: int = 0
    lrn_k: float = 2.0
    lrn_size: int = 5
    lrn_across_columns: bool = False
    inverted_dropout: bool = False
    # These belong to none of those variants.
    batch_norm: bool = False
    layers: dict[str, LayerConfig] | None = None  # a CIFAR-10 net, in place of AlexNet

    def __post_init__(self) -> None:
        require_choice("model.activation", self.activation, ("relu", "tanh"))
        require_at_least(1, {"model.columns": self.columns, "model.crop_size": self.crop_size})
        require_at_least(
            0,
            {
                "model.lrn_alpha": self.lrn_alpha,
                "model.spatial_alpha": self.spatial_alpha,
                "model.conv1_padding": self.conv1_padding,
                "model.init.std": self.init.std,
                "model.init.upper_conv_std": self.init.upper_conv_std,
            },
        )
        require(0 <= self.dropout < 1, f"model.dropout={self.dropout} must be from 0 to below 1.")
        require(self.lrn_k > 0, f"model.lrn_k={self.lrn_k} must be above 0.")
        require(
            self.input_std is None or (len(self.input_std) == 3 and min(self.input_std) > 0),
            f"model.input_std={self.input_std} must be three positive numbers, for R, G and B.",
        )
        require(
            self.crop_size <= self.image_size,
            f"model.crop_size={self.crop_size} exceeds model.image_size={self.image_size}.",
        )

    def check_layers(self) -> None:
        """Refuse what AlexNet cannot be built from, though another net may take it."""
        if self.layers:
            self._check_table(self.layers)
            return
        for layer, width in asdict(self.widths).items():
            require(
                width % self.columns == 0 and (width > 0 or (layer, width) == ("conv6", 0)),
                f"model.widths.{layer}={width} must be a positive multiple of "
                f"model.columns={self.columns}.",
            )
        require(
            self.final_side >= 1,
            f"model.crop_size={self.crop_size} leaves nothing after the third pool. "
            "Use 67 or more.",
        )

    def _check_table(self, layers: dict[str, LayerConfig]) -> None:
        *hidden, last = layers
        require(
            not any(astuple(self.widths)),
            "model.layers has this net's widths, so leave model.widths out.",
        )
        for name, layer in layers.items():
            key = f"model.layers.{name}"
            require_choice(f"{key}.kind", layer.kind, ("conv", "local", "fc"))
            require_choice(
                f"{key}.pool", layer.pool, (None, *("max", "average") * (layer.kind != "fc"))
            )
            require_at_least(0, {f"{key}.std": layer.std})
            require_at_least(1, {f"{key}.width": layer.width if name in hidden else None})
        is_fc = [layer.kind == "fc" for layer in layers.values()]
        require(
            hidden and hidden[0] == "conv1" and layers["conv1"].kind == "conv",
            "model.layers must start with a conv named conv1.",
        )
        require(
            is_fc == sorted(is_fc) and is_fc[-1] and not layers[last].width,
            "In model.layers, the fc layers must come last. The very last takes no width.",
        )
        require(
            self.crop_size >= 3 * 2 ** sum(bool(each.pool) for each in layers.values()) // 2,
            f"model.crop_size={self.crop_size} leaves nothing after the last pool.",
        )

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        widths, init = Widths(**values["widths"]), InitConfig(**values["init"])
        layers = {name: LayerConfig(**each) for name, each in (values.get("layers") or {}).items()}
        return cls(**{**values, "widths": widths, "init": init, "layers": layers or None})

    def to_dict(self) -> dict[str, Any]:
        """Without the optional keys that are not in use, so that the first release can read it."""
        defaults = {each.name: each.default for each in fields(self)}
        return {key: value for key, value in asdict(self).items() if value != defaults[key]}

    @property
    def title(self) -> str:
        return RELATIVES.get(self.name, f"model={self.name}")

    @property
    def relative_keys(self) -> dict[str, Any]:
        """The keys that make this a relative of the 2012 net, such as Caffe's or torchvision's."""
        optional = {each.name for each in fields(self) if each.default is not MISSING}
        optional -= optional if self.layers else {"batch_norm"}
        return {key: value for key, value in self.to_dict().items() if key in optional}

    @property
    def overhang(self) -> int:
        """The 2012 code rounds conv1's output size up, so its last windows hang over the edge."""
        return -(self.conv1_padding + self.crop_size - CONV1_KERNEL) % CONV1_STRIDE

    @property
    def pool_size(self) -> int:
        return 3 if self.overlapping_pooling else 2

    @property
    def conv1_side(self) -> int:
        padded = self.conv1_padding + self.crop_size + self.overhang
        return (padded - CONV1_KERNEL) // CONV1_STRIDE + 1

    @property
    def sides(self) -> dict[str, int]:
        """The side length of each convolution's output."""
        if self.layers:
            pools = accumulate((bool(each.pool) for each in self.layers.values()), initial=0)
            rows = zip(self.layers.items(), pools, strict=False)
            return {name: self.crop_size >> n for (name, each), n in rows if each.kind != "fc"}
        second = self._pooled(self.conv1_side)
        upper = dict.fromkeys(("conv3", "conv4", "conv5"), self._pooled(second))
        last = {"conv6": self.final_side} if self.widths.conv6 else {}
        return {"conv1": self.conv1_side, "conv2": second, **upper, **last}

    @property
    def final_side(self) -> int:
        return self._pooled(self._pooled(self._pooled(self.conv1_side)))

    def _pooled(self, side: int) -> int:
        return (side - self.pool_size) // 2 + 1
