"""Advice in place of PyTorch's tracebacks, for failures of the machine rather than the code."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from alexnet.errors import UserError

SHELL_ADVICE = (
    "\nIn a shell from srun --pty, the other tasks do not run the command. To run it alone, "
    "put SLURM_STEP_NUM_TASKS=1 before it."
)


class LostPeerError(UserError):
    """An effect, whose cause lies on another rank."""


@contextmanager
def explained_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        cause = error.__cause__ or error  # a pipeline's stage wraps what its layers raise
        first_line = re.sub(r"^\[.*?\] ", "", str(cause).partition("\n")[0])[:300]
        if isinstance(cause, torch.OutOfMemoryError) or "can't allocate memory" in first_line:
            raise UserError(
                f"Out of memory: {first_line}\n"
                "Lower train.batch_size or eval.batch_size, use precision=bf16, spread the net "
                "with parallel=split or hybrid, or end other programs on the device."
            ) from error
        if isinstance(error, dist.DistError) or "gloo" in f"{error} {cause}":
            advice = SHELL_ADVICE if "SLURM_PTY_PORT" in os.environ else ""
            raise LostPeerError(
                f"Another rank has died or stopped answering: {first_line}\n"
                "If it is only slow, raise parallel.timeout (seconds). "
                "The same command with the same run_dir resumes." + advice
            ) from error
        raise
