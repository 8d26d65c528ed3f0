"""Faster ways to the same values on a CPU. Other devices and compilers get the standard ones."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from alexnet.machine import cpu_name
from alexnet.model.layers import Block

CACHE_BYTES_PER_THREAD = 18 * 2**20
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and "AVX" in (
    torch.backends.cpu.get_cpu_capability()
)
# PyTorch hands a 1×1 convolution to oneDNN, whatever the number of threads, from this batch on.
_ONEDNN_BATCH = 16


def in_cache_sized_pieces(
    layers: Callable[[Tensor], Tensor], images: Tensor, values_per_image: int
) -> Tensor:
    """Run `layers` on a few images at a time, so that their many passes find the maps in cache."""
    if not runs_eagerly_on_cpu(images):
        return layers(images)
    per_thread = max(1, CACHE_BYTES_PER_THREAD // (values_per_image * images.element_size()))
    pieces = images.split(per_thread * torch.get_num_threads())
    return torch.cat([layers(piece) for piece in pieces]) if len(pieces) > 1 else layers(images)


def linear(layer: nn.Linear, x: Tensor) -> Tensor:
    """`layer(x)`, as a 1×1 convolution where oneDNN can outrun the BLAS library.

    The weights play the image and the batch plays the kernels, because oneDNN copies kernels into a
    format of its own at each call.
    """
    units, inputs = layer.weight.shape
    suits = layer.training and x.dtype == torch.float32 and units % _ONEDNN_BATCH == 0
    if not (suits and x.dim() == 2 and _HAS_ONEDNN and runs_eagerly_on_cpu(x)):
        return F.linear(x, layer.weight, layer.bias)
    rows = layer.weight.view(_ONEDNN_BATCH, 1, -1, inputs).permute(0, 3, 1, 2)
    products = F.conv2d(rows, x[:, :, None, None]).permute(1, 0, 2, 3).reshape(len(x), units)
    return products.contiguous() + layer.bias


class OneDnnLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(self, input)


class BlockInPieces(Block):
    def forward(self, input: Tensor) -> Tensor:
        return in_cache_sized_pieces(super().forward, input, input.shape[1:].numel())


def bmm(left: Tensor, right: Tensor) -> Tensor:
    """`torch.bmm` without gradients, through oneDNN where the BLAS library is slow."""
    if not (has_slow_blas() and _HAS_ONEDNN and left.dtype == torch.float32):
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
