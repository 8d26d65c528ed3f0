"""Section 3.3, local response normalisation, and the spatial norm of the 2012 code.

Both compute `x / (k + α·Σx²)^0.75`, and differ in the window that the sum runs over.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

BETA = 0.75
SPATIAL_WINDOW = 5


class LocalResponseNorm(nn.Module):
    """The paper's formula, whose n is `size`. For the authors' code, `alpha` is their α over n."""

    def __init__(self, alpha: float, columns: int, k: float = 2.0, size: int = 5) -> None:
        super().__init__()
        self.alpha, self.columns, self.k, self.size = alpha, columns, k, size

    def forward(self, x: Tensor) -> Tensor:
        return local_response_norm(x, self.alpha, self.columns, self.k, self.size)

    def extra_repr(self) -> str:
        return f"size={self.size}, k={self.k}, alpha={self.alpha}, columns={self.columns}"


class SpatialNorm(nn.Module):
    """The authors' code has this after conv2. The paper does not mention it."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        self.alpha = alpha

    def forward(self, x: Tensor) -> Tensor:
        return spatial_norm(x, self.alpha)

    def extra_repr(self) -> str:
        return f"alpha={self.alpha}"


def local_response_norm(
    x: Tensor, alpha: float, columns: int, k: float = 2.0, size: int = 5
) -> Tensor:
    """Sum over `size` neighbouring channels. The window ends at its column's edge."""
    by_column = x.permute(0, 2, 3, 1).unflatten(3, (columns, -1))
    return _normalise(by_column, k, alpha, size, dims=(4,)).flatten(3).permute(0, 3, 1, 2)


def spatial_norm(x: Tensor, alpha: float) -> Tensor:
    """Sum over 5×5 neighbouring positions in the same channel."""
    return _normalise(x, 1.0, alpha, SPATIAL_WINDOW, dims=(2, 3))


def _normalise(x: Tensor, k: float, alpha: float, size: int, dims: tuple[int, ...]) -> Tensor:
    # In fp16 the square of 256 overflows, and the output would silently be zero.
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = wide * wide
    for dim in dims:
        squares = window_sum(squares, dim, size)
    return (wide * (k + alpha * squares) ** -BETA).to(x.dtype)


def window_sum(x: Tensor, dim: int, size: int) -> Tensor:
    """Sum the `size` values around each position. `size` is odd."""
    length = x.shape[dim]
    x = F.pad(x, (0, 0) * (x.dim() - 1 - dim) + (size // 2, size // 2))
    total = x.narrow(dim, 0, length).clone()
    for start in range(1, size):
        total += x.narrow(dim, start, length)
    return total


# A feature extractor then shows each norm as one step.
fx.wrap("local_response_norm")
fx.wrap("spatial_norm")
