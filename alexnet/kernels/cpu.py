"""Faster ways to the same values on a CPU. Other devices and compilers get the standard ones."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.machine import cpu_name
from alexnet.model.layers import Block

CACHE_BYTES_PER_THREAD = 18 * 2**20
LEAST_PRODUCTS_FOR_ONEDNN = 2**21  # it takes one call for each matrix of a batch
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in (
    torch.backends.cpu.get_cpu_capability()
)
# PyTorch hands a 1×1 convolution to oneDNN, whatever the number of threads, from this batch on.
_ONEDNN_BATCH = 16


class BlockInPieces(Block):
    """Runs on a few images at a time, so that its many passes find the maps in cache."""

    def forward(self, input: Tensor) -> Tensor:
        per_thread = max(1, CACHE_BYTES_PER_THREAD // (input.shape[1:].numel() * input.itemsize))
        size = per_thread * torch.get_num_threads()
        layers: Callable[[Tensor], Tensor] = super().forward
        if not runs_eagerly_on_cpu(input) or len(input) <= size:
            return layers(input)
        return torch.cat([layers(piece) for piece in input.split(size)])


class OneDnnLinear(nn.Linear):
    """Trains as a 1×1 convolution, in which oneDNN can outrun the BLAS library.

    The weights play the image and the batch plays the kernels, because oneDNN copies kernels into a
    format of its own at each call.
    """

    def forward(self, input: Tensor) -> Tensor:
        units, inputs = self.weight.shape
        suits = self.training and input.dtype == torch.float32 and units % _ONEDNN_BATCH == 0
        if not (suits and input.dim() == 2 and _HAS_ONEDNN and runs_eagerly_on_cpu(input)):
            return super().forward(input)
        rows = self.weight.view(_ONEDNN_BATCH, 1, -1, inputs).permute(0, 3, 1, 2)
        products = F.conv2d(rows, input[:, :, None, None]).permute(1, 0, 2, 3)
        return products.reshape(len(input), units).contiguous() + self.bias


def bmm(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm` without gradients, through oneDNN where the BLAS library is slow."""
    is_large = left[0].numel() * right.shape[2] >= LEAST_PRODUCTS_FOR_ONEDNN
    if not (is_large and has_slow_blas() and _HAS_ONEDNN and left.dtype == torch.float32):
        return left.bmm(right)
    product = torch.ops.mkldnn._linear_pointwise  # it takes plain tensors, unlike the public one
    return torch.stack(
        [product(a, b.T, None, "none", [], "") for a, b in zip(left, right, strict=True)]
    )


@cache
def has_slow_blas() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, and oneDNN does not."""
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and torch.backends.mkl.is_available() and "AMD" in cpu_name()


def runs_eagerly_on_cpu(x: Tensor) -> bool:
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return x.device.type == "cpu" and not is_traced
