"""A staging buffer: several tensors in one block of memory, which reach the device in one copy."""

from math import prod
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

ALIGNMENT = 16  # bytes; a GPU's widest load


class StagingLayout:
    def __init__(self, **parts: tuple[torch.dtype, tuple[int, ...]]) -> None:
        self._parts, self._size = {}, 0
        for name, (dtype, shape) in parts.items():
            length = prod(shape) * dtype.itemsize
            self._parts[name] = slice(self._size, self._size + length), dtype, shape
            self._size += length + -length % ALIGNMENT

    def on_host(self, pin: bool) -> tuple[Tensor, dict[str, NDArray[Any]]]:
        """A new buffer, and its parts as arrays to fill."""
        buffer = torch.empty(self._size, dtype=torch.uint8, device="cpu", pin_memory=pin)
        content = buffer.numpy()  # each call of torch's would hand the GIL over
        return buffer, {
            name: content[span].view(str(dtype).removeprefix("torch.")).reshape(shape)
            for name, (span, dtype, shape) in self._parts.items()
        }

    def on_device(self, buffer: Tensor) -> dict[str, Tensor]:
        return {
            name: buffer[span].view(dtype).view(shape)
            for name, (span, dtype, shape) in self._parts.items()
        }
