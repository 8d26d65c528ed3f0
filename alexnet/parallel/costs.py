"""What each rank would hold, compute and send in a training step, without starting any."""

from dataclasses import dataclass
from statistics import fmean

import torch

from alexnet.model.config import ModelConfig
from alexnet.parallel._fitting import fit
from alexnet.parallel._grid import Grid
from alexnet.parallel._sizes import layer_sizes
from alexnet.parallel.strategy import Strategy

# Beside a layer's output lie those of its norms and its activation, and their gradients.
COPIES_OF_OUTPUTS = 6


@dataclass(frozen=True)
class RankCosts:
    rank: int
    parameters: dict[str, int]  # by layer, of the layers that it holds
    images: int  # that it loads
    flops: float
    memory_bytes: int  # a rough estimate
    activation_bytes_sent: int  # with their gradients
    gradient_bytes_sent: int  # of the weights; an all-reduce counts as a ring

    @property
    def bytes_sent(self) -> int:
        return self.activation_bytes_sent + self.gradient_bytes_sent


@dataclass(frozen=True)
class Costs:
    description: str
    ranks: list[RankCosts]
    idle_share: float  # of a pipeline's step, if time went by arithmetic alone
    reason: str = ""  # why `parallel=auto` chose it


def step_costs(
    strategy: Strategy,
    world_size: int,
    model: ModelConfig,
    batch_size: int = 128,
    classes: int = 1000,
    dtype: torch.dtype = torch.float32,
    *,
    cut: str | None = None,
    micro_batches: int | None = None,
) -> Costs:
    """`dtype` is the type computed in. What cannot run is refused, as `train` would refuse it."""
    grid = fit(strategy, world_size, model, batch_size, cut, micro_batches)
    return _costs(grid, model, batch_size, classes, dtype)


def _costs(
    grid: Grid, model: ModelConfig, batch_size: int, classes: int, dtype: torch.dtype
) -> Costs:
    layers, wide = layer_sizes(model, classes), max(dtype.itemsize, 4)
    following = dict(zip(layers, list(layers)[1:], strict=False))

    def ring(ranks: int) -> float:
        return 2 * (ranks - 1) / ranks

    def of_rank(rank: int) -> RankCosts:
        parameters, flops, outputs, sent, summed = {}, 0.0, 0.0, 0.0, 0.0
        arriving = 0.0  # the values that come from the layer below, on this rank or its counterpart
        for name, layer in layers.items():
            division = grid.division(name)
            rows, parts = len(grid.rows(rank, name, batch_size)), grid.count(division.weights)
            leaving = rows * layers[following[name]].inputs / parts if name in following else 0
            if grid.holds(rank, name):
                biases = layer.biases // grid.count(grid.shard(f"{name}.bias")[0])
                parameters[name] = layer.weights // parts + biases
                flops += rows * layer.flops / parts
                outputs += rows * layer.outputs / parts
                summed += ring(grid.count(division.batch)) * parameters[name]
                if name in grid.cuts:
                    sent += leaving
                if len(parameters) == 1:  # a later stage returns its input's gradient
                    sent += arriving
                for axes, _ in grid.gathers(name):  # an all-gather, and a reduce-scatter back
                    sent += 2 * (grid.count(axes) - 1) * arriving
                    arriving *= grid.count(axes)
                if name == "fc8":
                    sent += ring(parts) * rows * classes * wide / dtype.itemsize
            arriving = leaving
        in_flight = min(1, (len(grid.cuts) + 1 - grid.stage(rank)) / grid.micro_batches)
        # The weights, their gradients and their momentum, and autocast's copy.
        per_parameter = 3 * wide + dtype.itemsize * (dtype.itemsize < wide)
        maps = COPIES_OF_OUTPUTS * in_flight * outputs * dtype.itemsize
        return RankCosts(
            rank,
            parameters,
            images=len(grid.rows(rank, "conv1", batch_size)) if "conv1" in parameters else 0,
            flops=flops,
            memory_bytes=round(per_parameter * sum(parameters.values()) + maps),
            activation_bytes_sent=round(sent * dtype.itemsize),
            gradient_bytes_sent=round(summed * wide),
        )

    ranks = [of_rank(rank) for rank in range(grid.size)]
    # The first micro-batch passes through every stage, and the others follow at the slowest's pace.
    stages = list({grid.stage(each.rank): each.flops for each in ranks}.values())
    step = (sum(stages) + (grid.micro_batches - 1) * max(stages)) / grid.micro_batches
    idle_share = 1 - fmean(stages) / step if grid.cuts else 0.0
    return Costs(str(grid), ranks, idle_share, grid.reason)
