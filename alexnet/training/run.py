"""A whole run, from its config to its metrics, however its ranks are started."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial

from alexnet.data.dataset import Dataset, open_dataset
from alexnet.devices import device_type
from alexnet.errors import require
from alexnet.files import write_json
from alexnet.memory import keep_freed_memory
from alexnet.parallel._choice import choose_grid
from alexnet.parallel._cores import require_cores
from alexnet.parallel._grid import Grid
from alexnet.parallel.environment import RankInfo, rank_from_environment
from alexnet.parallel.group import start_rank
from alexnet.parallel.launch import launch
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.strategy import Strategy
from alexnet.reporting.console import log_to_file
from alexnet.signals import stop_requests
from alexnet.training._guards import warn_of_a_slow_gpu_path, warn_of_idle_gpus
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder, default_run_dir
from alexnet.training.loop import Loop
from alexnet.training.records import Metrics, Setting
from alexnet.training.start import Start, settle_start
from alexnet.training.state import RunState

logger = logging.getLogger(__name__)


def train(
    config: RunConfig, *, isolated: bool = False, strategy: Strategy | None = None
) -> Metrics:
    """Train, or resume, and return the content of `metrics.json`.

    `isolated` gives even a single rank a new process, so that its memory is measured alone.
    `strategy` takes the place of the one that `config.parallel` names.
    """
    info = rank_from_environment()
    with _start_rank(config, info or RankInfo()) as meet, ExitStack() as stack:
        size = _grid(config, info, strategy).size  # a misfit shows before the data is prepared
        cores = None if info else _own_cores(config)
        if cores:
            require_cores(size, cores)
        if info and info.rank > 0:
            dataset = open_dataset(config.data, config.model.image_size)
            return _train_rank(config, None, None, dataset, meet())

        folder = RunFolder(config.run_dir or default_run_dir())
        config = replace(config, run_dir=str(folder.path))
        stack.enter_context(folder.locked())
        stack.enter_context(log_to_file(folder.log))
        logger.info(f"Run folder: {folder.path}")
        warn_of_idle_gpus(config, size)
        start, dataset = settle_start(config, folder)
        grid = _grid(config, info, strategy, len(dataset.classes))
        if grid.reason:
            logger.info(f"parallel=auto chose {grid}: {grid.reason}")
        if info or (grid.size == 1 and not isolated and not cores):
            return _train_rank(config, start, grid, dataset, meet())
        work = partial(_launched_rank, config, start, grid)
        return start.final_metrics or launch(work, grid.size, cores_per_rank=cores)


def count_ranks(config: RunConfig, seat: RankInfo | None = None) -> int:
    return _grid(config, seat).size


def _grid(
    config: RunConfig,
    info: RankInfo | None = None,
    strategy: Strategy | None = None,
    classes: int = 1000,
) -> Grid:
    return choose_grid(
        config.parallel,
        config.model,
        config.train.batch_size,
        device_type(config.device),
        info,
        strategy=strategy,
        classes=classes,
        precision=config.precision,
    )


def _own_cores(config: RunConfig) -> int | None:
    return config.parallel.cores_per_rank if device_type(config.device) == "cpu" else None


def _start_rank(config: RunConfig, info: RankInfo) -> AbstractContextManager[Callable[[], Ranks]]:
    parallel = config.parallel
    return start_rank(info, config.device, parallel.timeout, parallel.backend, config.deterministic)


def _launched_rank(config: RunConfig, start: Start, grid: Grid, info: RankInfo) -> Metrics:
    keep_freed_memory()
    with _start_rank(config, info) as meet, log_to_file(start.folder.log):
        verified = replace(config.data, verify=False)  # by the launcher
        dataset = open_dataset(verified, config.model.image_size)
        return _train_rank(config, start, grid, dataset, meet())


def _train_rank(
    config: RunConfig, start: Start | None, grid: Grid | None, dataset: Dataset, ranks: Ranks
) -> Metrics:
    """The first rank brings `start` and `grid`, and tells the others."""
    brought = ranks.all_gather_object((start, grid, dataset.identity))
    starts, grids, identities = zip(*brought, strict=True)
    require(len(set(identities)) == 1, "The machines hold different images under data.root.")
    agreed: Start = starts[0]
    if agreed.final_metrics:
        return agreed.final_metrics
    require(
        agreed.checkpoint is None or agreed.checkpoint.exists(),
        f"Rank {ranks.rank} cannot see {agreed.checkpoint}. Put run_dir on a shared disk.",
    )
    saved = Checkpoint.load(agreed.checkpoint) if agreed.checkpoint else None
    state = RunState(config, dataset, ranks, saved, grids[0])
    del saved
    setting = Setting(
        model=config.model.name,
        parallel=grids[0].strategy.name,
        world_size=ranks.size,
        device=ranks.device.type,
        precision=state.learner.precision.name,
    )
    logger.info("Training with " + ", ".join(f"{key}={each}" for key, each in setting.items()))
    if ranks.size > 1:
        logger.info(f"Ranks: {grids[0]}.")
    if ranks.device.type == "cuda":
        warn_of_a_slow_gpu_path(config, state.learner.net, setting["precision"])
    if ranks.is_first:
        agreed.folder.metrics.unlink(missing_ok=True)  # it marks a finished run
    with stop_requests() as stop:
        loop = Loop(state, agreed.folder, stop)
        result = loop.run()
        metrics: Metrics = {
            "top1_error": result.top1_error,
            "top5_error": result.top5_error,
            "views": config.eval.views,
            "val_images": result.images,
            "steps": state.step,
            **state.speed(),
            **setting,
            "grid": str(grids[0]),
            "cores_per_rank": None if rank_from_environment() else _own_cores(config),
            "routes": loop.stepper.routes(),
            "batch_size": config.train.batch_size,
            "data": dataset.description,
            "storage": dataset.storage,
            "history": state.history,
        }
        if ranks.is_first:
            write_json(agreed.folder.metrics, metrics)
    return metrics
