"""Pinning each rank to CPU cores of its own, which stand in for a GPU."""

import os
from contextlib import suppress
from pathlib import Path

from alexnet.errors import require
from alexnet.machine import usable_cores


def require_cores(ranks: int, cores_per_rank: int) -> None:
    require(
        ranks * cores_per_rank <= usable_cores(),
        f"{ranks} ranks with parallel.cores_per_rank={cores_per_rank} need "
        f"{ranks * cores_per_rank} cores, and there are {usable_cores()}.\n"
        "parallel.cores_per_rank=null lets the ranks share them.",
    )


def pin(process: int, rank: int, cores_per_rank: int) -> None:
    """macOS cannot pin. There a rank only keeps to that number of threads."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0), key=lambda core: (_is_second_thread(core), core))
        os.sched_setaffinity(process, cores[rank * cores_per_rank :][:cores_per_rank])


def _is_second_thread(core: int) -> bool:
    """Two hardware threads of one core are no two devices, so they are handed out last."""
    with suppress(OSError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return siblings.read_text().replace("-", ",").split(",")[0].strip() != str(core)
    return False
