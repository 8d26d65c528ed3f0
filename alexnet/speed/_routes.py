"""Other routes to the same values, each of which the benchmark can time beside the default."""

from dataclasses import dataclass, field, replace
from typing import Any

from alexnet.training.config import RunConfig


@dataclass(frozen=True)
class Route:
    title: str
    train: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)

    def apply(self, config: RunConfig) -> RunConfig:
        train, data = replace(config.train, **self.train), replace(config.data, **self.data)
        return replace(config, train=train, data=data)


ROUTES = {
    "jpeg": Route("fed from a JPEG pack", data={"storage": "jpeg"}),
    "plain": Route("plain layers", {"kernels": "plain"}),
    "compiled": Route("compiled norms", {"kernels": "plain", "compile": True}),
    "no_graph": Route("no CUDA graph", {"cuda_graph": False}),
    "strided_conv1": Route("strided conv1", {"unshuffle_conv1": False}),
    "unshuffled_conv1": Route("unshuffled conv1", {"unshuffle_conv1": True}),
    "dense_columns": Route("a dense convolution per column", {"dense_columns": True}),
}
