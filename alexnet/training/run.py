"""A whole run, from its config to its metrics, however its ranks are started."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from torch import nn

from alexnet.checkpoint import Checkpoint
from alexnet.console import log_to_file
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, dataset_of, keys_for_given, open_dataset, pack_datasets
from alexnet.data.map_style import MapStyle
from alexnet.data.pack import Pack
from alexnet.devices import device_type
from alexnet.errors import require
from alexnet.files import write_json
from alexnet.memory import keep_freed_memory
from alexnet.model.tracing import Trace, trace_alexnet, trace_net
from alexnet.parallel.choice import choose_plan
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.environment import RankInfo, rank_from_environment
from alexnet.parallel.launch import launch, require_cores
from alexnet.parallel.plan import Plan
from alexnet.parallel.rendezvous import start_rank
from alexnet.parallel.strategy import Strategy
from alexnet.records import Metrics, Setting
from alexnet.run_dirs import default_run_dir
from alexnet.signals import StopRequest, stop_requests
from alexnet.training import guards
from alexnet.training.callbacks import Callback, Notify, Relay, notify_user
from alexnet.training.checkpointer import Checkpointer
from alexnet.training.config import RunConfig
from alexnet.training.custom import BUILT_IN, Custom, check_against_plan
from alexnet.training.folder import RunFolder
from alexnet.training.loggers import ConsoleLogger, JsonlLogger, TensorBoardLogger
from alexnet.training.profiling import Profiler
from alexnet.training.start import Start, settle_start
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)


def train(
    config: RunConfig,
    *,
    isolated: bool = False,
    strategy: Strategy | None = None,
    custom: Custom = BUILT_IN,
    data: tuple[MapStyle, MapStyle | None] | None = None,
    callbacks: Sequence[Callback] = (),
) -> Metrics:
    """Train, or resume, and return the content of `metrics.json`.

    `isolated` gives even a single rank a new process, so that its memory is measured alone.
    The other arguments are those of `alexnet.fit`.
    """
    model, notify = custom.model, partial(notify_user, callbacks) if callbacks else None
    open_data: Callable[[DataConfig, int], Dataset] = open_dataset
    if data:
        open_data = partial(pack_datasets, *data)
        config = replace(config, data=keys_for_given(config.data))
    info = rank_from_environment()  # of torchrun or srun; without them, this process is alone
    with rank_for(config, info or RankInfo()) as join_group, ExitStack() as stack:
        # What does not fit is refused now, before the data is prepared.
        trace = None if model is None else trace_net(model, config.model)
        plan = plan_run(config, info, strategy, trace)
        config = replace(config, recipe=custom.adopt_rate(config.recipe, plan))
        config.recipe.check_against([layer.name for layer in plan.trace.weighted])
        cores = None if info else own_cores(config)
        if cores:
            require_cores(plan.size, cores)

        start = None
        if info and info.rank > 0:
            dataset = open_data(config.data, config.model.image_size)
        else:
            folder = RunFolder(config.run_dir or default_run_dir())
            config = replace(config, run_dir=str(folder.path))
            stack.enter_context(folder.locked())
            stack.enter_context(log_to_file(folder.log))
            logger.info(f"Run folder: {folder.path}")
            guards.warn_of_idle_gpus(config, plan.size)
            start, dataset = settle_start(config, folder, custom, plan, open_data)
            # The number of classes, and so the last layer's size, is known only now.
            plan = plan_run(config, info, strategy, trace, len(dataset.classes))
            if plan.reason:
                logger.info(f"parallel=auto chose {plan}: {plan.reason}")
            guards.warn_of_a_changed_result(plan)
            check_against_plan(custom, plan, config.recipe)

        if info or (plan.size == 1 and not isolated and not cores):  # this process is a rank
            ranks = join_group()
            start, plan = _follow_the_first_rank(ranks, start, plan, model, dataset)
            metrics = start.final_metrics or _train_rank(
                config, start, plan, custom, dataset, ranks, notify
            )
        else:  # this process starts the ranks, and waits for them
            assert start
            pack = dataset.folder if data else None
            work = partial(_launched_rank, config, start, plan, custom, pack)
            metrics = start.final_metrics or launch(
                work, plan.size, cores_per_rank=cores, answer=notify
            )
        if model is not None:
            final = start.checkpoint if start.final_metrics else None
            Checkpoint.load(final or start.folder.last).load_into(model)
        return metrics


def plan_run(
    config: RunConfig,
    info: RankInfo | None = None,
    strategy: Strategy | None = None,
    trace: Trace | None = None,
    classes: int = 1000,
) -> Plan:
    """Plan for the net of `trace`, or else for `config`'s AlexNet with this many `classes`."""
    return choose_plan(
        config.parallel,
        trace or trace_alexnet(config.model, classes),
        config.train.batch_size,
        device_type(config.device),
        info,
        strategy=strategy,
        precision=config.precision,
    )


