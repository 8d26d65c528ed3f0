"""Starting a job's ranks on this machine, and leaving none behind however the job ends.

Each rank is a fresh interpreter that receives its work through a pipe. It never sees the command
line, so it cannot repeat a sweep or a script, and nothing is forked after CUDA has started.
"""

import codecs
import io
import linecache
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO, TypeVar

import torch

from alexnet.errors import UserError, require
from alexnet.launch.environment import RankInfo
from alexnet.launch.pickling import pickled
from alexnet.launch.rendezvous import LostPeerError
from alexnet.launch.signals import STOP_SIGNALS, Stopped, StopRequest, require_posix, stop_requests
from alexnet.system.console import IN_NOTEBOOK, in_notebook, log_to_console
from alexnet.system.devices import matmul_precisions, set_matmul_precisions
from alexnet.system.machine import usable_cores

T = TypeVar("T")

_SECONDS_FOR_THE_CAUSE = 3

# Until a rank has work to save, Ctrl-C ends it without a traceback.
_RANK_PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = sys.argv[2:]
from alexnet.launch.processes import serve
serve(int(sys.argv[1]))
"""


def launch(
    work: Callable[..., T],
    size: int,
    time_limit: float = math.inf,
    cores_per_rank: int | None = None,
    answer: Callable[..., object] | None = None,
) -> T:
    """Run `work(info)` in `size` new processes. Return the first one's result, or raise the cause.

    With `answer`, the call is `work(info, ask)`, and `ask` calls `answer` in this process.
    """
    require_posix()
    pickled_work = pickled(work)
    deadline = time.monotonic() + time_limit
    if cores_per_rank:
        require_cores(size, cores_per_rank)
    threads = cores_per_rank or max(1, min(torch.get_num_threads(), usable_cores()) // size)
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    env = {"GLOO_SOCKET_IFNAME": loopback, **os.environ, "OMP_NUM_THREADS": str(threads)}
    env["LOCAL_WORLD_SIZE"] = str(size)
    env.pop("MKL_NUM_THREADS", None)  # it would outrank OMP_NUM_THREADS
    # A notebook shows only what its own process prints, so the ranks' output is passed on.
    output = subprocess.PIPE if in_notebook() else None
    env |= {IN_NOTEBOOK: "1", "PYTHONUNBUFFERED": "1"} if output else {}
    with ExitStack() as stack:
        request = stack.enter_context(stop_requests())
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="alexnet-"))
        ranks: dict[Connection, subprocess.Popen[bytes]] = {}
        for rank in range(size):
            ours, theirs = Pipe()
            command = [sys.executable, "-c", _RANK_PROGRAM, str(theirs.fileno()), *sys.path]
            with theirs:
                process = subprocess.Popen(
                    command, env=env, pass_fds=[theirs.fileno()], stdout=output, stderr=output
                )
            for source, target in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
                if source:
                    relay = threading.Thread(target=_pass_on, args=(source, target), daemon=True)
                    relay.start()
                    stack.callback(relay.join, timeout=1)
            stack.enter_context(ours)
            stack.callback(process.wait)
            stack.callback(process.kill)
            ranks[ours] = process
            if cores_per_rank:
                pin(process.pid, rank, cores_per_rank)
        # A notebook's cells have no files, from which a rank's traceback could quote its lines.
        cells = {k: v for k, v in linecache.cache.copy().items() if len(v) > 1 and v[1] is None}
        for rank, pipe in enumerate(ranks):
            info = RankInfo(rank, size, rank, size, f"file://{folder}/rendezvous")
            with suppress(OSError):  # a rank that has died already is reported below
                pipe.send((pickled_work, info, answer is not None, cells, matmul_precisions()))
        result: T = _supervise(ranks, request, deadline, answer)
        return result


def _pass_on(source: io.BufferedReader, target: TextIO) -> None:
    with source:
        for text in codecs.iterdecode(iter(source.read1, b""), "utf-8", "replace"):
            target.write(text)


def _supervise(
    ranks: dict[Connection, "subprocess.Popen[bytes]"],
    request: StopRequest,
    deadline: float,
    answer: Callable[..., object] | None,
) -> Any:
    pipes, passed_on, patience = list(ranks), False, math.inf
    outcomes: dict[Connection, Any] = {}
    while len(outcomes) < len(pipes):
        require(time.monotonic() < deadline, "The ranks did not finish within the time limit.")
        if request.signal_number and not passed_on:
            passed_on = True
            for process in ranks.values():
                process.send_signal(request.signal_number)
        ready = wait([pipe for pipe in pipes if pipe not in outcomes], timeout=0.1)
        # Hear all before judging: a dead rank is the cause, and its peers' errors are effects.
        for rank, pipe in enumerate(pipes):
            if pipe in ready:
                try:
                    outcomes[pipe] = pipe.recv()
                except (EOFError, OSError):
                    raise _death(rank, ranks[pipe].wait(), request) from None
                if answer and isinstance(outcomes[pipe], _Question):
                    _reply(pipe, answer, outcomes.pop(pipe))
        for outcome in outcomes.values():
            if isinstance(outcome, Stopped):
                raise Stopped(request.signal_number or outcome.signal)
            if isinstance(outcome, LostPeerError):
                # A dying rank's connections can close before its pipe does.
                patience = min(patience, time.monotonic() + _SECONDS_FOR_THE_CAUSE)
            elif isinstance(outcome, BaseException):
                raise outcome
        if time.monotonic() > patience:
            break
    for outcome in outcomes.values():
        if isinstance(outcome, LostPeerError):
            raise outcome
    return outcomes[pipes[0]]


class _Question(tuple[object, ...]):
    """The arguments of a rank's call of `ask`."""


