"""The authors' CIFAR-10 nets, which the paper's figure 1 and section 3.3 rest on."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn

from alexnet.model.config import LayerConfig, ModelConfig
from alexnet.model.layers import Block, Crossing, Dropout, LocallyConnected
from alexnet.model.normalisation import LocalResponseNorm

POOLS: dict[str, Callable[..., nn.Module]] = {"max": nn.MaxPool2d, "average": nn.AvgPool2d}


class CifarNet(nn.Module):
    """The layers of `model.layers`, in order. Each of them reads all the channels below it."""

    def __init__(self, config: ModelConfig, classes: Sequence[str]) -> None:
        super().__init__()
        config.check_layers()
        assert config.layers
        self.config, self.classes = config, list(classes)
        *hidden, last = config.layers
        inputs, side = 3, config.crop_size
        for name, layer in config.layers.items():
            outputs = len(classes) if name == last else layer.width
            if layer.kind == "conv":
                self.add_module(name, nn.Conv2d(inputs, outputs, 5, padding=2))
            elif layer.kind == "local":
                self.add_module(name, LocallyConnected(inputs, outputs, side))
            else:
                if not hasattr(self, "flatten"):
                    self.flatten, inputs = nn.Flatten(), inputs * side**2
                self.add_module(name, nn.Linear(inputs, outputs))
            if name in hidden:
                self.add_module(f"after_{name}", self._block(layer))
            inputs, side = outputs, side // 2 if layer.pool else side

    def _block(self, layer: LayerConfig) -> Block:
        config = self.config
        has_batch_norm = layer.kind == "conv" and config.batch_norm
        has_lrn = layer.kind == "conv" and config.has_lrn
        has_dropout = layer.kind == "fc" and config.dropout
        columns = 1 if config.lrn_across_columns else config.columns
        lrn = LocalResponseNorm(config.lrn_alpha, columns, config.lrn_k, config.lrn_size)
        layers = {
            "batch_norm": nn.BatchNorm2d(layer.width) if has_batch_norm else None,
            "activation": nn.ReLU() if config.activation == "relu" else nn.Tanh(),
            "crossing": Crossing() if has_lrn and config.lrn_across_columns else None,
            "lrn": lrn if has_lrn else None,
            # A pool's last windows hang over the edge, and take only what lies within it.
            "pool": POOLS[layer.pool](3, stride=2, ceil_mode=True) if layer.pool else None,
            "dropout": Dropout(config.dropout, config.inverted_dropout) if has_dropout else None,
        }
        if has_lrn and not layer.lrn_after_pool:
            order = "activation", "crossing", "lrn", "pool"
        elif layer.pool == "max":  # pooling before the activation gives the same, with less work
            order = "pool", "activation", "crossing", "lrn"
        else:
            order = "activation", "pool", "crossing", "lrn"
        return Block(**{name: layers[name] for name in ("batch_norm", *order, "dropout")})

    def forward(self, images: Tensor) -> Tensor:
        x = images
        for layer in self.children():
            x = layer(x)
        return x

    def embed(self, images: Tensor) -> Tensor:
        """The activations of the last hidden layer, flattened and before any dropout."""
        *lower, top, _ = self.children()
        units: Tensor = nn.Sequential(*lower, getattr(top, "activation", top))(images)
        return units
