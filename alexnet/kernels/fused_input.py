"""From a batch's pixels to the net's input, in one Triton kernel."""

from math import ceil

import numpy as np
import torch
from torch import Tensor

from alexnet.data.augment import crop, net_input
from alexnet.errors import fall_back
from alexnet.seeds import generator


def cropped_net_input(
    pixels: Tensor,
    corners: Tensor,
    mean: Tensor,
    offsets: Tensor,
    divisor: Tensor,
    dtype: torch.dtype,
) -> Tensor:
    """`augment.crop` and `augment.net_input` in one pass. It writes conv1's number format."""
    from alexnet.kernels import input_kernel  # Triton is installed only with CUDA

    size, block = mean.shape[-1], 2**15 if pixels.is_cpu else 2**10
    out = pixels.new_empty((len(pixels), size, size, 3), dtype=dtype)
    input_kernel.cropped_net_input[len(pixels), ceil(3 * size * size / block)](
        pixels, corners, mean, offsets, divisor, out, SIDE=pixels.shape[1], CROP=size, BLOCK=block
    )
    return out.permute(0, 3, 1, 2)


def input_kernel_works(mean: Tensor, side: int, dtype: torch.dtype) -> bool:
    """Whether it agrees with the plain operations, on images of `side` pixels."""
    size, draws = mean.shape[-1], generator(0, "input check")
    pixels = torch.from_numpy(draws.integers(0, 256, (2, side, side, 3), np.uint8))
    corners = torch.tensor([[side - size, 0, 0], [0, side - size, 1]], dtype=torch.int32)
    pixels, corners = pixels.to(mean.device), corners.to(mean.device)
    offsets, divisor = mean.new_tensor(draws.normal(0, 20, (2, 3))), mean.new_tensor(1.1)
    with fall_back("the Triton kernel for the input"):
        found = cropped_net_input(pixels, corners, mean, offsets, divisor, dtype)
        expected = net_input(crop(pixels, corners, size), mean, offsets, divisor)
        if not torch.allclose(found.float(), expected, rtol=0.01, atol=0.01):
            raise ArithmeticError("the output differs from the plain operations'")
        return True
    return False
