"""`parallel=auto`: of all that can run, the quickest that fits the memory, by a rough estimate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import psutil
import torch

from alexnet.parallel.costs import plan_costs
from alexnet.parallel.plan import Plan

# Nominal figures. Only their ratios matter, and only to tell large differences.
FLOPS_PER_MULTIPROCESSOR = {2: 1e12, 4: 2e11, 8: 5e10}  # by the size of the type
GPU_LINK = 32e9  # bytes per second of PCIe 4.0 ×16
GPU_LAUNCH_SECONDS = 3e-3  # the least for a pass over several GPUs, by its many small launches
CPU_FLOPS, CPU_LINK = 5e10, 1e9
WORTH_MORE_RANKS = 0.9  # they must bring a step down to this share of its time


@dataclass(frozen=True)
class Devices:
    count: int
    memory_bytes: float  # for each rank
    flops: float
    link: float
    launch_seconds: float = 0.0

    @classmethod
    def at_hand(cls, device_type: str, dtype: torch.dtype, local_ranks: int) -> Self:
        if device_type == "cpu":  # one process already uses every core
            return cls(1, psutil.virtual_memory().total / local_ranks, CPU_FLOPS, CPU_LINK)
        gpus = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
        multiprocessors = min(each.multi_processor_count for each in gpus)
        flops = multiprocessors * FLOPS_PER_MULTIPROCESSOR[dtype.itemsize]
        memory = min(each.total_memory for each in gpus)
        return cls(len(gpus), memory, flops, GPU_LINK, GPU_LAUNCH_SECONDS)


@dataclass(frozen=True)
class _Estimate:
    plan: Plan
    seconds: float
    memory_bytes: int
    bytes_sent: int

    def __str__(self) -> str:
        return (
            f"{1000 * self.seconds:,.1f} ms a step, {self.memory_bytes / 1e9:.1f} GB and "
            f"{self.bytes_sent / 1e6:,.0f} MB sent per rank"
        )


def quickest(plans: Sequence[Plan], devices: Devices, batch_size: int, dtype: torch.dtype) -> Plan:
    """Choose one of `plans`, which come in order of size, and give it its `reason`."""

    def estimate(plan: Plan) -> _Estimate:
        costs = plan_costs(plan, batch_size, dtype)
        computing = max(each.flops for each in costs.ranks) / devices.flops
        sent = max(each.bytes_sent for each in costs.ranks)
        if plan.cuts:
            computing = sum(each.flops for each in costs.ranks) / plan.size / devices.flops
            computing /= 1 - costs.idle_share
        issuing = devices.launch_seconds * plan.micro_batches * (plan.size > 1)
        seconds = max(computing, issuing) + sent / devices.link
        return _Estimate(plan, seconds, max(each.memory_bytes for each in costs.ranks), sent)

    every = [estimate(plan) for plan in plans]
    fits = [each for each in every if each.memory_bytes <= devices.memory_bytes]
    memory = f"{devices.memory_bytes / 1e9:.1f} GB"
    if not fits:
        chosen = min(every, key=lambda each: each.memory_bytes)
        why = f"nothing is likely to fit into {memory}, and this needs the least memory"
        why += " (a lower train.batch_size needs less)"
    else:
        limit = min(each.seconds for each in fits) / WORTH_MORE_RANKS
        close = (each for each in fits if each.seconds <= limit)
        chosen = min(close, key=lambda each: (each.plan.size, each.seconds))
        best = min(every, key=lambda each: each.seconds)
        if plans[-1].size == devices.count == 1:
            return replace(chosen.plan, reason="there is one device to compute on.")
        if best not in fits:
            why = f"it is the quickest that fits into {memory}, which {best.plan} would not"
        elif chosen.plan.size < plans[-1].size:
            why = f"more of the {devices.count} GPUs would gain little at this train.batch_size"
        else:
            why = f"it is the quickest of {len(every)} that can run"
    return replace(chosen.plan, reason=f"{why}. A rough estimate from nominal rates: {chosen}.")
