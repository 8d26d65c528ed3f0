"""The same run under several strategies."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from alexnet.data.dataset import open_dataset
from alexnet.devices import DTYPES
from alexnet.errors import UserError, require, require_at_least
from alexnet.machine import count_devices, usable_cores
from alexnet.parallel.costs import project_step
from alexnet.parallel.environment import rank_from_environment
from alexnet.records import Results
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder
from alexnet.training.run import own_cores, plan_run, train

logger = logging.getLogger(__name__)

# Nominal bytes per second, in one direction.
LINKS = {"NVLink 3": 300e9, "PCIe 4.0 ×16": 32e9, "10 Gb Ethernet": 1.25e9, "1 Gb Ethernet": 1.25e8}
COMPARED_STEPS = 20  # later, rounding differences grow into the spread between seeds


class Compared(Results, total=False):
    """A run beside `single`'s, if that is among them."""

    seed: int
    loss_difference: float  # the largest in the first steps
    scaling_efficiency: float
    projected_step_ms: dict[str, float]  # by link


def run_strategies(
    config: RunConfig, strategies: list[str], folder: Path, ranks: Sequence[int] | None = None
) -> list[Compared]:
    """Each strategy's metrics, with its losses and their largest difference from `single`'s.

    With `ranks`, each strategy runs on each of these numbers of ranks that suits it.
    """
    require(
        rank_from_environment() is None, "compare starts its own ranks. Run it without a launcher."
    )
    require(strategies, "strategies is empty. Try strategies=[single,split,data].")
    require(config.train.max_steps != 0, "train.max_steps=0 leaves nothing to compare.")
    require(ranks is None or ranks, "ranks is empty. Try ranks=[1,2,4,8].")
    if ranks:
        configs = _over_ranks(config, strategies, ranks)
    else:
        configs = {name: _under(config, name) for name in strategies}
    # What cannot run is refused before the others have trained. `auto` may repeat one of them.
    folders: dict[str, str] = {}
    for name, each in configs.items():
        folders.setdefault(str(plan_run(each)), name)
    cores = _cores_for_all(config, max(plan_run(each).size for each in configs.values()))
    runs: list[Compared] = []
    for name in folders.values():
        logger.info(f"\n=== parallel={name}, seed={config.seed} ===")
        parallel = replace(configs[name].parallel, cores_per_rank=cores)
        train(replace(configs[name], parallel=parallel, run_dir=str(folder / name)), isolated=True)
        run = cast(Compared, RunFolder(folder / name).results())
        run["seed"] = config.seed
        run["projected_step_ms"] = _project(configs[name], run)
        runs.append(run)
    single = next((run for run in runs if run["parallel"] == "single"), None)
    return [_beside(single, run) for run in runs]


def run_seeds(
    config: RunConfig,
    strategies: list[str],
    folder: Path,
    ranks: Sequence[int] | None,
    seeds: Sequence[int],
) -> list[Compared]:
    """`run_strategies` for each seed, in a folder of its own."""
    require(seeds, "seeds is empty. Try seeds=[0,1,2].")
    configs = {seed: replace(config, seed=seed) for seed in seeds}  # which checks them all first
    return [
        run
        for seed, each in configs.items()
        for run in run_strategies(each, strategies, folder / f"seed-{seed}", ranks)
    ]


def _cores_for_all(config: RunConfig, most_ranks: int) -> int | None:
    """Either every strategy's ranks have cores of their own, or none's have."""
    cores = own_cores(config)
    if cores and cores * most_ranks > usable_cores():
        logger.warning(
            f"There are {usable_cores()} cores, too few to give {most_ranks} ranks {cores} each. "
            "So each strategy gets all of them, and the speeds show costs and no gain."
        )
        return None
    return cores


def _project(config: RunConfig, run: Results) -> dict[str, float]:
    dataset = open_dataset(replace(config.data, verify=False), config.model.image_size)
    step = (
        plan_run(config, classes=len(dataset.classes)),
        run["batch_size"],
        DTYPES[run["precision"]],
    )
    return {link: project_step(*step, run["step_ms"], rate) for link, rate in LINKS.items()}


def _beside(single: Compared | None, run: Compared) -> Compared:
    if not single:
        return run
    pairs = zip(run["losses"][:COMPARED_STEPS], single["losses"], strict=False)
    speed_up = run["images_per_second"] / single["images_per_second"]
    cores = run.get("cores_per_rank")
    devices = count_devices(run["machine"], run["device"], run["world_size"], cores)
    return {
        **run,
        "loss_difference": max(abs(ours - theirs) for ours, theirs in pairs),
        "scaling_efficiency": speed_up / devices,
    }


def _over_ranks(
    config: RunConfig, strategies: list[str], ranks: Sequence[int]
) -> dict[str, RunConfig]:
    """Return the configs by their folders' names. On one rank, every strategy is `single`."""
    require_at_least(1, {"ranks": min(ranks)})
    names, sizes = [name for name in strategies if name != "single"], sorted(set(ranks) - {1})
    require(names or not sizes, "single runs on one rank. Add strategies: [single,split,data].")
    wanted = {(name, size): _under(config, name, size) for name in names for size in sizes}
    possible, obstacles = {}, {}
    for pair, each in wanted.items():
        try:
            plan_run(each)
            possible[pair] = each
        except UserError as error:
            obstacles[pair] = error
    for (name, size), obstacle in obstacles.items():
        if name not in (each for each, _ in possible) or size not in (n for _, n in possible):
            raise obstacle
        logger.warning(f"Leaving out {name} on {size} ranks. {obstacle}")
    has_single = 1 in ranks or "single" in strategies
    return {
        **({"single": _under(config, "single")} if has_single else {}),
        **{f"{name}-{size}": each for (name, size), each in possible.items()},
    }


def _under(config: RunConfig, strategy: str, world_size: int | None = None) -> RunConfig:
    return replace(config, parallel=config.parallel.under(strategy, world_size))
