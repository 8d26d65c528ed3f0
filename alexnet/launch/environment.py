"""A process's place among the ranks, and how torchrun and srun announce it."""

import os
import re
from dataclasses import dataclass

import psutil


@dataclass(frozen=True)
class RankInfo:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    gpus_needed: int = 1  # that this process must see, for each local rank to have its own
    rendezvous: str = ""  # a URL that torch.distributed understands


def rank_from_environment() -> RankInfo | None:
    """The rank that torchrun or srun gave this process, if one of them started it."""
    env = os.environ
    if "RANK" in env and "WORLD_SIZE" in env and "MASTER_ADDR" in env:
        local_rank = int(env.get("LOCAL_RANK", 0))
        local_size = int(env.get("LOCAL_WORLD_SIZE", local_rank + 1))
        return RankInfo(int(env["RANK"]), int(env["WORLD_SIZE"]), local_rank, local_size, "env://")
    # SLURM_NTASKS is also set in a batch script that never calls srun. This one is not.
    if int(env.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _is_typed_in_a_shell():
        host = env.get("MASTER_ADDR") or first_host(env["SLURM_STEP_NODELIST"])
        step = int(env["SLURM_JOB_ID"]) * 16 + int(env.get("SLURM_STEP_ID", 0))
        port = env.get("MASTER_PORT") or 20000 + step % 10000
        local_rank = int(env["SLURM_LOCALID"])
        return RankInfo(
            rank=int(env["SLURM_PROCID"]),
            size=int(env["SLURM_STEP_NUM_TASKS"]),
            local_rank=local_rank,
            gpus_needed=1 if "SLURM_GPUS_PER_TASK" in env else local_rank + 1,
            rendezvous=f"tcp://{host}:{port}",
        )
    return None


def _is_typed_in_a_shell() -> bool:
    """Under `srun --pty bash`, the step's other tasks do not run what is typed.

    An srun within that shell passes SLURM_PTY_PORT on, but gives its tasks no terminal.
    """
    is_the_task = os.environ.get("SLURM_TASK_PID") == str(os.getpid())
    return "SLURM_PTY_PORT" in os.environ and not is_the_task and bool(psutil.Process().terminal())


def first_host(node_list: str) -> str:
    """The first name in a SLURM list such as `gpu[07-09,12],cpu1`."""
    return re.sub(r"\[(\w+)[^]]*\]", r"\1", node_list).split(",")[0]
