"""Training a prepared job: in this process, or on ranks that it starts."""

import logging
import pickle
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from alexnet.custom.parts import Parts
from alexnet.data.dataset import Dataset, open_pack
from alexnet.errors import require
from alexnet.jobs.rank_copies import CallbackGuard, require_a_true_copy
from alexnet.jobs.ranks import own_cores, rank_for
from alexnet.jobs.start import Job
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.launch.pickling import pickled
from alexnet.launch.processes import launch
from alexnet.memory import keep_freed_memory
from alexnet.model.precision import DTYPES
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.costs import plan_costs
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.records import Metrics, Setting
from alexnet.system.console import log_to_file
from alexnet.system.files import write_json
from alexnet.training.callbacks import Callback, Relay
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)


def follow_the_first_rank(ranks: Ranks, job: Job | None, parts: Parts, dataset: Dataset) -> Job:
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


def train_here(
    job: Job, parts: Parts, dataset: Dataset, ranks: Ranks, callbacks: Sequence[Callback]
) -> Metrics:
    """This process is a rank. Alone, it trains the very net that was passed."""
    if ranks.size == 1:
        if job.plan.trace.is_built_in:  # see `may_train_a_copy`
            parts = replace(parts, model=deepcopy(parts.model))
        return _train_rank(job, parts, dataset, ranks, callbacks)
    copies = pickle.loads(pickled(parts))
    require_a_true_copy(copies, job.config, dataset.classes, job.identity, ranks.device)
    if not (callbacks and ranks.is_first):
        return _train_rank(job, copies, dataset, ranks, ())
    with CallbackGuard(parts, callbacks, job.config, dataset.classes) as guard:
        return _train_rank(job, copies, dataset, ranks, [Relay(guard.notify)])


def train_elsewhere(
    job: Job, parts: Parts, dataset: Dataset, callbacks: Sequence[Callback]
) -> Metrics:
    """This process starts the ranks, and waits for them."""
    work = partial(_launched_rank, job, parts, dataset.folder)
    run = partial(launch, work, job.plan.size, cores_per_rank=own_cores(job.config))
    if not callbacks:
        return run()
    with CallbackGuard(parts, callbacks, job.config, dataset.classes) as guard:
        return run(answer=guard.notify)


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
        "routes": trainer.runner.kernels(),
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


def hand_back_weights(job: Job, parts: Parts) -> None:
    if len(parts.modules) and (latest := job.folder.latest()):
        parts.load_states(latest[1].part_states)
        if parts.model is not None:
            latest[1].load_into(parts.model)
