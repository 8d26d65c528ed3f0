"""The callback that saves a run: after each validation, on a timer, and when a signal stops it."""

import logging
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from alexnet.checkpoint import Checkpoint
from alexnet.errors import Diverged
from alexnet.files import atomic_write, flush_to_disk
from alexnet.records import Validation
from alexnet.signals import Stopped, StopRequest
from alexnet.training.callbacks import Callback
from alexnet.training.events import EventWriter
from alexnet.training.folder import RunFolder
from alexnet.training.guards import diverged
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)


class Checkpointer(Callback):
    """While the trainer fits, a thread writes the files, so the device does not wait for the disk.

    If such a write fails, the next pause or save raises its error.
    """

    def __init__(self, trainer: Trainer, folder: RunFolder, stop: StopRequest) -> None:
        self._trainer, self._ranks, self._folder, self._stop = trainer, trainer.ranks, folder, stop
        self._saved_at = time.monotonic()
        self._thread: ThreadPoolExecutor | None = None
        self._writing: tuple[Future[None], Checkpoint] | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with ThreadPoolExecutor(1, "alexnet-save") as self._thread:
                if self._trainer.steps_done == 0:
                    self._keep_initial_net()
                yield
        except Diverged as error:
            self._wait()
            self._ranks.barrier()  # a rank that left earlier could get the first one killed
            last = self._folder.last
            kept = f"{last} is as it was." if last.exists() else "Nothing is saved."
            raise Diverged(f"{error}\n{kept}") from None
        finally:
            self._thread = None
        self._wait()

    def on_pause(self) -> None:
        if self._writing and self._writing[0].done():
            self._wait()
            self._trainer.meter.forget_other_work()
        interval = 60 * self._trainer.config.train.checkpoint_minutes
        self._vote(is_due=time.monotonic() - self._saved_at >= interval)

    def on_validation_batch_end(self) -> None:
        self._vote(is_due=False)  # schedulers kill a job half a minute after their signal

    def on_validation_end(self, record: Validation) -> None:
        best = min(self._trainer.history, key=lambda each: each["top1_error"])
        self.save(is_best=record is best)

    def _keep_initial_net(self) -> None:
        if 0 in self._trainer.config.train.keep_epochs:
            snapshot = self._trainer.checkpoint()
            if self._ranks.is_first:
                snapshot.save(self._folder.kept(0))

    def _vote(self, is_due: bool) -> None:
        """Ranks have their own clocks and get signals at different times, so they must agree."""
        votes = self._ranks.all_gather_object((self._stop.signal_number, is_due))
        signals, timers = zip(*votes, strict=True)
        if any(signals):
            self._thread = None  # the main thread saves, so that a second Ctrl-C can interrupt it
            self.save()
            step = self._trainer.steps_done
            logger.info(f"Stopped after step {step}, and saved {self._folder.last}.")
            self._ranks.barrier()
            raise Stopped(max(signals))
        if any(timers):
            self.save()

    def save(self, is_best: bool = False) -> None:
        trainer = self._trainer
        is_finite = all(each.isfinite().all() for each in trainer.net.parameters())
        if not all(self._ranks.all_gather_object(is_finite)):
            raise diverged(f"The weights are no longer finite after step {trainer.steps_done}")
        self._wait()  # so that only one snapshot is in memory
        snapshot = trainer.checkpoint()
        trainer.notify("on_save", snapshot)
        held_bytes = 0
        if self._ranks.is_first and self._thread:
            self._writing = self._thread.submit(self._write, snapshot, is_best), snapshot
            held_bytes = snapshot.nbytes
        elif self._ranks.is_first:
            self._write(snapshot, is_best)
        del snapshot
        trainer.meter.forget_other_work(held_bytes)
        self._saved_at = time.monotonic()

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing[0].result()

    def _write(self, snapshot: Checkpoint, is_best: bool) -> None:
        folder = self._folder
        # A checkpoint must not count on log lines that a power cut could lose.
        for log in (folder.steps, *EventWriter.files(folder.tensorboard)):
            if log.name in snapshot.log_sizes:
                flush_to_disk(log)
        epoch, rest = divmod(snapshot.step, self._trainer.steps_per_epoch)
        if epoch in self._trainer.config.train.keep_epochs and not rest:
            snapshot.save(folder.kept(epoch))
        if not is_best:
            snapshot.save(folder.last, keep_old_as=folder.previous)
            return
        # best.pt goes first: a run killed between the two repeats these steps and writes both.
        snapshot.save(folder.best)
        # Unlike a hard link, a copy survives damage to the other file.
        with (
            atomic_write(folder.last, keep_old_as=folder.previous) as copy,
            folder.best.open("rb") as best,
        ):
            shutil.copyfileobj(best, copy, 2**24)
