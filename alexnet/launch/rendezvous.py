"""Starting a rank, and bringing the ranks together in a process group."""

import logging
import math
import os
import re
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from datetime import timedelta

import torch
import torch.distributed as dist

from alexnet.errors import UserError, require
from alexnet.launch.environment import RankInfo
from alexnet.launch.signals import require_posix
from alexnet.parallel.collectives import Ranks
from alexnet.system.console import log_to_console
from alexnet.system.devices import open_device

EXCHANGE_ADVICE = (
    "On GPUs, peer-to-peer copies may be blocked (IOMMU, ACS): try NCCL_P2P_DISABLE=1, "
    "and run python -m alexnet.doctor."
)


@contextmanager
def start_rank(
    info: RankInfo, device: str, timeout: float, backend: str = "auto", deterministic: bool = False
) -> Iterator[Callable[[], Ranks]]:
    """How every command starts a rank, under every launcher.

    The block prepares for as long as it needs, and then calls the yielded function to join the
    process group. If one of them fails before that, the block ends with the cause.
    """
    if info.rank > 0:
        log_to_console(logging.ERROR)
    with explained_failures(), ExitStack() as stack:
        rendezvous = Rendezvous(info, timeout)
        stack.enter_context(rendezvous.watched())

        def join_group() -> Ranks:
            opened = open_device(device, info.local_rank, deterministic)
            if opened.type == "cpu":
                stack.enter_context(batch_scheduling())
            return stack.enter_context(rendezvous.join(opened, backend))

        yield join_group


@contextmanager
def batch_scheduling() -> Iterator[None]:
    """Put this thread, and those that it starts, under Linux's SCHED_BATCH policy.

    Under the default policy, a thread that wakes preempts the one that is running. On a rank with
    one core, gloo's threads then stall a small exchange for a whole time slice.
    """
    with ExitStack() as stack:
        with suppress(AttributeError, OSError):  # the system lacks the policy, or forbids it
            if os.sched_getscheduler(0) == os.SCHED_OTHER:  # any other is the user's choice
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                stack.callback(os.sched_setscheduler, 0, os.SCHED_OTHER, os.sched_param(0))
        yield


class Rendezvous:
    """Connects at once and gathers later, so that the ranks can prepare data in between."""

    def __init__(self, info: RankInfo, timeout: float) -> None:
        self.info, self._timeout = info, timedelta(seconds=timeout)
        if info.size > 1:
            require_posix()
            found = dist.rendezvous(info.rendezvous, info.rank, info.size, timeout=self._timeout)
            store = next(found)[0]
            # Our own launcher has its store in a file, and watches its ranks itself.
            self._is_supervised = info.rendezvous.startswith("file:")
            attempt = _roll_call(store, info, math.inf if self._is_supervised else timeout)
            self._store = dist.PrefixStore(attempt, store)
            self._heartbeat = Heartbeat(self._store, info.rank, info.size, timeout)

    def watched(self) -> AbstractContextManager[None]:
        is_needed = self.info.size > 1 and not self._is_supervised
        return self._heartbeat.running() if is_needed else nullcontext()

    @contextmanager
    def join(self, device: torch.device, backend: str = "auto") -> Iterator[Ranks]:
        rank, size = self.info.rank, self.info.size
        if size == 1:
            yield Ranks(device)
            return
        self._store = dist.PrefixStore("meeting", self._store)  # fresh keys for each
        self._store.add("ready", 1)
        while self._store.add("ready", 0) < size:  # however long the others prepare
            self._heartbeat.check()
            time.sleep(0.02)
        self._heartbeat.end()
        nccl = device.type == "cuda" and backend == "auto"
        dist.init_process_group(
            "nccl" if nccl else "gloo",
            store=self._store,
            rank=rank,
            world_size=size,
            timeout=self._timeout,
            device_id=device if nccl else None,
        )
        ranks = Ranks(device, rank, size, self._timeout)
        _check_exchange(ranks, self._timeout.total_seconds())
        yield ranks
        # Not after a failure: the peers would report a lost connection before the cause is known.
        dist.destroy_process_group()


def _roll_call(store: dist.Store, info: RankInfo, timeout: float) -> str:
    """Agree on a name for this attempt.

    torchrun keeps its store across restarts, with the addresses of ranks that have died. So the
    first rank opens a new attempt, and echoes a token from each of the others.
    """
    deadline = time.monotonic() + timeout

    def pause() -> None:
        if time.monotonic() > deadline:
            raise dist.DistStoreError("Not all ranks have started.")
        time.sleep(0.02)

    if info.rank == 0:
        attempt = f"attempt {store.add('attempts', 1)}"
        peers = [f"{attempt}/{peer}" for peer in range(1, info.size)]
        while not store.check(peers):
            pause()
        for peer in peers:
            store.set(f"{peer}/{store.get(peer).decode()}", "seen")
        return attempt
    token, answered = uuid.uuid4().hex, None
    while not (answered and store.check([f"{answered}/{info.rank}/{token}"])):
        attempt = f"attempt {store.add('attempts', 0)}"
        if attempt != answered:
            store.set(f"{attempt}/{info.rank}", token)
            answered = attempt
        pause()
    return answered


def _check_exchange(ranks: Ranks, timeout: float) -> None:
    """Broken peer-to-peer links hang or deliver zeros. Find out now rather than by the loss."""
    values = torch.full((2**18,), ranks.rank + 1.0, device=ranks.device)
    work = dist.all_reduce(values, async_op=True)
    deadline = time.monotonic() + min(timeout, 60)
    while not work.is_completed():
        if time.monotonic() > deadline:
            raise UserError(f"A test exchange between the ranks hung.\n{EXCHANGE_ADVICE}")
        time.sleep(0.005)
    work.wait()
    require(
        bool((values == sum(range(ranks.size + 1))).all()),
        f"A test exchange between the ranks delivered wrong values.\n{EXCHANGE_ADVICE}",
    )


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
