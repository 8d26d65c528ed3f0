"""Writing a run's checkpoints, on a thread, so that the device does not wait for the disk."""

import shutil
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.system.files import atomic_write, flush_to_disk


class Saver:
    """If a write fails, the next call raises its error. Without a folder, nothing is written."""

    def __init__(self, folder: RunFolder | None, minutes: float, kept: Mapping[int, int]) -> None:
        """A save is due every so many `minutes`. `kept` has the epochs to keep, by their steps."""
        self._folder, self._minutes, self._kept = folder, minutes, kept
        self._saved_at = time.monotonic()
        self._thread = ThreadPoolExecutor(1, "alexnet-save")
        self._writing: Future[None] | None = None

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self._minutes

    def save(self, snapshot: Checkpoint, is_best: bool, in_background: bool) -> None:
        if self._folder and in_background:
            self._writing = self._thread.submit(self._write, self._folder, snapshot, is_best)
        elif self._folder:
            self._write(self._folder, snapshot, is_best)
        self._saved_at = time.monotonic()

    def keep(self, snapshot: Checkpoint) -> None:
        """Write it as `epoch-N.pt`, if it ends one of `train.keep_epochs`."""
        if self._folder and snapshot.step in self._kept:
            snapshot.save(self._folder.kept(self._kept[snapshot.step]))

    def check(self) -> None:
        if self._writing and self._writing.done():
            self.wait()

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def close(self) -> None:
        with self._thread:
            self.wait()

    def _write(self, folder: RunFolder, snapshot: Checkpoint, is_best: bool) -> None:
        flush_to_disk(folder.steps)
        self.keep(snapshot)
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
