"""Section 4.1, first form: which images a step sees, and where they are cropped and mirrored."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from alexnet.seeds import generator


@dataclass(frozen=True)
class Crops:
    """A batch to load: which images, and which square of each."""

    indices: NDArray[np.int64]
    top: NDArray[np.int64]
    left: NDArray[np.int64]
    mirror: NDArray[np.bool_]
    size: int


@dataclass(frozen=True)
class Sampler:
    """Every rank draws for the whole batch, from the seed and the step, and takes its own rows."""

    seed: int
    images: int
    batch_size: int
    image_size: int
    crop_size: int
    crops: bool
    mirrors: bool

    @property
    def steps_per_epoch(self) -> int:
        return self.images // self.batch_size  # the last partial batch is dropped

    def indices(self, step: int) -> NDArray[np.int64]:
        epoch, batch = divmod(step, self.steps_per_epoch)
        start = batch * self.batch_size
        return _shuffled(self.seed, epoch, self.images)[start : start + self.batch_size]

    def request(self, step: int, rows: slice) -> Crops:
        draws = generator(self.seed, "crops", step)
        margin = self.image_size - self.crop_size
        corners = draws.integers(0, margin, (2, self.batch_size), endpoint=True)
        mirror = draws.random(self.batch_size) < (0.5 if self.mirrors else 0)
        top, left = corners if self.crops else np.full_like(corners, margin // 2)
        return Crops(self.indices(step)[rows], top[rows], left[rows], mirror[rows], self.crop_size)


@lru_cache(maxsize=2)  # the loader runs ahead, so two epochs can be in use
def _shuffled(seed: int, epoch: int, images: int) -> NDArray[np.int64]:
    return generator(seed, "order", epoch).permutation(images)


def uncropped(indices: NDArray[np.int64], image_size: int) -> Crops:
    zeros = np.zeros_like(indices)
    return Crops(indices, zeros, zeros, zeros.astype(bool), image_size)
