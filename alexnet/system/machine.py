"""The hardware, versions and commit that a figure was measured with."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
import torch


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    with suppress(OSError, ValueError):  # no such file, or no quota
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return cores


def cores_for(ranks: int) -> int:
    """torchrun and our launcher say how many ranks share the cores, and srun what each may use."""
    share = usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    share = min(share, int(os.environ.get("SLURM_CPUS_PER_TASK", share)))
    return max(1, min(ranks * share, usable_cores()))


def describe_machine() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in ("alexnet", "torch", "torchvision", "numpy", "pillow", "hydra-core"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    # A GPU behind too old a driver is counted, but cannot be asked for its name.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {
        "cpu": cpu_name(),
        "cpu_instructions": torch.backends.cpu.get_cpu_capability(),
        "cores": usable_cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30, 1),
        "gpus": [torch.cuda.get_device_name(i) for i in range(gpus)],
        "system": f"{platform.system()} {platform.machine()}",
        "versions": versions,
        "commit": _commit(),
    }


def summarise_machine(machine: dict[str, Any], device: str = "cpu") -> str:
    """One line from `describe_machine`, to stand beside a figure."""
    if device == "cuda":
        hardware = f"{len(machine['gpus'])} × {machine['gpus'][0]}"
    else:
        hardware = f"{_cores(machine['cores'])} of {machine['cpu']} ({machine['cpu_instructions']})"
    return f"{hardware}, torch {machine['versions']['torch']}"


def describe_code(machine: dict[str, Any]) -> str:
    """Its commit, or outside a clone its version."""
    version = f"version {machine['versions'].get('alexnet', 'unknown')}"
    return f"commit {machine['commit']}" if machine["commit"] else version


def count_devices(
    machine: dict[str, Any], device: str, ranks: int, cores_per_rank: int | None = None
) -> int:
    """That a job used. A CPU is one device, unless each rank had cores of its own."""
    if device == "cuda":
        return min(ranks, len(machine["gpus"]))
    return ranks if cores_per_rank else 1


def describe_cores(device: str, cores_per_rank: int | None) -> str:
    """To follow `summarise_machine`."""
    if device == "cuda":
        return ""
    if not cores_per_rank:
        return ", with the cores divided among a strategy's ranks"
    return f", with {_cores(cores_per_rank)} for each rank"


def _cores(count: int) -> str:
    return f"{count} core{'s' * (count > 1)}"


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()


def _commit() -> str | None:
    clone = Path(__file__).resolve().parents[2]
    if not (clone / ".git").exists():  # installed: a repository further up would be the user's
        return None
    with suppress(OSError):
        command = ["git", "--no-optional-locks", "-C", str(clone), "rev-parse", "--short", "HEAD"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    return None
