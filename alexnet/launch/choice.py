"""From the `parallel` keys and the devices at hand to a plan."""

from dataclasses import replace
from math import prod

import torch

from alexnet.errors import require
from alexnet.launch.environment import RankInfo
from alexnet.launch.signals import require_posix
from alexnet.model.precision import DTYPES, Precision
from alexnet.model.tracing import Trace
from alexnet.parallel.auto import Devices, quickest
from alexnet.parallel.config import ParallelConfig
from alexnet.parallel.plan import Plan
from alexnet.parallel.planner import Planner
from alexnet.parallel.strategy import DATA, SINGLE, STANDARD, STRATEGIES, Strategy
from alexnet.system.files import IS_POSIX


def choose_plan(
    config: ParallelConfig,
    trace: Trace,
    batch_size: int | None,
    device_type: str,
    info: RankInfo | None = None,
    *,
    strategy: Strategy | None = None,
    precision: str = "auto",
) -> Plan:
    """Return a plan that suits the net, the batch and the GPUs, or refuse.

    `info` is this process's, if torchrun or srun started it. Evaluation has no `batch_size`.
    `strategy` takes the place of the named one. Only `parallel=auto` reads `precision`.
    """
    gpus = torch.cuda.device_count() if device_type == "cuda" else 0
    size = info.size if info else config.world_size
    require(
        config.world_size in (None, size),
        f"parallel.world_size={config.world_size}, but the launcher started {size} ranks. "
        "Leave the key out.",
    )
    require(
        config.link is None or (batch_size and not gpus),
        "parallel.link slows down training steps on a CPU, and nothing else. Leave it out, or "
        "train with device=cpu.",
    )
    planner = Planner(trace, batch_size, config.cut, config.micro_batches)
    sizes = [size] if size else list(range(1, 1 + max(gpus * IS_POSIX, 1)))
    if strategy := strategy or STRATEGIES.get(config.name):
        plan = planner.plan(strategy, size or _usual_size(planner, strategy, gpus))
    elif batch_size is None:
        plan = planner.plan(DATA if sizes[-1] > 1 else SINGLE, sizes[-1])
        plan = replace(plan, reason="whole nets have nothing to send in evaluation.")
    else:
        plans = planner.possible(STANDARD, sizes)
        require(
            plans,
            f"No strategy can divide train.batch_size={batch_size} among {size} ranks. "
            "Raise it, or use fewer ranks.",
        )
        dtype = DTYPES[Precision.choose(precision, torch.device(device_type)).name]
        devices = Devices.at_hand(device_type, dtype, info.gpus_needed if info else size or 1)
        plan = quickest(plans, devices, batch_size, dtype)
    if plan.size > 1:
        require_posix()
    needed = info.gpus_needed if info else plan.size
    require(
        not gpus or needed <= gpus or config.backend == "gloo",
        f"parallel={plan.strategy.name} needs {needed} GPUs here, but PyTorch sees {gpus}.\n"
        "Use parallel=auto, device=cpu, or parallel.backend=gloo to let ranks share a GPU.",
    )
    return plan


def _usual_size(planner: Planner, strategy: Strategy, gpus: int) -> int:
    """A strategy with axes of a fixed size gets no replicas. Others get every GPU, or 2 ranks."""
    fixed = planner.fixed_axes(strategy)
    return prod(fixed.values()) if fixed or not strategy.mesh else max(gpus, 2)
