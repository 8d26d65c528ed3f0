"""Faster ways to the same values on a CPU. Other devices and compilers get the standard ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import RLock
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.model.precision import computing_dtype
from alexnet.system.machine import cpu_name

CACHE_BYTES_PER_THREAD = 5 * 2**18
_SETTING_LOCK = RLock()  # all threads share the setting that `quick_products` changes


def pieces_of(maps: Tensor) -> list[slice]:
    """Runs of so few images that their maps stay in the processor's cache."""
    per_thread = max(1, CACHE_BYTES_PER_THREAD // (maps.shape[1:].numel() * maps.itemsize))
    size = per_thread * torch.get_num_threads()
    return [slice(start, start + size) for start in range(0, max(len(maps), 1), size)]


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in the quicker library, in the backward pass too."""
    is_fp32 = computing_dtype(weight) == torch.float32
    if not (runs_eagerly_on_cpu(x) and is_amd_with_avx512() and is_fp32):
        return F.linear(x, weight, bias)
    product: Tensor = _Product.apply(x, weight)
    return product if bias is None else product + bias


class FastLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return fast_linear(input, self.weight, self.bias)


@cache
def is_amd_with_avx512() -> bool:
    """There MKL, PyTorch's usual library for products, is half as fast as oneDNN."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_avx512 and has_both and "AMD" in cpu_name()


@contextmanager
def quick_products() -> Iterator[None]:
    """Within this, fp32 matrix products go to oneDNN where that is the quicker library.

    PyTorch sends them there only if they are allowed to round to bf16. oneDNN does that only on a
    processor with AMX, so on any other they stay in fp32.
    """
    setting = cast(Any, torch.backends.mkldnn).matmul
    with _SETTING_LOCK:
        before = setting.fp32_precision
        if is_amd_with_avx512() and not torch.cpu._is_amx_tile_supported():
            setting.fp32_precision = "bf16"
        try:
            yield
        finally:
            setting.fp32_precision = before


class _Product(torch.autograd.Function):
    @staticmethod
    @quick_products()
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    @quick_products()
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        d_x = gradient @ weight if needs[0] else None
        rows = gradient.reshape(-1, len(weight))
        return d_x, rows.T @ x.reshape(len(rows), -1) if needs[1] else None


def runs_eagerly_on_cpu(x: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.device.type == "cpu" and not is_traced
