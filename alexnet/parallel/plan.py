"""What a strategy means for each layer of a net: its rows, its shard and its exchanges.

This is arithmetic alone and needs no processes. `context.py` carries a plan out, and `costs.py`
counts what it would cost.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from math import prod

from alexnet.model.tracing import Kind, Layer, Trace
from alexnet.parallel.strategy import SINGLE, Strategy

Axes = frozenset[str]
NO_AXES: Axes = frozenset()


@dataclass(frozen=True)
class Mesh:
    sizes: dict[str, int]  # the ranks are numbered along the last axis first

    @property
    def size(self) -> int:
        return prod(self.sizes.values())

    def axes(self, names: Iterable[str]) -> Axes:
        """The named axes, without those of size 1, which divide nothing."""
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
    return f"{number} {thing}s" if number > 1 else f"{number} {thing}"


BATCH, CHANNELS = 0, 1  # the dimensions of a layer's input


@dataclass(frozen=True)
class LayerPlan:
    """One layer's share of the work.

    Take a convolution that reads both columns, under `split`. A rank needs all of its input, so it
    has no `input_axes`, and its `gathers` are [({"column"}, CHANNELS)]. A rank computes only half
    of its output, so its `output_axes` are {"column"}.
    """

    layer: Layer
    stage: int  # of the pipeline
    batch_axes: Axes  # the mesh's axes that divide its batch
    input_axes: Axes  # those that divide its input's channels
    output_axes: Axes  # and those that divide its output's
    # Its input is the output below, all-gathered and then sliced. Each entry is (axes, dimension).
    gathers: list[tuple[Axes, int]]
    slices: list[tuple[Axes, int]]
    sum_axes: Axes = NO_AXES  # in the last layer, the ranks along these add up their outputs


@dataclass(frozen=True)
class TensorPlan:
    """Where a parameter or a buffer lies."""

    stage: int
    shards: Axes  # the ranks along these axes hold different parts of it
    dim: int  # the dimension along which those parts are cut
    replicas: Axes  # the ranks along these axes hold the same values
    reduces: Axes  # the gradient is all-reduced along these axes


@dataclass(frozen=True)
class Plan:
    strategy: Strategy
    mesh: Mesh
    trace: Trace
    cuts: tuple[str, ...] = ()  # the last weighted layer of each pipeline stage but the last
    micro_batches: int = 1
    reason: str = ""  # why `parallel=auto` chose this plan

    @classmethod
    def alone(cls, trace: Trace) -> "Plan":
        return cls(SINGLE, Mesh({}), trace)

    @cached_property
    def layers(self) -> list[LayerPlan]:
        return list(self._lay_out())

    def _lay_out(self) -> Iterator[LayerPlan]:
        """Follow the batch through the net, and note how it is divided at each layer.

        `rows` has the mesh's axes that divide the images of the layer below, and `channels` those
        that divide its channels. A layer gathers along the axes that no longer divide its input.
        """
        mesh, strategy, weighted = self.mesh, self.strategy, self.trace.weighted
        division = strategy.fc if weighted and weighted[0].kind is Kind.LINEAR else strategy.conv
        rows, channels = mesh.axes(division.batch), NO_AXES
        stage, below = 0, None
        for layer in self.trace.layers:
            if layer.kind is Kind.CROSSING and channels:
                yield LayerPlan(layer, stage, rows, NO_AXES, NO_AXES, [(channels, CHANNELS)], [])
                channels = NO_AXES
                continue
            if not layer.is_weighted:  # it goes along with the layer before it
                yield LayerPlan(layer, stage, rows, channels, channels, [], [])
                continue
            if below in self.cuts:
                stage += 1
            if layer.kind is Kind.LINEAR:
                division = strategy.fc
            batch, weights = mesh.axes(division.batch), mesh.axes(division.weights)
            sums = NO_AXES
            if layer is weighted[-1]:  # cut by its inputs, since the classes need not divide evenly
                reads, writes, sums = weights, NO_AXES, weights
            elif layer.groups % mesh.count(weights) == 0:  # each rank's groups need no others
                reads, writes = weights, weights
            elif layer.groups == 1:  # it reads all columns, and computes its own column's outputs
                reads, writes = NO_AXES, weights
            else:  # its groups straddle the columns, so every rank computes all of it
                reads, writes = NO_AXES, NO_AXES

            gathers, slices = [(rows - batch, BATCH)], [(batch - rows, BATCH)]
            if reads != channels:
                gathers.insert(0, (channels, CHANNELS))
                slices.append((reads, CHANNELS))
            gathers, slices = ([each for each in steps if each[0]] for steps in (gathers, slices))
            yield LayerPlan(layer, stage, batch, reads, writes, gathers, slices, sums)
            rows, channels, below = batch, writes, layer.name

    @cached_property
    def tensors(self) -> dict[str, TensorPlan]:
        plans, summed = {}, NO_AXES
        for each in self.layers:
            summed |= each.sum_axes  # so the last bias gets the same gradient on these ranks
            for name, shape in (each.layer.parameters | each.layer.buffers).items():
                if each.sum_axes and len(shape) > 1:
                    shards, dim = each.sum_axes, 1
                else:  # a scalar, such as BatchNorm's count of batches, has no shards
                    shards, dim = (
                        each.output_axes if shape[:1] == each.layer.output[:1] else NO_AXES,
                        0,
                    )
                replicas = self.within_stage - shards
                plans[name] = TensorPlan(each.stage, shards, dim, replicas, replicas - summed)
        return plans

    def tensor(self, name: str) -> TensorPlan:
        """A tensor of no traced layer lies whole on every rank."""
        whole = TensorPlan(0, NO_AXES, 0, self.within_stage, self.within_stage)
        return self.tensors.get(name, whole)

    @property
    def size(self) -> int:
        return self.mesh.size

    @property
    def stage_axes(self) -> Axes:
        return self.mesh.axes(self.strategy.depth)

    @property
    def within_stage(self) -> Axes:
        return self.mesh.axes(self.mesh.sizes) - self.stage_axes

    @property
    def same_image_axes(self) -> Axes:
        return self.within_stage - self.layers[0].batch_axes

    def stage(self, rank: int) -> int:
        return self.mesh.index(rank, self.stage_axes)

    def rows(self, rank: int, layer: LayerPlan, batch_size: int) -> range:
        """The rows of the global batch that pass through this rank's part of a layer."""
        # Divide first along the axes that divide the batch in every layer. Then the ranks that pool
        # their images for the fully connected layers hold adjacent rows.
        throughout = self.mesh.axes(set(self.strategy.conv.batch) & set(self.strategy.fc.batch))
        rows = self.mesh.share(rank, throughout, range(batch_size))
        return self.mesh.share(rank, layer.batch_axes - throughout, rows)

    def rows_at_once(self, rank: int, batch_size: int) -> int:
        """The number of rows in one pass through the first layers."""
        return len(self.rows(rank, self.layers[0], batch_size)) // self.micro_batches

    def __str__(self) -> str:
        text = f"{self.strategy.name} on {self.mesh}"
        if self.cuts:
            text += f", cut after {' and '.join(self.cuts)}"
        if self.micro_batches > 1:
            text += f", in {self.micro_batches} micro-batches"
        return text
