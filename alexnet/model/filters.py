"""Figure 3: conv1's kernels by column."""

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

KERNELS_PER_ROW = 16


def filter_sheets(conv1: Tensor, columns: int) -> list[NDArray[np.uint8]]:
    """An H×W×3 picture per column. Zero is mid-grey, and each kernel has its own contrast."""
    return [_sheet(kernels) for kernels in conv1.detach().float().chunk(columns)]


def colourfulness(conv1: Tensor, columns: int) -> list[float]:
    """Per column, the share of the weights' energy that is not grey.

    Kernels with equal R, G and B give 0, random ones 2/3, and purely colour-opponent ones 1.
    """
    return [
        ((kernels - kernels.mean(1, keepdim=True)).square().sum() / kernels.square().sum()).item()
        for kernels in conv1.detach().double().chunk(columns)
    ]


def _sheet(kernels: Tensor) -> NDArray[np.uint8]:
    peaks = kernels.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-12)
    per_row = min(KERNELS_PER_ROW, len(kernels))
    # A white line around each tile, and white tiles to fill the last row.
    padding = (1, 0, 1, 0, 0, 0, 0, -len(kernels) % per_row)
    tiles = F.pad(127.5 * (kernels / peaks + 1), padding, value=255)
    rows = tiles.unflatten(0, (-1, per_row)).permute(0, 3, 1, 4, 2)
    return np.asarray(rows.flatten(2, 3).flatten(0, 1), dtype=np.uint8)
