"""Signals that ask a run to stop, noted so that it can stop between two steps."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from alexnet.errors import require
from alexnet.system.files import IS_POSIX

STOP_SIGNALS = (
    *(signal.SIGINT, signal.SIGTERM),
    *((signal.SIGUSR1, signal.SIGUSR2) if IS_POSIX else ()),
)


def require_posix() -> None:
    require(
        IS_POSIX,
        "Starting ranks needs the signals and pipes of Linux or macOS; on Windows, use WSL.\n"
        "Without them, train and evaluate with parallel=single.",
    )


class Stopped(BaseException):
    """A signal stopped the run. Like `KeyboardInterrupt`, it ends a whole sweep."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = signal.Signals(signal_number)


@dataclass
class StopRequest:
    signal_number: int = 0  # 0 until a signal comes
    since: float = 0.0


@contextmanager
def stop_requests() -> Iterator[StopRequest]:
    request = StopRequest()

    def note(number: int, _frame: object) -> None:
        if not request.signal_number:
            request.since = time.monotonic()
        # A signal can arrive twice at once, directly and passed on. A later Ctrl-C is meant.
        elif number == signal.SIGINT and time.monotonic() - request.since > 2:
            raise KeyboardInterrupt
        request.signal_number = number

    may_handle = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, note) for number in STOP_SIGNALS if may_handle}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
