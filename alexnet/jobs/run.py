"""A whole run, from its config to its metrics."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack

from alexnet.custom.cloning import Cloner
from alexnet.custom.parts import NO_PARTS, Parts
from alexnet.errors import UserError
from alexnet.jobs import start
from alexnet.jobs.execute import (
    follow_the_first_rank,
    hand_back_weights,
    train_elsewhere,
    train_here,
)
from alexnet.jobs.ranks import own_cores, rank_for, refuse_a_misfit
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.launch.signals import Stopped
from alexnet.model.tracing import trace_net
from alexnet.parallel.strategy import Strategy
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Metrics
from alexnet.system.console import log_to_file
from alexnet.training.callbacks import Callback
from alexnet.training.config import RunConfig

logger = logging.getLogger(__name__)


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
    is_first = info is None or info.rank == 0
    with rank_for(config, info or RankInfo()) as join_group, ExitStack() as stack:
        trace = None if parts.model is None else trace_net(Cloner(parts.model)(), config.model)
        refuse_a_misfit(config, info, strategy, trace)
        config = start.resolve(config, parts, data, is_first)
        stack.enter_context(parts.borrowed())

        # Prepare the job. Under torchrun or srun, the other ranks only open their data.
        if is_first:
            folder = RunFolder(str(config.run_dir))
            stack.enter_context(folder.locked())
            stack.enter_context(log_to_file(folder.log))
            logger.info(f"Run folder: {folder.path}")
            job, dataset = start.prepare(config, parts, data, trace, strategy, bool(callbacks))
        else:
            latest = RunFolder(config.run_dir).latest() if config.run_dir else None
            dataset = start.open_data(config, data, latest[1] if latest else None)
        ranks = None
        if info or not (job.plan.size > 1 or isolated or own_cores(config)):
            ranks = join_group()  # this process is itself a rank
            job = follow_the_first_rank(ranks, job if is_first else None, parts, dataset)

        # Execute it.
        try:
            if job.finished:
                metrics = job.finished
            elif ranks:
                metrics = train_here(job, parts, dataset, ranks, callbacks)
            else:
                metrics = train_elsewhere(job, parts, dataset, callbacks)
        except Stopped:
            hand_back_weights(job, parts)
            raise
        except UserError as error:
            if is_first:
                job.folder.note_failure(str(error))
            raise
        hand_back_weights(job, parts)
        return metrics
