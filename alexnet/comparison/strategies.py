"""The same run under several strategies."""

import logging
from dataclasses import replace
from pathlib import Path

from alexnet.errors import require
from alexnet.parallel.seat import assigned_seat
from alexnet.reporting.machine import count_devices
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder
from alexnet.training.run import Metrics, count_ranks, train

logger = logging.getLogger(__name__)

COMPARED_STEPS = 20  # later, rounding differences grow into the spread between seeds


def run_strategies(config: RunConfig, strategies: list[str], folder: Path) -> list[Metrics]:
    """Each strategy's metrics, with its losses and their largest difference from `single`'s."""
    require(assigned_seat() is None, "compare starts its own ranks. Run it without a launcher.")
    require(strategies, "strategies is empty. Try strategies=[single,split,data].")
    require(config.train.max_steps != 0, "train.max_steps=0 leaves nothing to compare.")
    configs = [_under(config, name, folder) for name in dict.fromkeys(strategies)]
    for each in configs:  # a layout that cannot run is refused before the others have trained
        count_ranks(each)
    runs: list[Metrics] = []
    for each in configs:
        logger.info(f"\n=== parallel={each.parallel.name} ===")
        train(each, isolated=True)
        runs.append(RunFolder(folder / each.parallel.name).results())
    if single := next((run for run in runs if run["parallel"] == "single"), None):
        for run in runs:
            pairs = zip(run["losses"][:COMPARED_STEPS], single["losses"], strict=False)
            run["loss_difference"] = max(abs(ours - theirs) for ours, theirs in pairs)
            speed_up = run["images_per_second"] / single["images_per_second"]
            devices = count_devices(run["machine"], run["device"], run["world_size"])
            run["scaling_efficiency"] = speed_up / devices
    return runs


def _under(config: RunConfig, strategy: str, folder: Path) -> RunConfig:
    return replace(config, parallel=config.parallel.under(strategy), run_dir=str(folder / strategy))
