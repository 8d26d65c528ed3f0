"""What follows from a strategy on some number of ranks: rows, shards, exchanges, gradient sums.

This is arithmetic alone. `_placement.py` carries it out, and `costs.py` counts it.
"""

from bisect import bisect_left
from collections.abc import Collection
from dataclasses import dataclass
from math import prod

from alexnet.parallel.strategy import Division, Strategy

Axes = Collection[str]

BATCH, CHANNELS = 0, 1  # the dimensions of a layer's input


@dataclass(frozen=True)
class Grid:
    strategy: Strategy
    mesh: dict[str, int]
    cuts: tuple[str, ...] = ()  # the last layer of each stage but the last
    micro_batches: int = 1
    reason: str = ""  # why `auto` chose it

    @property
    def size(self) -> int:
        return self.count(self.mesh)

    def count(self, axes: Axes) -> int:
        return prod(self.mesh[axis] for axis in axes)

    def index(self, rank: int, axes: Axes) -> int:
        """Of `rank`, among the ranks that differ from it along these axes alone."""
        index, stride = 0, self.size
        for axis, size in self.mesh.items():
            stride //= size
            if axis in axes:
                index = index * size + rank // stride % size
        return index

    def share(self, rank: int, axes: Axes, whole: range) -> range:
        index, count = self.index(rank, axes), self.count(axes)
        return whole[len(whole) * index // count : len(whole) * (index + 1) // count]

    def division(self, layer: str) -> Division:
        return self.strategy.conv if layer.startswith("conv") else self.strategy.fc

    def stage(self, rank: int) -> int:
        return self.index(rank, self.strategy.depth)

    def holds(self, rank: int, layer: str) -> bool:
        # From conv1 to fc8, the layers' names are in alphabetical order.
        return bisect_left(self.cuts, layer) == self.stage(rank)

    def rows(self, rank: int, layer: str, batch_size: int) -> range:
        """The rows of the global batch that pass through this rank's part of a layer."""
        # The axes that divide the batch throughout come first, so that fc6 finds its rows nearby.
        throughout = set(self.strategy.conv.batch) & set(self.strategy.fc.batch)
        rows = self.share(rank, throughout, range(batch_size))
        return self.share(rank, set(self.division(layer).batch) - throughout, rows)

    def rows_at_once(self, rank: int, batch_size: int) -> int:
        """The number of rows in one pass through this rank's convolutions."""
        return len(self.rows(rank, "conv1", batch_size)) // self.micro_batches

    def shard(self, parameter: str) -> tuple[Axes, int]:
        """The axes that divide a parameter, and along which dimension.

        Layers are cut by their outputs, but fc8 by its inputs: any number of classes will do.
        """
        axes = () if parameter == "fc8.bias" else self.division(parameter).weights
        return axes, 1 if parameter == "fc8.weight" else 0

    def gathers(self, layer: str) -> list[tuple[Axes, int]]:
        """What a crossing layer reads from other ranks: over which axes, along which dimension."""
        conv, fc = self.strategy.conv, self.strategy.fc
        crossings: dict[str, list[tuple[Axes, int]]] = {
            "conv3": [(conv.weights, CHANNELS)],
            "conv6": [(conv.weights, CHANNELS)],
            "fc6": [(conv.weights, CHANNELS), (set(conv.batch) - set(fc.batch), BATCH)],
            "fc7": [(fc.weights, CHANNELS)],
        }
        return [(axes, dim) for axes, dim in crossings.get(layer, []) if self.count(axes) > 1]

    def __str__(self) -> str:
        axes = " × ".join(counted(size, axis) for axis, size in self.mesh.items())
        text = f"{self.strategy.name} on {axes or '1 rank'}"
        if self.cuts:
            text += f", cut after {' and '.join(self.cuts)}"
        return text + f", in {self.micro_batches} micro-batches" * (self.micro_batches > 1)


def counted(number: int, thing: str) -> str:
    return f"{number} {thing}{'s' * (number > 1)}"
