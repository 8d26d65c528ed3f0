"""A whole run, from its config to its metrics: resolve, open the data, plan, launch."""

import logging
import pickle
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from alexnet.custom.cloning import Cloner
from alexnet.custom.parts import NO_PARTS, Identity, Parts
from alexnet.data.dataset import Dataset, open_pack
from alexnet.data.record import DataRecord
from alexnet.errors import UserError, require
from alexnet.jobs import start
from alexnet.jobs.rank_copies import Original, require_a_true_copy
from alexnet.launch.choice import choose_plan
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.launch.processes import launch, pickled, require_cores
from alexnet.launch.rendezvous import start_rank
from alexnet.launch.signals import Stopped
from alexnet.memory import keep_freed_memory
from alexnet.model.tracing import Trace, trace_alexnet, trace_net
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.costs import plan_costs
from alexnet.parallel.plan import Plan
from alexnet.parallel.strategy import Strategy
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Metrics, Setting
from alexnet.runs.run_dirs import default_run_dir
from alexnet.system.console import log_to_file
from alexnet.system.devices import DTYPES, device_type
from alexnet.system.files import write_json
from alexnet.training.callbacks import Callback, Relay
from alexnet.training.config import RunConfig
from alexnet.training.reporting import advice
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """What the first process settles for all ranks."""

    config: RunConfig
    plan: Plan
    identity: Identity
    data: DataRecord
    checkpoint: Path | None  # to resume from
    finished: Metrics | None  # if there is nothing left to do

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.config.run_dir))


def train(
    config: RunConfig,
    *,
    isolated: bool = False,
    strategy: Strategy | None = None,
    parts: Parts = NO_PARTS,
    data: start.GivenData | None = None,
    callbacks: Sequence[Callback] = (),
) -> Metrics:
    """Train, or resume, and return the content of `metrics.json`.

    `isolated` gives even a single rank a new process, so that its memory is measured alone.
    The other arguments are those of `alexnet.fit`.
    """
    info = rank_from_environment()  # of torchrun or srun; without them, this process is alone
    with rank_for(config, info or RankInfo()) as join_group, ExitStack() as stack:
        config = start.resolve(config, parts, data)
        trace = None if parts.model is None else trace_net(Cloner(parts.model)(), config.model)
        _refuse_a_misfit(config, info, strategy, trace)  # before the data, which can take hours
        stack.enter_context(parts.borrowed())

        if info and info.rank > 0:
            latest = RunFolder(config.run_dir).latest() if config.run_dir else None
            job, dataset = None, start.open_data(config, data, latest[1] if latest else None)
        else:
            folder = RunFolder(config.run_dir or default_run_dir())
            config = replace(config, run_dir=str(folder.path))
            stack.enter_context(folder.locked())
            stack.enter_context(log_to_file(folder.log))
            logger.info(f"Run folder: {folder.path}")
            checkpoint, saved = folder.latest() or (None, None)
            weights = start.check_settings(config, parts, saved)

            dataset = start.open_data(config, data, saved)
            dataset = start.without_seen_images(config, dataset, parts.model, saved)
            logger.info(f"Data: {dataset.description}")
            trace, identity = start.examine(config, parts, trace, dataset, weights, saved)
            if strategy or config.parallel.name != "single":
                trace = start.with_obstacles(trace, config, parts, dataset)
            # Callbacks would meet a fused copy, and only a checkpoint brings its weights back.
            if parts.model is not None and (callbacks or not config.train.save):
                trace = replace(trace, is_built_in=False)

            plan = plan_run(config, info, strategy, trace)
            finished = start.open_folder(config, plan, dataset, identity, checkpoint, saved)
            if not (finished or config.train.init_from or parts.model is not None):
                advice.warn_of_too_few_steps(config, len(dataset.train))
            job = Job(config, plan, identity, dataset.record, checkpoint, finished)
            del saved

        try:
            if info or not (job and (job.plan.size > 1 or isolated or own_cores(config))):
                ranks = join_group()
                job = _follow_the_first_rank(ranks, job, parts, dataset)
                metrics = job.finished or _train_here(job, parts, dataset, ranks, callbacks)
            else:
                assert job
                metrics = job.finished or _train_elsewhere(job, parts, dataset, callbacks)
        except Stopped:
            _hand_back_weights(job, parts)
            raise
        except UserError as error:
            if job and not (info and info.rank):
                job.folder.note_failure(str(error))
            raise
        _hand_back_weights(job, parts)
        return metrics


def plan_run(
    config: RunConfig,
    info: RankInfo | None = None,
    strategy: Strategy | None = None,
    trace: Trace | None = None,
    classes: int = 1000,
) -> Plan:
    """Plan for the net of `trace`, or else for `config`'s net with this many `classes`."""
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


def _refuse_a_misfit(
    config: RunConfig, info: RankInfo | None, strategy: Strategy | None, trace: Trace | None
) -> None:
    plan = plan_run(config, info, strategy, trace)
    config.recipe.check_against([layer.name for layer in plan.trace.weighted])
    require(
        config.train.save or not trace or (plan.size == 1 and not own_cores(config)),
        "Other processes hand your net its weights back through a checkpoint. Leave "
        "train.save=false out, or train in this process, with parallel=single.",
    )
    if not info and (cores := own_cores(config)):
        require_cores(plan.size, cores)


def _follow_the_first_rank(ranks: Ranks, job: Job | None, parts: Parts, dataset: Dataset) -> Job:
    """Under torchrun or srun, each process has opened its own data and built its own net."""
    identities = ranks.all_gather_object(dataset.identity)
    require(len(set(identities)) == 1, "The machines hold different images under data.root.")
    model = parts.model
    weights = model.state_dict() if model is not None and ranks.is_first else None
    job, weights = ranks.all_gather_object((job, weights))[0]
    if model is not None and weights and not ranks.is_first:
        model.load_state_dict(weights)
    assert job
    return job


