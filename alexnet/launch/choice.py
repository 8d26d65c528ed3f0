"""From the `parallel` keys and the devices at hand to a plan."""

from dataclasses import replace
from math import prod
from typing import Annotated, Literal, Self

import torch
from pydantic import Field

from alexnet.errors import require, require_choice
from alexnet.launch.environment import RankInfo
from alexnet.launch.signals import IS_POSIX, require_posix
from alexnet.model.tracing import Trace
from alexnet.parallel.auto import Devices, quickest
from alexnet.parallel.plan import Plan
from alexnet.parallel.planner import Planner
from alexnet.parallel.strategy import DATA, SINGLE, STANDARD, STRATEGIES, Strategy
from alexnet.settings.fields import NonNegativeFloat, PositiveInt, settings
from alexnet.system.devices import DTYPES, Precision


@settings
class ParallelConfig:
    """The `parallel` keys. Their values and meanings are in `conf/parallel/`."""

    name: str
    world_size: Annotated[PositiveInt, Field(le=1024)] | None
    timeout: Annotated[NonNegativeFloat, Field(ge=1)]
    backend: Literal["auto", "gloo"]
    cut: str | None = None
    micro_batches: PositiveInt | None = None
    cores_per_rank: PositiveInt | None = None
    link: Annotated[NonNegativeFloat, Field(gt=0)] | None = None

    def __post_init__(self) -> None:
        require_choice("parallel", self.name, [*STRATEGIES, "auto"])

    def under(self, strategy: str, world_size: int | None = None) -> Self:
        """These settings for another strategy. Only data, hybrid and auto keep `world_size`."""
        inherited = self.world_size if strategy in ("data", "hybrid", "auto") else None
        return replace(self, name=strategy, world_size=world_size or inherited)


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
