"""The folder of a run that is given none."""

import json
import os
import re
import secrets
import sys
from collections import Counter
from datetime import datetime
from itertools import chain, count
from pathlib import Path

import psutil

from alexnet.system.files import writing

MACHINE = "machine.json"  # which only a run writes
_runs_started: Counter[Path] = Counter()  # by this process, for each launcher's job


def holds_a_run(folder: Path) -> bool:
    return (folder / MACHINE).exists()


def default_run_dir() -> Path:
    """A folder that no other run has. Under SLURM or torchrun, a restart finds it again."""
    job = _launcher_job()
    if job is None:
        return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}-{secrets.token_hex(3)}")
    # One job may start several programs, and each of those several runs. A restart repeats them.
    first = Path("runs", job)
    _runs_started[first.absolute()] += 1
    owner = json.dumps({"command": sys.argv, "run": _runs_started[first.absolute()]})
    folders = chain([first], (Path("runs", f"{job}-{number}") for number in count(2)))
    return next(folder for folder in folders if _claim(folder, owner))


def _launcher_job() -> str | None:
    env = os.environ
    if "SLURM_JOB_ID" in env and "SLURM_STEP_NUM_TASKS" in env and "SLURM_PTY_PORT" not in env:
        return f"slurm-{env['SLURM_JOB_ID']}.{env.get('SLURM_STEP_ID', 0)}"
    if (name := env.get("TORCHELASTIC_RUN_ID", "none")) != "none":
        return f"torchrun-{re.sub(r'[^A-Za-z0-9_.-]', '_', name)}"
    # A job without a name goes by its first node's agent, which outlives the restarts.
    if "TORCHELASTIC_RUN_ID" in env and env.get("GROUP_RANK", "0") == "0":
        agent = psutil.Process(os.getppid())
        return f"torchrun-{datetime.fromtimestamp(agent.create_time()):%Y-%m-%d}-{agent.pid}"
    return None


def _claim(folder: Path, owner: str) -> bool:
    """The first line of the folder's file of claims wins, so ranks that ask at once all agree."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".claims").open("a") as claims:
            claims.write(f"{owner}\n")
    return (folder / ".claims").read_text().splitlines()[0] == owner
