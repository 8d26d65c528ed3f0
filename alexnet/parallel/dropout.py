"""Section 4.2 on several ranks.

Every rank draws the same dropout mask for the whole layer, from the seed and the step, and uses its
own part of it. So nothing is sent, and all strategies drop the same units.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from alexnet.errors import require
from alexnet.model.layers import Dropout, drop
from alexnet.model.tracing import Kind
from alexnet.parallel.collectives import is_backward_pass
from alexnet.parallel.plan import Plan
from alexnet.seeds import generator


@dataclass(frozen=True)
class Mask:
    """A rank's part of the mask that one dropout layer applies to the whole batch."""

    layer: str
    purpose: str  # the name of its stream of random numbers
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


def plan_masks(plan: Plan, rank: int, batch_size: int) -> Iterator[Mask]:
    """The masks that this rank needs in each step, in the order in which they are used."""
    below, counts = "the input", Counter[str]()
    for each in plan.layers:
        layer = each.layer
        below = layer.name if layer.is_weighted else below
        if layer.kind is not Kind.DROPOUT:
            continue
        counts[below] += 1
        purpose = f"dropout in {below}"
        if counts[below] > 1:
            purpose += f", number {counts[below]}"
        channels, *map_shape = layer.input
        if layer.type == "Dropout2d":  # which drops whole maps
            map_shape = [1] * len(map_shape)
        width = channels * prod(map_shape)
        if each.stage == plan.stage(rank):
            rows = plan.rows(rank, each, batch_size)
            units = plan.mesh.share(rank, each.input_axes, range(width))
            yield Mask(layer.name, purpose, layer.p, width, rows, units, tuple(map_shape))


class SeededDropout:
    """Makes a net's dropout layers apply our masks, and not draw their own."""

    def __init__(self, net: nn.Module, masks: Sequence[Mask]) -> None:
        self.layers = [net.get_submodule(mask.layer) for mask in masks]
        self._given: list[tuple[nn.Module, Tensor]] = []
        self._calls: Counter[nn.Module] = Counter()

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Only the layers' `forward` changes, and only within the block. Their hooks stay."""
        for layer in set(self.layers):
            layer.forward = partial(self._drop, layer)
        try:
            yield
        finally:
            for layer in set(self.layers):
                del layer.forward

    def use(self, masks: Sequence[Tensor]) -> None:
        """Take the masks for the next forward pass."""
        self._given, self._calls = list(zip(self.layers, masks, strict=True)), Counter()

    def _drop(self, layer: Any, x: Tensor) -> Tensor:
        masks = [mask for owner, mask in self._given if owner is layer]
        is_backward = is_backward_pass()  # in which an activation checkpoint runs the layer again
        require(
            len(masks) == 1 if is_backward else self._calls[layer] < len(masks),
            "A dropout layer must run equally often in each forward pass, and only once if it is "
            "in an activation checkpoint. Give each place its own layer.",
        )
        keep = masks[0 if is_backward else self._calls[layer]]
        self._calls[layer] += 1
        inverted = not isinstance(layer, Dropout) or layer.inverted
        return drop(x, layer.p, layer.training, keep, inverted)
