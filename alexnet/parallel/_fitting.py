"""Fitting a strategy to a number of ranks, a net and a batch, or saying why it cannot be."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from math import prod

from alexnet.errors import UserError, require, require_choice
from alexnet.model.config import ModelConfig
from alexnet.parallel._grid import Grid, counted
from alexnet.parallel._sizes import layer_sizes, stage_flops
from alexnet.parallel.strategy import BUILT_IN, Strategy

# More would shrink the bubble, but each one reads and adds to all the fully connected weights.
MICRO_BATCHES = 4
SUGGESTED_RANKS = 8


def fit(
    strategy: Strategy,
    size: int,
    model: ModelConfig,
    batch_size: int | None,
    cut: str | None = None,
    micro_batches: int | None = None,
) -> Grid:
    """Evaluation has no `batch_size` to suit, since it pads its batches."""
    try:
        return _fit(strategy, size, model, batch_size, cut, micro_batches)
    except UserError as error:
        sizes = range(1, max(SUGGESTED_RANKS, 2 * size) + 1)
        same = fitting([strategy], sizes, model, batch_size, cut, micro_batches)
        others = fitting(BUILT_IN.values(), [size], model, batch_size, cut, micro_batches)
        remedies: dict[str, list[object]] = {
            f"parallel={strategy.name} can run with parallel.world_size=": [g.size for g in same],
            f"{counted(size, 'rank')} can run parallel=": [each.strategy.name for each in others],
        }
        lines = [f"{text}{_one_of(found)}." for text, found in remedies.items() if found]
        raise UserError("\n".join([str(error), *lines])) from None


def fitting(
    strategies: Iterable[Strategy],
    sizes: Iterable[int],
    model: ModelConfig,
    batch_size: int | None,
    cut: str | None = None,
    micro_batches: int | None = None,
) -> list[Grid]:
    """All that can run."""
    grids, strategies = [], list(strategies)
    for size in sizes:
        for strategy in strategies:
            with suppress(UserError):
                grids.append(_fit(strategy, size, model, batch_size, cut, micro_batches))
    return grids


def fixed_axes(strategy: Strategy, model: ModelConfig) -> dict[str, int]:
    sizes = strategy.mesh.items()
    return {axis: model.columns if n == "columns" else n for axis, n in sizes if n != "rest"}


def _fit(
    strategy: Strategy,
    size: int,
    model: ModelConfig,
    batch_size: int | None,
    cut: str | None,
    micro_batches: int | None,
) -> Grid:
    name, fixed = f"parallel={strategy.name}", fixed_axes(strategy, model)
    require(
        model.columns > 1 or "columns" not in strategy.mesh.values(),
        f"model={model.name} has one column, so {name} has nothing to split.",
    )
    least, can_grow = prod(fixed.values()), len(fixed) < len(strategy.mesh)
    require(
        size % least == 0 if can_grow else size == least,
        f"{name} runs on {'a multiple of ' * can_grow}{counted(least, 'rank')}, not {size}.",
    )
    grid = Grid(strategy, {axis: fixed.get(axis, size // least) for axis in strategy.mesh})
    _check_weights(grid, model)
    if batch_size:
        _check_batch(grid, batch_size)
    if grid.count(strategy.depth) == 1:
        return grid
    return replace(
        grid,
        cuts=_cuts(grid.count(strategy.depth), model, cut),
        micro_batches=_micro_batches(grid, batch_size, micro_batches) if batch_size else 1,
    )


def _check_weights(grid: Grid, model: ModelConfig) -> None:
    conv_parts = grid.count(grid.strategy.conv.weights)
    require(
        conv_parts == 1 or not (model.normalisation and model.lrn_across_columns),
        f"model={model.name} normalises across its columns, so parallel={grid.strategy.name} "
        "cannot part them.",
    )
    _check_equal_parts(grid, "model.columns", model.columns, conv_parts)
    for layer in ("fc6", "fc7"):
        width, parts = getattr(model.widths, layer), grid.count(grid.strategy.fc.weights)
        _check_equal_parts(grid, f"model.widths.{layer}", width, parts)


def _check_batch(grid: Grid, batch_size: int) -> None:
    conv, fc = set(grid.strategy.conv.batch), set(grid.strategy.fc.batch)
    # Rows that are gathered or sent need equal parts. Replicas alone may differ by a row.
    if conv != fc or grid.strategy.depth:
        _check_equal_parts(grid, "train.batch_size", batch_size, grid.count(conv | fc))
    require(
        batch_size >= grid.count(conv),
        f"train.batch_size={batch_size} is the global batch, and leaves some of {grid.size} ranks "
        "without an image.",
    )


def _check_equal_parts(grid: Grid, key: str, count: int, parts: int) -> None:
    require(
        count % parts == 0,
        f"parallel={grid.strategy.name} cannot divide {key}={count} into {parts} equal parts.",
    )


def _cuts(stages: int, model: ModelConfig, cut: str | None) -> tuple[str, ...]:
    """Those that leave the busiest stage the least arithmetic, among those that include `cut`."""
    layers = layer_sizes(model, classes=1)  # the data is not open yet, and fc8 is a small part
    places = list(layers)[:-1]
    require(stages <= len(layers), f"{len(layers)} layers cannot fill {stages} stages.")
    if cut:
        require_choice("parallel.cut", cut, places)
    options = (each for each in combinations(places, stages - 1) if not cut or cut in each)
    return min(options, key=lambda cuts: max(stage_flops(layers, cuts)))


def _micro_batches(grid: Grid, batch_size: int, wanted: int | None) -> int:
    rows = batch_size // grid.count(grid.strategy.conv.batch)
    possible = [count for count in range(1, rows + 1) if rows % count == 0]
    require(
        wanted is None or wanted in possible,
        f"parallel.micro_batches={wanted} does not divide the {rows} images of a replica. "
        f"Use {_one_of(possible)}.",
    )
    return wanted or min(possible, key=lambda count: abs(count - MICRO_BATCHES))


def _one_of(choices: Iterable[object]) -> str:
    *others, last = map(str, choices)
    return f"{', '.join(others)} or {last}" if others else last
