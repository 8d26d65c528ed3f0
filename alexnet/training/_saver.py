"""Writing a run's checkpoints from a thread, so that the device does not wait for the disk."""

import shutil
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from alexnet.files import atomic_write
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.folder import RunFolder
from alexnet.training.journal import Journal


class Saver:
    """If a write fails in the thread, the next `save`, `wait` or `has_just_finished` raises."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._thread: ThreadPoolExecutor | None = None
        self._pending: Future[None] | None = None
        self._snapshot: Checkpoint | None = None

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Within the block, `save` returns at once. However the block ends, the write ends too."""
        try:
            with ThreadPoolExecutor(1, "alexnet-save") as self._thread:
                yield
        finally:
            self._thread = None
        self.wait()

    def leave_background(self) -> None:
        """Write the next saves in the caller's thread, where Ctrl-C can interrupt them."""
        self._thread = None

    def save(self, snapshot: Checkpoint, journal: Journal, is_best: bool) -> None:
        self.wait()
        snapshot.log_sizes = journal.sizes()
        if self._thread:
            self._snapshot = snapshot
            self._pending = self._thread.submit(self._write, snapshot, journal, is_best)
        else:
            self._write(snapshot, journal, is_best)

    def wait(self) -> None:
        pending, self._pending, self._snapshot = self._pending, None, None
        if pending:
            pending.result()

    def has_just_finished(self) -> bool:
        if is_done := bool(self._pending and self._pending.done()):
            self.wait()
        return is_done

    @property
    def snapshot_bytes(self) -> int:
        """Of the tensors that are held until the write is seen to have finished."""
        parts = (self._snapshot.model, self._snapshot.momentum) if self._snapshot else ()
        return sum(tensor.nbytes for part in parts for tensor in part.values())

    def _write(self, snapshot: Checkpoint, journal: Journal, is_best: bool) -> None:
        folder = self._folder
        journal.flush()  # a checkpoint must not count on log lines that a power cut could lose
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
