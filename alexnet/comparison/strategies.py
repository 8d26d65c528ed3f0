"""The same run under several strategies."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import cast

from alexnet.errors import require
from alexnet.parallel.environment import rank_from_environment
from alexnet.reporting.machine import count_devices
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder
from alexnet.training.records import Results
from alexnet.training.run import count_ranks, train

logger = logging.getLogger(__name__)

COMPARED_STEPS = 20  # later, rounding differences grow into the spread between seeds


class Compared(Results, total=False):
    """A run beside `single`'s, if that is among them."""

    loss_difference: float  # the largest in the first steps
    scaling_efficiency: float


def run_strategies(config: RunConfig, strategies: list[str], folder: Path) -> list[Compared]:
    """Each strategy's metrics, with its losses and their largest difference from `single`'s."""
    require(
        rank_from_environment() is None, "compare starts its own ranks. Run it without a launcher."
    )
    require(strategies, "strategies is empty. Try strategies=[single,split,data].")
    require(config.train.max_steps != 0, "train.max_steps=0 leaves nothing to compare.")
    configs = [_under(config, name, folder) for name in dict.fromkeys(strategies)]
    for each in configs:  # a layout that cannot run is refused before the others have trained
        count_ranks(each)
    runs: list[Results] = []
    for each in configs:
        logger.info(f"\n=== parallel={each.parallel.name} ===")
        train(each, isolated=True)
        runs.append(RunFolder(folder / each.parallel.name).results())
    single = next((run for run in runs if run["parallel"] == "single"), None)
    return [_beside(single, run) for run in runs]


def _beside(single: Results | None, run: Results) -> Compared:
    if not single:
        return cast(Compared, run)
    pairs = zip(run["losses"][:COMPARED_STEPS], single["losses"], strict=False)
    speed_up = run["images_per_second"] / single["images_per_second"]
    devices = count_devices(run["machine"], run["device"], run["world_size"])
    return {
        **run,
        "loss_difference": max(abs(ours - theirs) for ours, theirs in pairs),
        "scaling_efficiency": speed_up / devices,
    }


def _under(config: RunConfig, strategy: str, folder: Path) -> RunConfig:
    return replace(config, parallel=config.parallel.under(strategy), run_dir=str(folder / strategy))