def own_cores(config: RunConfig) -> int | None:
    return config.parallel.cores_per_rank if device_type(config.device) == "cpu" else None


def rank_for(config: RunConfig, info: RankInfo) -> AbstractContextManager[Callable[[], Ranks]]:
    parallel = config.parallel
    return start_rank(info, config.device, parallel.timeout, parallel.backend, config.deterministic)


def standard_callbacks(
    trainer: Trainer, folder: RunFolder, stop: StopRequest, log_sizes: Mapping[str, int]
) -> list[Callback]:
    """The order matters: a diverged step is not logged, and a save follows the loggers' writes."""
    callbacks = [guards.DivergenceGuard(), guards.ChanceGuard(trainer), ConsoleLogger(trainer)]
    if trainer.ranks.is_first:
        callbacks += [each(trainer, folder, log_sizes) for each in (JsonlLogger, TensorBoardLogger)]
    if trainer.config.train.profile:
        path = folder.path / f"trace-rank{trainer.ranks.rank}.json"
        callbacks.append(Profiler(path, trainer.last_step - trainer.steps_done))
    return [*callbacks, Checkpointer(trainer, folder, stop)]


def _follow_the_first_rank(
    ranks: Ranks, start: Start | None, plan: Plan, model: nn.Module | None, dataset: Dataset
) -> tuple[Start, Plan]:
    """Under torchrun or srun, each process has opened its own data and built its own net."""
    identities = ranks.all_gather_object(dataset.identity)
    require(len(set(identities)) == 1, "The machines hold different images under data.root.")
    weights = model.state_dict() if model is not None and ranks.is_first else None
    start, plan, weights = ranks.all_gather_object((start, plan, weights))[0]
    if model is not None and weights and not ranks.is_first:
        model.load_state_dict(weights)
    assert start
    return start, plan


def _launched_rank(
    config: RunConfig,
    start: Start,
    plan: Plan,
    custom: Custom,
    pack: Path | None,
    info: RankInfo,
    notify: Notify | None = None,
) -> Metrics:
    """`pack` holds the data sets that were passed to `fit`, if any were."""
    keep_freed_memory()
    with rank_for(config, info) as join_group, log_to_file(start.folder.log):
        verified = replace(config.data, verify=False)  # by the launcher
        if pack:
            dataset = dataset_of(Pack(pack), verified, training=True)
        else:
            dataset = open_dataset(verified, config.model.image_size)
        return _train_rank(config, start, plan, custom, dataset, join_group(), notify)


def _train_rank(
    config: RunConfig,
    start: Start,
    plan: Plan,
    custom: Custom,
    dataset: Dataset,
    ranks: Ranks,
    notify: Notify | None,
) -> Metrics:
    require(
        start.checkpoint is None or start.checkpoint.exists(),
        f"Rank {ranks.rank} cannot see {start.checkpoint}. Put run_dir on a shared disk.",
    )
    saved = Checkpoint.load(start.checkpoint) if start.checkpoint else None
    trainer = Trainer(config, dataset, ParallelContext(plan, ranks), custom, saved)
    log_sizes = saved.log_sizes if saved else {}
    del saved
    setting = Setting(
        model=type(custom.model).__name__ if trainer.own_net else config.model.name,
        parallel=plan.strategy.name,
        world_size=ranks.size,
        device=ranks.device.type,
        precision=trainer.precision.name,
    )
    logger.info("Training with " + ", ".join(f"{key}={each}" for key, each in setting.items()))
    if ranks.size > 1:
        logger.info(f"Ranks: {plan}.")
    if ranks.device.type == "cuda":
        guards.warn_of_a_slow_gpu_path(config, trainer.net, setting["precision"])
    if ranks.is_first:
        start.folder.metrics.unlink(missing_ok=True)  # it marks a finished run
    with stop_requests() as stop:
        callbacks = standard_callbacks(trainer, start.folder, stop, log_sizes)
        score = trainer.fit([*callbacks, Relay(notify)] if notify and ranks.is_first else callbacks)
        guards.require_finite(score.loss, "The validation loss", trainer.steps_done)
        metrics: Metrics = {
            "top1_error": score.top1_error,
            "top5_error": score.top5_error,
            "views": config.eval.views,
            "val_images": score.images,
            "steps": trainer.steps_done,
            **trainer.speed(),
            **setting,
            "grid": str(plan),
            "cores_per_rank": None if rank_from_environment() else own_cores(config),
            "routes": trainer.kernels(),
            "batch_size": config.train.batch_size,
            "data": dataset.description,
            "storage": dataset.storage,
            "history": trainer.history,
        }
        if ranks.is_first:
            write_json(start.folder.metrics, metrics)
    return metrics
