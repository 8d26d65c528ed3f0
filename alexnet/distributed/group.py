"""Starting a rank, and bringing the ranks together in a process group."""

import logging
import math
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from datetime import timedelta

import torch
import torch.distributed as dist

from alexnet.console import log_to_console
from alexnet.devices import open_device
from alexnet.distributed.environment import RankInfo
from alexnet.distributed.failures import explained_failures
from alexnet.distributed.heartbeat import Heartbeat
from alexnet.distributed.ranks import Ranks
from alexnet.errors import UserError, require
from alexnet.signals import require_posix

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

        def meet() -> Ranks:
            opened = open_device(device, info.local_rank, deterministic)
            return stack.enter_context(rendezvous.join(opened, backend))

        yield meet


class Rendezvous:
    """Connects at once and gathers later, so that the ranks can prepare data in between."""

    def __init__(self, seat: RankInfo, timeout: float) -> None:
        self.seat, self._timeout = seat, timedelta(seconds=timeout)
        if seat.size > 1:
            require_posix()
            found = dist.rendezvous(seat.rendezvous, seat.rank, seat.size, timeout=self._timeout)
            store = next(found)[0]
            # Our own launcher has its store in a file, and watches its ranks itself.
            self._is_supervised = seat.rendezvous.startswith("file:")
            attempt = _roll_call(store, seat, math.inf if self._is_supervised else timeout)
            self._store = dist.PrefixStore(attempt, store)
            self._heartbeat = Heartbeat(self._store, seat.rank, seat.size, timeout)

    def watched(self) -> AbstractContextManager[None]:
        is_needed = self.seat.size > 1 and not self._is_supervised
        return self._heartbeat.running() if is_needed else nullcontext()

    @contextmanager
    def join(self, device: torch.device, backend: str = "auto") -> Iterator[Ranks]:
        rank, size = self.seat.rank, self.seat.size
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
