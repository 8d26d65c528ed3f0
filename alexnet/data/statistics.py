"""The mean image (section 2) and the principal components of colour (section 4.1)."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray


@dataclass
class Statistics:
    mean: torch.Tensor  # 3 × size × size, on the 0–255 scale
    components: torch.Tensor  # 3 × 3; row i is principal component i
    scales: torch.Tensor  # the square roots of the eigenvalues, descending


@dataclass
class Sums:
    """Sums over the training images. They are integers, so the order of adding does not matter."""

    count: int
    pixels: NDArray[np.int64]  # size × size × 3
    products: NDArray[np.int64]  # 3 × 3: of each channel with each, over all pixels

    @classmethod
    def zero(cls, size: int) -> "Sums":
        return cls(0, np.zeros((size, size, 3), np.int64), np.zeros((3, 3), np.int64))

    def add_image(self, image: NDArray[np.uint8]) -> None:
        # One image's sums are exact in float64, where NumPy multiplies much faster.
        channels = image.reshape(-1, 3).T.astype(np.float64, order="C")
        self.add(Sums(1, image.astype(np.int64), (channels @ channels.T).astype(np.int64)))

    def add(self, other: "Sums") -> None:
        self.count += other.count
        self.pixels += other.pixels
        self.products += other.products

    def statistics(self) -> Statistics:
        count = max(self.count, 1)  # a pack of validation images alone has zeros
        pixel_count = count * len(self.pixels) ** 2
        colour = self.pixels.sum(axis=(0, 1)) / pixel_count
        values, vectors = np.linalg.eigh(self.products / pixel_count - np.outer(colour, colour))
        components = vectors.T[::-1]
        # An eigenvector's sign is arbitrary. Make its largest entry positive.
        signs = np.sign(components[range(3), np.abs(components).argmax(axis=1)])
        arrays = (
            self.pixels.transpose(2, 0, 1) / count,
            components * signs[:, None],
            np.sqrt(values[::-1].clip(min=0)),
        )
        return Statistics(*(torch.from_numpy(each.astype(np.float32, "C")) for each in arrays))