def _train_here(
    job: Job, parts: Parts, dataset: Dataset, ranks: Ranks, callbacks: Sequence[Callback]
) -> Metrics:
    """This process is a rank. Alone, it trains the very net that was passed."""
    if ranks.size == 1:
        if job.plan.trace.is_built_in:  # nothing can tell it from a copy, which gets fused layers
            parts = replace(parts, model=deepcopy(parts.model))
        return _train_rank(job, parts, dataset, ranks, callbacks)
    copies = pickle.loads(pickled(parts))
    require_a_true_copy(copies, job.config, dataset.classes, job.identity, ranks.device)
    if not (callbacks and ranks.is_first):
        return _train_rank(job, copies, dataset, ranks, ())
    with Original(parts, callbacks, job.config, dataset.classes) as original:
        return _train_rank(job, copies, dataset, ranks, [Relay(original.notify)])


def _train_elsewhere(
    job: Job, parts: Parts, dataset: Dataset, callbacks: Sequence[Callback]
) -> Metrics:
    """This process starts the ranks, and waits for them."""
    work = partial(_launched_rank, job, parts, dataset.folder)
    run = partial(launch, work, job.plan.size, cores_per_rank=own_cores(job.config))
    if not callbacks:
        return run()
    with Original(parts, callbacks, job.config, dataset.classes) as original:
        return run(answer=original.notify)


def _launched_rank(
    job: Job,
    copies: Parts,
    pack: Path,
    info: RankInfo,
    ask: Callable[[str, Any], bool] | None = None,
) -> Metrics:
    keep_freed_memory()
    with rank_for(job.config, info) as join_group, log_to_file(job.folder.log):
        dataset, ranks = open_pack(pack, job.config.data), join_group()
        require_a_true_copy(copies, job.config, dataset.classes, job.identity, ranks.device)
        relay = [Relay(ask)] if ask and ranks.is_first else []
        return _train_rank(job, copies, dataset, ranks, relay)


def _train_rank(
    job: Job, parts: Parts, dataset: Dataset, ranks: Ranks, callbacks: Sequence[Callback]
) -> Metrics:
    config, plan = job.config, job.plan
    if dataset.description != job.data.description:  # the first process has left some images out
        dataset = dataset.without(job.data.left_out, job.data.is_certain)
    require(
        job.checkpoint is None or job.checkpoint.exists(),
        f"Rank {ranks.rank} cannot see {job.checkpoint}. Put run_dir on a shared disk.",
    )
    saved = Checkpoint.load(job.checkpoint) if job.checkpoint else None
    # A part with a state may have moved on, and the run goes by what it began with.
    fingerprints = job.identity.fingerprints | (saved.fingerprints if saved else {})
    parts = replace(parts, identity=replace(job.identity, fingerprints=fingerprints))
    trainer = Trainer(config, dataset, ParallelContext(plan, ranks), parts, saved)
    del saved
    setting = Setting(
        model=type(parts.model).__name__ if job.identity.own_net else config.model.name,
        parallel=plan.strategy.name,
        world_size=ranks.size,
        device=ranks.device.type,
        precision=trainer.precision.name,
    )
    logger.info("Training with " + ", ".join(f"{key}={each}" for key, each in setting.items()))
    if ranks.size > 1:
        emulated = f", over an emulated link of {config.parallel.link} Gbit/s"
        logger.info(f"Ranks: {plan}{emulated if config.parallel.link else ''}.")
    advice.warn_of_slow_arithmetic(config, trainer.precision)
    if ranks.is_first:
        job.folder.metrics.unlink(missing_ok=True)  # it marks a finished run
        job.folder.failure.unlink(missing_ok=True)

    score = trainer.fit(callbacks, job.folder)
    if parts.model is not None and not config.train.save:
        trainer.checkpoint().load_into(parts.model)  # `alexnet.save` needs its mean and classes

    costs = plan_costs(plan, config.train.batch_size, DTYPES[trainer.precision.name]).ranks
    metrics: Metrics = {
        "top1_error": score.top1_error,
        "top5_error": score.top5_error,
        "views": config.eval.views,
        "mirrored": config.recipe.mirrors,
        "val_images": score.images,
        "is_test_split": dataset.is_test_split,
        "steps": trainer.steps_done,
        "planned_steps": config.train.epochs * trainer.steps_per_epoch,
        "scheduled_epochs": trainer.schedule.state.epochs,
        **setting,
        "grid": str(plan),
        "link": config.parallel.link if ranks.size > 1 else None,
        "cores_per_rank": None if rank_from_environment() else own_cores(config),
        "routes": trainer.kernels(),
        "batch_size": config.train.batch_size,
        "data": dataset.description,
        "images": dataset.identity,
        "val_identity": dataset.val_identity,
        "left_out": dataset.copies,
        "classes": len(dataset.classes),
        "storage": dataset.storage,
        "weight_bytes": max(each.weight_bytes for each in costs),
        "activation_bytes": max(each.activation_bytes for each in costs),
        **trainer.speed(),
        "fingerprints": fingerprints,
        "history": trainer.history,
    }
    if ranks.is_first:
        write_json(job.folder.metrics, metrics)
    ranks.barrier()  # the others may read last.pt next
    return metrics


def _hand_back_weights(job: Job | None, parts: Parts) -> None:
    if job and len(parts.modules) and (latest := job.folder.latest()):
        parts.load_states(latest[1].part_states)
        if parts.model is not None:
            latest[1].load_into(parts.model)
