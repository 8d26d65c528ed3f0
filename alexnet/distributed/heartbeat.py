"""Until the ranks have met, nothing else tells one of them that another has failed.

srun lets the other tasks run on, and no time limit will do, since preparing the data may take
hours. So each rank sends a heartbeat through the store, and leaves the cause there if it fails.
"""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch.distributed as dist

from alexnet.errors import UserError

SECONDS_BETWEEN_BEATS = 0.5
SECONDS_TO_READ_THE_CAUSE = 5


class _PeerFailed(BaseException):
    """No `Exception`, which the interrupted code might take for a fault of its own."""


class Heartbeat:
    def __init__(self, store: dist.Store, rank: int, size: int, timeout: float) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._over = threading.Event()
        self._cause: str | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        """Tell the others if the block fails, and interrupt it if one of them does."""
        may_interrupt = threading.current_thread() is threading.main_thread()
        if may_interrupt:
            previous = signal.signal(signal.SIGALRM, lambda *_: self.check())
        thread = threading.Thread(target=self._watch, args=(may_interrupt,), daemon=True)
        thread.start()
        try:
            yield
        except BaseException as error:
            if not self._over.is_set():
                self._over.set()
                self._leave(self._cause or f"Rank {self._rank} failed: {str(error) or repr(error)}")
            if isinstance(error, _PeerFailed):
                raise UserError(self._cause) from None
            raise
        finally:
            self._over.set()
            thread.join()
            if may_interrupt:
                signal.signal(signal.SIGALRM, previous)

    def check(self) -> None:
        if self._cause and not self._over.is_set():
            raise _PeerFailed

    def end(self) -> None:
        """The ranks have met. From here on, their connections show a failure."""
        self._over.set()

    def _watch(self, may_interrupt: bool) -> None:
        try:
            self._cause = self._wait_for_a_failure()
        except dist.DistError:
            self._cause = "Rank 0, through which the ranks meet, has died or cannot be reached."
        if self._cause and may_interrupt:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)

    def _wait_for_a_failure(self) -> str | None:
        store, neighbour = self._store, (self._rank + 1) % self._size
        beats, heard_at = 0, time.monotonic()
        while not self._over.wait(SECONDS_BETWEEN_BEATS):
            store.add(f"beats/{self._rank}", 1)
            if store.check(["cause"]):
                return store.get("cause").decode()
            if (latest := store.add(f"beats/{neighbour}", 0)) > beats:
                beats, heard_at = latest, time.monotonic()
            elif time.monotonic() - heard_at > self._timeout:
                return (
                    f"Rank {neighbour} has died or frozen: it gave no sign of life for "
                    f"parallel.timeout={self._timeout:g} seconds. It may have run out of memory."
                )
        return None

    def _leave(self, cause: str) -> None:
        with suppress(dist.DistError):
            self._store.compare_set("cause", "", cause.encode(errors="replace").decode())
            self._store.add("left", 1)
            # The store lives in the first rank's process.
            deadline = time.monotonic() + SECONDS_TO_READ_THE_CAUSE * (self._rank == 0)
            while time.monotonic() < deadline and self._store.add("left", 0) < self._size:
                time.sleep(0.05)
