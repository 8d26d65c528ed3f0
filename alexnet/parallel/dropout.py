"""Section 4.2 on many ranks: each takes its rows and units of one seeded draw."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.errors import require
from alexnet.model.layers import Dropout
from alexnet.model.tracing import Kind
from alexnet.parallel.plan import Plan
from alexnet.seeds import generator


@dataclass(frozen=True)
class Mask:
    """A rank's part of the mask that one dropout layer applies to the whole batch."""

    layer: str
    purpose: str  # which tells its random numbers from all others
    p: float
    width: int  # the values per image, over all ranks
    rows: range
    units: range
    map_shape: tuple[int, ...] = ()  # of each channel, if the layer follows a convolution

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), len(self.units) // prod(self.map_shape), *self.map_shape

    def draw(self, seed: int, step: int) -> NDArray[np.bool_]:
        """True where a value is kept."""
        draws = generator(seed, self.purpose, step).bit_generator
        # Each raw word gives four 16-bit draws. Floats would take longer than a GPU's whole step.
        words = draws.random_raw((self.rows.stop, ceil(self.width / 4)))
        own = words.view(np.uint16)[self.rows.start :, self.units.start : self.units.stop]
        return (own >= round(self.p * 2**16)).reshape(self.shape)


class SeededDropout(Dropout):
    """Takes the place of each dropout layer, and applies the masks that it has been given."""

    def __init__(self, layer: Dropout | nn.Dropout | nn.Dropout2d) -> None:
        super().__init__(layer.p, inverted=not isinstance(layer, Dropout) or layer.inverted)
        self.masks: deque[Tensor] = deque()  # one for each time that it runs in a forward pass
        self.used: list[Tensor] = []

    def forward(self, x: Tensor, keep: Tensor | None = None) -> Tensor:
        if keep is None and self.masks:
            keep = self.masks.popleft()
            self.used.append(keep)
        elif self.used and torch._C._current_graph_task_id() >= 0:
            # This is the backward pass, in which an activation checkpoint runs the layer again.
            require(
                len(self.used) == 1,
                "A dropout layer in an activation checkpoint may run only once in a forward pass. "
                "Give each place its own layer.",
            )
            keep = self.used[0]
        return super().forward(x, keep)


def plan_masks(plan: Plan, rank: int, batch_size: int) -> Iterator[Mask]:
    """The masks that this rank needs in each step, in the order in which they are used."""
    below, counts = "the input", Counter[str]()
    for each in plan.layers:
        layer = each.layer
        below = layer.name if layer.is_weighted else below
        if layer.kind is not Kind.DROPOUT:
            continue
        counts[below] += 1
        purpose = f"dropout in {below}" + f", number {counts[below]}" * (counts[below] > 1)
        channels, *map_shape = layer.input
        if layer.type == "Dropout2d":  # which drops whole maps
            map_shape = [1] * len(map_shape)
        width = channels * prod(map_shape)
        if each.stage == plan.stage(rank):
            rows = plan.rows(rank, each, batch_size)
            units = plan.mesh.share(rank, each.input_axes, range(width))
            yield Mask(layer.name, purpose, layer.p, width, rows, units, tuple(map_shape))


def give_masks(net: nn.Module, masks: Sequence[Mask], keep: Sequence[Tensor]) -> None:
    """Hand the drawn masks to their layers, for the next forward pass."""
    drawn = list(zip(masks, keep, strict=True))
    for name in {mask.layer for mask in masks}:
        layer = net.get_submodule(name)
        assert isinstance(layer, SeededDropout)
        layer.masks = deque(values for mask, values in drawn if mask.layer == name)
        layer.used = []
