"""The folder of a run that is given none."""

import os
import re
from datetime import datetime
from itertools import chain, count
from pathlib import Path

import psutil


def default_run_dir() -> Path:
    """A new folder; under SLURM or torchrun, one that a requeue or a restart will find again."""
    env, runs = os.environ, Path("runs")
    if "SLURM_JOB_ID" in env and "SLURM_STEP_NUM_TASKS" in env and "SLURM_PTY_PORT" not in env:
        return runs / f"slurm-{env['SLURM_JOB_ID']}.{env.get('SLURM_STEP_ID', 0)}"
    if (job := env.get("TORCHELASTIC_RUN_ID", "none")) != "none":
        return runs / f"torchrun-{re.sub(r'[^A-Za-z0-9_.-]', '_', job)}"
    if "TORCHELASTIC_RUN_ID" in env:  # a job without a name: its agent outlives the restarts
        agent = psutil.Process(os.getppid())
        started = datetime.fromtimestamp(agent.create_time())
        return runs / f"torchrun-{started:%Y-%m-%d}-{agent.pid}"
    name = f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{os.getpid()}"
    names = chain([name], (f"{name}-{n}" for n in count(2)))  # for several runs within a second
    return next(runs / each for each in names if not (runs / each).exists())
