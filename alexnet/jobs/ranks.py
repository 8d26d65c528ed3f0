"""The ranks that a config asks for."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from alexnet.errors import require
from alexnet.launch.choice import choose_plan
from alexnet.launch.environment import RankInfo
from alexnet.launch.processes import require_cores
from alexnet.launch.rendezvous import start_rank
from alexnet.model.tracing import Trace, trace_alexnet
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.plan import Plan
from alexnet.parallel.strategy import Strategy
from alexnet.system.devices import device_type
from alexnet.training.config import RunConfig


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


def refuse_a_misfit(
    config: RunConfig, info: RankInfo | None, strategy: Strategy | None, trace: Trace | None
) -> None:
    """This needs no data, whose packing can take hours. The real plan needs the data's classes."""
    plan = plan_run(config, info, strategy, trace)
    config.recipe.check_against([layer.name for layer in plan.trace.weighted])
    require(
        config.train.save or not trace or (plan.size == 1 and not own_cores(config)),
        "Other processes hand your net its weights back through a checkpoint. Leave "
        "train.save=false out, or train in this process, with parallel=single.",
    )
    if not info and (cores := own_cores(config)):
        require_cores(plan.size, cores)
