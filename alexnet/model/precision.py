"""The number format that a net computes in."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from alexnet.errors import require, require_choice

DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp64": torch.float64,
}


@dataclass(frozen=True)
class Precision:
    """bf16 and fp16 are mixed precision: the weights and the loss stay in fp32."""

    name: str
    device: torch.device

    @classmethod
    def choose(cls, name: str, device: torch.device) -> "Precision":
        require_choice("precision", name, ("auto", *DTYPES))
        capability = torch.cuda.get_device_capability(device) if device.type == "cuda" else (0, 0)
        has_bf16 = capability >= (8, 0)
        require(
            name != "bf16" or device.type != "cuda" or has_bf16,
            "This GPU has no bf16 arithmetic. Use precision=fp16 or precision=fp32.",
        )
        if name == "auto":  # the quickest; tensor cores begin with the V100
            name = "bf16" if has_bf16 else "fp16" if capability >= (7, 0) else "fp32"
        return cls(name, device)

    @property
    def dtype(self) -> torch.dtype:
        """Of weights and inputs."""
        return torch.promote_types(DTYPES[self.name], torch.float32)

    def autocast(self) -> AbstractContextManager[object]:
        if DTYPES[self.name] == self.dtype:
            return nullcontext()
        return torch.autocast(self.device.type, DTYPES[self.name])


def computing_dtype(weight: torch.Tensor) -> torch.dtype:
    """The type that a layer with this weight multiplies in. Autocast leaves fp64 alone."""
    kind = weight.device.type
    is_mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if is_mixed and weight.itemsize < 8 else weight.dtype
