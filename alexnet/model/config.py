"""The `model` keys. Their values and meanings are in `conf/model/`."""

from collections.abc import Mapping
from dataclasses import asdict, astuple, field, fields
from itertools import accumulate
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field

from alexnet.errors import require
from alexnet.settings.fields import Integer, NonNegativeFloat, Number, Share, parse, settings

CONV1_KERNEL, CONV1_STRIDE = 11, 4
RELATIVES = {"caffe": "Caffe's bvlc_alexnet", "torchvision": "torchvision's alexnet"}
RELATIVE_KEYS = (
    *("input_std", "conv1_padding", "inverted_dropout"),
    *("lrn_k", "lrn_size", "lrn_across_columns"),
)
ALEXNET_KEYS = (  # which the CIFAR-10 nets do not read
    "crossings conv1_activation_last conv1_padding spatial_alpha overlapping_pooling input_std "
    "init.std init.upper_conv_std init.bias init.scale_by_fan_in"
)

Size = Annotated[Integer, Field(ge=1, le=4096)]
Width = Annotated[Integer, Field(ge=0, le=2**17)]
PositiveFloat = Annotated[NonNegativeFloat, Field(gt=0)]
# They are kept in order, so that one net has one config.
Crossings = Annotated[
    list[Literal["conv2", "conv3", "conv4", "conv5"]],
    AfterValidator(lambda names: sorted(set(names))),
]


@settings
class Widths:
    conv1: Width
    conv2: Width
    conv3: Width
    conv4: Width
    conv5: Width
    conv6: Width
    fc6: Width
    fc7: Width


@settings
class InitConfig:
    std: NonNegativeFloat
    upper_conv_std: NonNegativeFloat
    bias: Annotated[Number, Field(ge=-(10**9), le=10**9)]
    scale_by_fan_in: bool


@settings
class LayerConfig:
    """A row of a CIFAR-10 net's table."""

    kind: Literal["conv", "local", "fc"]
    std: NonNegativeFloat  # of the initial weights
    width: Width = 0  # the last layer has one output for each class
    pool: Literal["max", "average"] | None = None
    lrn_after_pool: bool = False


@settings
class ModelConfig:
    name: str
    image_size: Size
    crop_size: Size
    columns: Size
    widths: Widths
    activation: Literal["relu", "tanh"]
    conv1_activation_last: bool
    normalisation: bool
    lrn_alpha: NonNegativeFloat
    spatial_alpha: NonNegativeFloat
    overlapping_pooling: bool
    dropout: Share
    init: InitConfig
    # A stored net may lack any of these keys. Their defaults give the 2012 net.
    crossings: Crossings = field(default_factory=lambda: ["conv3"])
    input_std: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)] | None = None
    conv1_padding: Annotated[Integer, Field(ge=0, le=4096)] = 0
    lrn_k: PositiveFloat = 2.0
    lrn_size: Size = 5
    lrn_across_columns: bool = False
    inverted_dropout: bool = False
    batch_norm: bool = False
    layers: dict[str, LayerConfig] | None = None  # a CIFAR-10 net, in place of AlexNet

    def __post_init__(self) -> None:
        require(self.lrn_size % 2, f"model.lrn_size={self.lrn_size} must be an odd number.")
        require(
            self.crop_size <= self.image_size,
            f"model.crop_size={self.crop_size} exceeds model.image_size={self.image_size}.",
        )

    def check_layers(self) -> None:
        """Refuse keys that give no built-in net. A net that is passed to `fit` skips this check."""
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
        require(
            self.crossings == ["conv3"],
            "Every layer of a CIFAR-10 net reads all columns, so leave model.crossings out.",
        )
        for name, layer in layers.items():
            key = f"model.layers.{name}"
            require(layer.width or name == last, f"{key}.width must be at least 1.")
            require(
                layer.kind != "fc" or not layer.pool, f"{key}.pool must be null in an fc layer."
            )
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
    def from_dict(cls, values: Mapping[str, Any]) -> Self:
        return parse(cls, values, "model.")

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def groups(self, convolution: str) -> int:
        """Section 3.2: a convolution reads only its own column, unless it is a crossing."""
        return 1 if convolution in self.crossings else self.columns

    def unused_keys(self) -> dict[str, str]:
        """The keys that would change nothing in this net, each with the reason."""
        rows = self.layers or {}
        has_hidden_fc = not rows or [each.kind for each in rows.values()].count("fc") > 1
        lrn_keys = "lrn_alpha lrn_k lrn_size lrn_across_columns spatial_alpha conv1_activation_last"
        rules: list[tuple[object, str, str]] = [  # when, which keys, and why
            (not self.dropout, "inverted_dropout", "model.dropout is 0"),
            (not has_hidden_fc, "dropout inverted_dropout", "this net has no hidden fc layer"),
            (self.batch_norm, "normalisation", "model.batch_norm takes the LRN's place"),
            (not self.has_lrn, lrn_keys, "this net has no LRN"),
            (self.columns == 1, "crossings lrn_across_columns", "this net has one column"),
            (self.activation == "tanh", "init.bias", "under tanh, the biases start at 0"),
            (rows, ALEXNET_KEYS, "a CIFAR-10 net follows its table, model.layers"),
        ]
        for name, row in rows.items():
            has_both = self.has_lrn and row.kind == "conv" and row.pool
            why = f"{name} lacks an LRN or a pool"
            rules.append((not has_both, f"layers.{name}.lrn_after_pool", why))
        return {f"model.{key}": why for when, keys, why in rules if when for key in keys.split()}

    @property
    def has_lrn(self) -> bool:
        return self.normalisation and not self.batch_norm

    @property
    def title(self) -> str:
        return RELATIVES.get(self.name, f"model={self.name}")

    @property
    def relative_keys(self) -> dict[str, Any]:
        """The keys that make this a relative of the 2012 net, such as Caffe's or torchvision's."""
        defaults = {each.name: each.default for each in fields(self)}
        values = {} if self.layers else {key: getattr(self, key) for key in RELATIVE_KEYS}
        return {key: value for key, value in values.items() if value != defaults[key]}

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
