"""From the `parallel` keys and the devices at hand to a grid of ranks."""

from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING

import torch

from alexnet.devices import DTYPES, Precision
from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.parallel._auto import Devices, quickest
from alexnet.parallel._fitting import fit, fitting, fixed_axes
from alexnet.parallel._grid import Grid
from alexnet.parallel._placement import Placement
from alexnet.parallel._released.strategies import added_class, added_grid
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.strategy import BUILT_IN, DATA, SINGLE, Strategy
from alexnet.signals import IS_POSIX, require_posix

if TYPE_CHECKING:
    from alexnet.parallel.config import ParallelConfig


def choose_grid(
    config: "ParallelConfig",
    model: ModelConfig,
    batch_size: int | None,
    device_type: str,
    info: RankInfo | None = None,
    *,
    strategy: Strategy | None = None,
    classes: int = 1000,
    precision: str = "auto",
) -> Grid:
    """The ranks to run on, once they are known to suit the net, the batch and the GPUs.

    `info` is this process's, if torchrun or srun started it. Evaluation has no `batch_size`.
    `strategy` takes the place of the named one. Only `auto` minds `classes` and `precision`.
    """
    gpus = torch.cuda.device_count() if device_type == "cuda" else 0
    size = info.size if info else config.world_size
    require(
        config.world_size in (None, size),
        f"parallel.world_size={config.world_size}, but the launcher started {size} ranks. "
        "Leave the key out.",
    )
    options = config.cut, config.micro_batches
    sizes = [size] if size else list(range(1, 1 + max(gpus * IS_POSIX, 1)))
    if not strategy and added_class(config.name):
        usual = _usual_size(BUILT_IN.get(config.name, DATA), model, gpus)
        grid = added_grid(config.name, size or usual, model, batch_size)
    elif strategy := strategy or BUILT_IN.get(config.name):
        size = size or _usual_size(strategy, model, gpus)
        grid = fit(strategy, size, model, batch_size, *options)
    elif batch_size is None:
        grid = fit(DATA if sizes[-1] > 1 else SINGLE, sizes[-1], model, None)
        grid = replace(grid, reason="whole nets have nothing to send in evaluation.")
    else:
        grids = fitting(BUILT_IN.values(), sizes, model, batch_size, *options)
        require(
            grids,
            f"No strategy can divide train.batch_size={batch_size} among {size} ranks. "
            "Raise it, or use fewer ranks.",
        )
        dtype = DTYPES[Precision.choose(precision, torch.device(device_type)).name]
        devices = Devices.at_hand(device_type, dtype, info.gpus_needed if info else size or 1)
        grid = quickest(grids, devices, model, batch_size, classes, dtype)
    if grid.size > 1:
        require_posix()
    needed = info.gpus_needed if info else grid.size
    require(
        not gpus or needed <= gpus or config.backend == "gloo",
        f"parallel={grid.strategy.name} needs {needed} GPUs here, but PyTorch sees {gpus}.\n"
        "Use parallel=auto, device=cpu, or parallel.backend=gloo to let ranks share a GPU.",
    )
    return grid


def place(grid: Grid, ranks: Ranks) -> Placement:
    """All ranks must call this together."""
    added = added_class(grid.strategy.name)
    return added(ranks) if added else Placement(grid, ranks)


def _usual_size(strategy: Strategy, model: ModelConfig, gpus: int) -> int:
    """No replicas where the strategy has axes of a fixed size; else every GPU, or 2 on a CPU."""
    fixed = fixed_axes(strategy, model)
    return prod(fixed.values()) if fixed or not strategy.mesh else max(gpus, 2)
