"""Faster ways to the same values on a CPU. Other devices and compilers get the standard ones."""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor, nn

from alexnet.model.layers import Block
from alexnet.system.machine import cpu_name

CACHE_BYTES_PER_THREAD = 2 * 2**20
LEAST_PRODUCTS_FOR_ONEDNN = 2**21  # it takes one call for each matrix of a batch


class BlockInPieces(Block):
    """Runs on a few images at a time, so that its many passes find the maps in cache."""

    def forward(self, input: Tensor) -> Tensor:
        per_thread = max(1, CACHE_BYTES_PER_THREAD // (input.shape[1:].numel() * input.itemsize))
        size = per_thread * torch.get_num_threads()
        layers: Callable[[Tensor], Tensor] = super().forward
        if not runs_eagerly_on_cpu(input) or len(input) <= size:
            return layers(input)
        return torch.cat([layers(piece) for piece in input.split(size)])


class FastLinear(nn.Linear):
    """Multiplies in oneDNN where that is the quicker library."""

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 2 and _suits_onednn(input, self.weight.T):
            return cast(Tensor, _OneDnnProduct.apply(input, self.weight.T)) + self.bias
        return super().forward(input)


def matmul(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """Multiply two matrices, or two batches of them, in the quicker library."""
    if not _suits_onednn(left, right):
        return torch.matmul(left, right, out=out)
    product: Tensor = _OneDnnProduct.apply(left, right)
    return product if out is None else out.copy_(product)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    if not (runs_eagerly_on_cpu(left) and has_slow_blas()) or torch.is_autocast_enabled("cpu"):
        return False
    is_large = left.shape[-2:].numel() * right.shape[-1] >= LEAST_PRODUCTS_FOR_ONEDNN
    return is_large and left.dtype == right.dtype == torch.float32


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor) -> Tensor:
        def multiply(a: Tensor, b: Tensor) -> Tensor:
            b = b if b.T.is_contiguous() else b.contiguous()  # oneDNN is very slow over gaps
            # Unlike the public operator, this one takes plain tensors.
            return cast(Tensor, torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], ""))

        ctx.save_for_backward(left, right if left.requires_grad else None)
        ctx.is_transposed = right.mT.is_contiguous()
        if right.dim() == 2:
            return multiply(left, right)
        return torch.stack(list(map(multiply, left, right)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = ctx.saved_tensors
        d_left = matmul(gradient, right.mT) if ctx.needs_input_grad[0] else None
        if not ctx.needs_input_grad[1]:
            return d_left, None
        # A weight's gradient is laid out as the weight is, or autograd would copy it.
        if ctx.is_transposed:
            return d_left, matmul(gradient.mT, left).mT
        return d_left, matmul(left.mT, gradient)


@cache
def has_slow_blas() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, and oneDNN does not."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    return has_avx512 and has_both and "AMD" in cpu_name()


def runs_eagerly_on_cpu(x: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.device.type == "cpu" and not is_traced
