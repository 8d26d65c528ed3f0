"""Saving a run, and stopping it safely. All ranks must make each call here together."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn

from alexnet.custom.watch import require_equal_replicas
from alexnet.errors import Diverged
from alexnet.launch.signals import Stopped, StopRequest
from alexnet.parallel.context import ParallelContext
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.meter import Meter
from alexnet.runs.saving import Saver
from alexnet.system.devices import is_asynchronous
from alexnet.training.config import RunConfig
from alexnet.training.reporting.logs import FileLog

logger = logging.getLogger(__name__)


@dataclass
class Keeper:
    config: RunConfig
    context: ParallelContext
    net: nn.Module
    meter: Meter
    checkpoint: Callable[[], Checkpoint]  # takes a snapshot of the run
    folder: RunFolder | None
    files: FileLog
    saver: Saver
    stop: StopRequest

    def save_or_stop_if_asked(self, step: int, is_due: bool = False) -> None:
        """Ranks have their own clocks and get signals at different times, so they take a vote."""
        ranks = self.context.ranks
        self.saver.check()
        votes = torch.zeros(2, ranks.size, dtype=torch.int64)  # a column for each rank
        votes[:, ranks.rank] = torch.tensor([self.stop.signal_number or 0, is_due])
        if ranks.size > 1:
            votes = ranks.all_reduce(votes.to(ranks.device))
        signals, timers = votes.tolist()
        if any(signals):
            self.save(step, in_background=False)  # so that a second Ctrl-C can interrupt it
            if self.folder and self.config.train.save:
                logger.info(f"Stopped after step {step}, and saved {self.folder.last}.")
            ranks.barrier()
            raise Stopped(max(signals))
        if any(timers):
            self.save(step)

    def save(
        self,
        step: int,
        is_best: bool = False,
        plot_weights: bool = False,
        in_background: bool = True,
    ) -> None:
        ranks = self.context.ranks
        is_finite = all(each.isfinite().all() for each in self.net.parameters())
        if not all(ranks.all_gather_object(is_finite)):
            self._diverge(f"The weights are no longer finite after step {step}")
        require_equal_replicas(self.net, self.context)
        if self.config.train.save:
            self._write(is_best, plot_weights, in_background)
        self.meter.forget_other_work()

    def _write(self, is_best: bool, plot_weights: bool, in_background: bool) -> None:
        self.saver.wait()  # so that only one snapshot is in memory
        snapshot = self.checkpoint()
        if plot_weights:
            self.files.weights(snapshot)
        self.files.flush()  # a checkpoint must not count on log lines that could be lost
        on_gpu = is_asynchronous(self.context.ranks.device)
        # On cores that stand in for a GPU, writing would take its time from the next steps.
        in_background &= on_gpu or not self.config.parallel.cores_per_rank
        self.saver.save(snapshot, is_best, in_background)

    def require_finite(self, loss: float, title: str, step: int) -> None:
        if not math.isfinite(loss):
            self._diverge(f"{title} is {loss} at step {step}")

    def _diverge(self, what: str) -> None:
        self.saver.wait()
        self.context.ranks.barrier()  # a rank that left earlier could get the first one killed
        last = self.folder.last if self.folder else None
        raise Diverged(
            f"{what}, so the run has stopped.\n"
            "In a new run_dir, lower recipe.lr, or warm it up with recipe.scale_lr=true; "
            "in place of precision=fp16, use bf16 or fp32.\n"
            + (f"{last} is as it was." if last and last.exists() else "Nothing is saved.")
        )
