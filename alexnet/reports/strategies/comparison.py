"""The same run under several strategies, numbers of ranks, link speeds and seeds."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, cast

import torch
from pydantic import Field

from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError, require
from alexnet.jobs.ranks import own_cores, plan_run
from alexnet.jobs.run import train
from alexnet.launch.environment import rank_from_environment
from alexnet.reports.record import RunRecord, read_run, require_no_other_run
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Results
from alexnet.settings.fields import NonNegativeFloat, PositiveInt, Seed, settings
from alexnet.system.devices import device_type
from alexnet.system.machine import count_devices, usable_cores
from alexnet.training.config import RunConfig

logger = logging.getLogger(__name__)

# A comparison may go on with other values of these. All its runs then take them.
FREE_KEYS = {
    *("run_dir", "data.root", "data.cache_dir", "data.verify", "eval.views", "eval.batch_size"),
    *("train.epochs", "train.max_steps", "train.checkpoint_minutes", "train.keep_epochs"),
    *("parallel.timeout", "device"),
}
ALONE = {"single", "auto"}  # the strategies that one GPU serves
COMPARED_STEPS = 20  # later, rounding differences grow into the spread between seeds


@settings
class Comparison:
    """The keys that `compare` adds to a run's. Their meanings are in `conf/compare.yaml`."""

    strategies: list[str]
    ranks: list[PositiveInt] | None = None
    links: list[Annotated[NonNegativeFloat, Field(gt=0)]] | None = None
    seeds: list[Seed] | None = None

    def __post_init__(self) -> None:
        for key, values in vars(self).items():
            require(values != [], f"{key} is empty. Give it some values, or leave the key out.")


class Compared(Results, total=False):
    """A run beside `single`'s from the same seed, if that is among them."""

    seed: int
    loss_difference: float  # the largest in the first steps
    scaling_efficiency: float


def plan_comparison(config: RunConfig, comparison: Comparison, folder: Path) -> list[RunConfig]:
    """Each run's config. What cannot run is refused here, before the others have trained."""
    require(
        rank_from_environment() is None, "compare starts its own ranks. Run it without a launcher."
    )
    require(config.train.max_steps != 0, "train.max_steps=0 leaves nothing to compare.")
    config = _on_one_kind_of_device(config, comparison)
    if comparison.ranks:
        named = _over_ranks(config, comparison.strategies, comparison.ranks)
    else:
        named = {name: _under(config, name) for name in comparison.strategies}
    sizes = {name: plan_run(each).size for name, each in named.items()}
    cores = _cores_for_all(config, max(sizes.values()))
    links: list[float | None] = [*comparison.links] if comparison.links else [config.parallel.link]
    require(
        links == [None] or max(sizes.values()) > 1,
        "A link would have no effect, since a single rank sends nothing. Add a strategy.",
    )
    runs: dict[object, RunConfig] = {}
    for seed in comparison.seeds or [config.seed]:
        parent = folder / f"seed-{seed}" if comparison.seeds else folder
        for name, each in named.items():
            for link in links if sizes[name] > 1 else [None]:
                parallel = replace(each.parallel, cores_per_rank=cores, link=link)
                run_dir = parent / (f"{name}-link-{link:g}" if link else name)
                run = replace(each, parallel=parallel, seed=seed, run_dir=str(run_dir))
                runs.setdefault((seed, link, str(plan_run(run))), run)  # `auto` may repeat another
    return list(runs.values())


def run_comparison(configs: list[RunConfig]) -> list[Compared]:
    """Train each run, or resume it, in a process of its own."""
    _require_like_starts(configs)
    records: list[RunRecord] = []
    for number, config in enumerate(configs, start=1):
        folder = RunFolder(str(config.run_dir))
        logger.info(f"\n=== Run {number} of {len(configs)}: {folder.path.name} ===")
        train(config, isolated=True)
        records.append(read_run(folder))
        _require_alike(records[0], records[-1])
    runs = [cast(Compared, {**each.results, "seed": each.settings["seed"]}) for each in records]
    singles = {run["seed"]: run for run in runs if run["parallel"] == "single"}
    return [_beside(singles[run["seed"]], run) if singles else run for run in runs]


def _require_like_starts(configs: list[RunConfig]) -> None:
    """The runs that the folder holds must be like each other, and like those still to start."""
    started = list(filter(None, (require_no_other_run(each, FREE_KEYS) for each in configs)))
    if 0 < len(started) < len(configs):
        config, first = configs[0], started[0]
        require_no_other_run(
            replace(config, run_dir=str(first.path)), first.settings.keys() - {"train.epochs"}
        )
        require(
            first.images in (None, open_dataset(config.data, config.model.image_size).identity),
            f"The images have changed since {first.path} was started. Use a new run_dir.",
        )


def _require_alike(first: RunRecord, other: RunRecord) -> None:
    """In all that their keys leave open, such as what `device=auto` found."""

    def facts(run: RunRecord) -> dict[str, object]:
        found = {"images": run.images, "schedule": run.scheduled_epochs, "hardware": run.hardware}
        return found | {key: run.results[key] for key in ("precision", "steps", "views")}

    ours, theirs = facts(first), facts(other)
    for key in ours:
        require(
            ours[key] == theirs[key],
            f"{first.path} and {other.path} differ in their {key} ({ours[key]}, against "
            f"{theirs[key]}), so they do not compare.\nUse a new run_dir.",
        )


def _on_one_kind_of_device(config: RunConfig, comparison: Comparison) -> RunConfig:
    """`device=auto` takes the CPU for all runs, if a GPU cannot serve them all."""
    if config.device != "auto" or device_type("auto") == "cpu":
        return config
    most_ranks = max(comparison.ranks or [1 if set(comparison.strategies) <= ALONE else 2])
    if comparison.links or config.parallel.link:
        reason = "Only a CPU emulates a link"
    elif most_ranks > torch.cuda.device_count() == 1 and config.parallel.backend != "gloo":
        reason = "Two ranks would need two GPUs, and this machine has one"
    else:
        return config
    logger.warning(f"{reason}, so the whole comparison runs on the CPU.")
    return replace(config, device="cpu")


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


def _beside(single: Compared, run: Compared) -> Compared:
    pairs = zip(run["losses"][:COMPARED_STEPS], single["losses"], strict=False)
    speed_up = run["images_per_second"] / single["images_per_second"]
    cores = run.get("cores_per_rank")
    devices = count_devices(run["machine"], run["device"], run["world_size"], cores)
    return {
        **run,
        "loss_difference": max(abs(ours - theirs) for ours, theirs in pairs),
        "scaling_efficiency": speed_up / devices,
    }


def _over_ranks(config: RunConfig, strategies: list[str], ranks: list[int]) -> dict[str, RunConfig]:
    """Return the configs by their folders' names. On one rank, every strategy is `single`."""
    names, sizes = [name for name in strategies if name != "single"], sorted(set(ranks) - {1})
    require(names or not sizes, "single runs on one rank. Add strategies: [single,split,data].")
    wanted = {(name, size): _under(config, name, size) for name in names for size in sizes}
    possible, indivisible = {}, {}
    for pair, each in wanted.items():
        try:
            plan_run(each)
            possible[pair] = each
        except UserError as error:
            indivisible[pair] = error
    for (name, size), obstacle in indivisible.items():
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
