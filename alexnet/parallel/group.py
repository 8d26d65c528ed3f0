"""Bringing the ranks together in a process group."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist

from alexnet.errors import UserError, require
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.seat import Seat

EXCHANGE_ADVICE = (
    "On GPUs, peer-to-peer copies may be blocked (IOMMU, ACS): try NCCL_P2P_DISABLE=1, "
    "and run python -m alexnet.doctor."
)


class Rendezvous:
    """Connects at once and gathers later, so that the ranks can prepare data in between."""

    def __init__(self, seat: Seat, timeout: float) -> None:
        self.seat, self._timeout = seat, timedelta(seconds=timeout)
        if seat.size > 1:
            found = dist.rendezvous(seat.rendezvous, seat.rank, seat.size, timeout=self._timeout)
            self._store = next(found)[0]

    @contextmanager
    def join(self, device: torch.device, backend: str = "auto") -> Iterator[Ranks]:
        seat = self.seat
        if seat.size == 1:
            yield Ranks(device)
            return
        nccl = device.type == "cuda" and backend == "auto"
        dist.init_process_group(
            "nccl" if nccl else "gloo",
            store=dist.PrefixStore(self._roll_call(), self._store),
            rank=seat.rank,
            world_size=seat.size,
            timeout=self._timeout,
            device_id=device if nccl else None,
        )
        ranks = Ranks(device, seat.rank, seat.size)
        _check_exchange(ranks, self._timeout.total_seconds())
        yield ranks
        # Not after a failure: the peers would report a lost connection before the cause is known.
        dist.destroy_process_group()

    def _roll_call(self) -> str:
        """Wait for all ranks, however long they prepare, and agree on a name for this attempt.

        torchrun keeps its store across restarts, with the addresses of ranks that have died. So the
        first rank opens a new attempt, and echoes a token from each of the others.
        """
        store, rank = self._store, self.seat.rank
        if rank == 0:
            attempt = f"attempt {store.add('attempts', 1)}"
            peers = [f"{attempt}/{peer}" for peer in range(1, self.seat.size)]
            while not store.check(peers):
                time.sleep(0.02)
            for peer in peers:
                store.set(f"{peer}/{store.get(peer).decode()}", "seen")
            return attempt
        token, answered = uuid.uuid4().hex, None
        while not (answered and store.check([f"{answered}/{rank}/{token}"])):
            attempt = f"attempt {store.add('attempts', 0)}"
            if attempt != answered:
                store.set(f"{attempt}/{rank}", token)
                answered = attempt
            time.sleep(0.02)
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