def _reply(pipe: Connection, answer: Callable[..., object], question: _Question) -> None:
    try:
        reply = answer(*question)
    except Exception as error:
        with suppress(EOFError, OSError):  # the rank ends by itself, and so completes its save
            pipe.send(RuntimeError(f"A callback raised {error!r}."))
            pipe.recv()
        raise
    with suppress(OSError):
        pipe.send(reply)


def _death(rank: int, status: int, request: StopRequest) -> BaseException:
    if -status in STOP_SIGNALS:  # before its first step, or after its save
        return Stopped(request.signal_number or -status)
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited ({status})"
    hints: dict[int, str] = {
        signal.SIGKILL: " The machine may have run out of memory.",
        signal.SIGABRT: " NCCL does that when a peer has not answered within parallel.timeout.",
    }
    hint = hints.get(-status, "")
    return UserError(f"Rank {rank} {cause}, so the other ranks were stopped.{hint}")


def serve(descriptor: int) -> None:
    """A rank's main function."""
    pipe = Connection(descriptor)
    pickled_work, info, may_ask, cells, precisions = pipe.recv()
    set_matmul_precisions(*precisions)
    linecache.cache.update(cells)
    replies: SimpleQueue[object] = SimpleQueue()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while True:
                replies.put(pipe.recv())
        os._exit(1)  # the launcher has died

    def ask(*question: object) -> object:
        pipe.send(_Question(question))
        if isinstance(reply := replies.get(), Exception):
            raise reply
        return reply

    watcher = threading.Thread(target=listen, daemon=True)
    watcher.start()
    log_to_console(logging.INFO if info.rank == 0 else logging.ERROR)
    try:
        outcome = pickle.loads(pickled_work)(info, *[ask] * may_ask)
    except (UserError, Stopped, KeyboardInterrupt) as error:
        outcome = error
    except OSError as error:  # a command prints its message, and a script also this note
        error.add_note(f"Rank {info.rank} failed:\n{traceback.format_exc()}")
        outcome = error
    except Exception:
        outcome = RuntimeError(f"Rank {info.rank} failed:\n{traceback.format_exc()}")
    sys.stdout.flush()
    with suppress(OSError):
        pipe.send(outcome)
    watcher.join()  # keep the connections open, so that no peer fails for want of them


def require_cores(ranks: int, cores_per_rank: int) -> None:
    require(
        ranks * cores_per_rank <= usable_cores(),
        f"{ranks} ranks with parallel.cores_per_rank={cores_per_rank} need "
        f"{ranks * cores_per_rank} cores, and there are {usable_cores()}.\n"
        "parallel.cores_per_rank=null lets the ranks share them.",
    )


def pin(process: int, rank: int, cores_per_rank: int) -> None:
    """macOS cannot pin. There a rank only keeps to that number of threads."""
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0), key=lambda core: (_is_second_thread(core), core))
        os.sched_setaffinity(process, cores[rank * cores_per_rank :][:cores_per_rank])


def _is_second_thread(core: int) -> bool:
    """Two hardware threads of one core are no two devices, so they are handed out last."""
    with suppress(OSError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
        return siblings.read_text().replace("-", ",").split(",")[0].strip() != str(core)
    return False
