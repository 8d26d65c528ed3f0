"""Ranks laid out along named axes, such as 2 replicas × 2 columns."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import prod

Axes = frozenset[str]
NO_AXES: Axes = frozenset()


@dataclass(frozen=True)
class Mesh:
    sizes: dict[str, int]  # neighbouring ranks differ in the last axis

    @property
    def size(self) -> int:
        return prod(self.sizes.values())

    def axes(self, names: Iterable[str]) -> Axes:
        """Those of the named axes that divide anything, by having more than one rank."""
        return frozenset(name for name in names if self.sizes[name] > 1)

    def count(self, axes: Iterable[str]) -> int:
        return prod(self.sizes[axis] for axis in axes)

    def index(self, rank: int, axes: Axes) -> int:
        """The position of `rank` among the ranks that differ from it only along these axes."""
        index, stride = 0, self.size
        for axis, size in self.sizes.items():
            stride //= size
            if axis in axes:
                index = index * size + rank // stride % size
        return index

    def share(self, rank: int, axes: Axes, whole: range) -> range:
        """The part of `whole` that falls to `rank` when these axes divide it."""
        index, count = self.index(rank, axes), self.count(axes)
        return whole[len(whole) * index // count : len(whole) * (index + 1) // count]

    def __str__(self) -> str:
        return " × ".join(counted(size, axis) for axis, size in self.sizes.items()) or "1 rank"


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number > 1)}"
