"""Other backends for the same step, which the benchmark's `routes` key times beside the default."""

from dataclasses import dataclass, field, replace
from typing import Any

from alexnet.training.config import RunConfig


@dataclass(frozen=True)
class Backend:
    title: str
    train: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)

    def apply(self, config: RunConfig) -> RunConfig:
        train, data = replace(config.train, **self.train), replace(config.data, **self.data)
        return replace(config, train=train, data=data)


BACKENDS = {
    "jpeg": Backend("fed from a JPEG pack", data={"storage": "jpeg"}),
    "plain": Backend("plain layers", {"kernels": "plain"}),
    "compiled": Backend("compiled norms", {"kernels": "plain", "compile": True}),
    "no_graph": Backend("no CUDA graph", {"cuda_graph": False}),
    "strided_conv1": Backend("strided conv1", {"unshuffle_conv1": False}),
    "unshuffled_conv1": Backend("unshuffled conv1", {"unshuffle_conv1": True}),
    "dense_columns": Backend("a dense convolution per column", {"dense_columns": True}),
}
