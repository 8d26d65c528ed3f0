"""A rank's link to the others. On a CPU it can be slowed down, and can time what it sends."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from alexnet.parallel.stopwatch import Span, Stopwatch


class Sending(Span):
    what: str  # activations, activation gradients or weight gradients
    bytes: int


class Link:
    """It counts and slows only what the training steps send, which is when the stopwatch runs."""

    def __init__(self, stopwatch: Stopwatch) -> None:
        self.gbits: float | None = None  # the emulated speed, per second
        self.record: list[Sending] | None = None  # while this is a list, each exchange is added
        self.bytes_sent = 0.0
        self._stopwatch = stopwatch
        self._thread = ThreadPoolExecutor(1, "alexnet-link")  # it sends one thing at a time

    @property
    def is_emulated(self) -> bool:
        """Whether exchanges must go through `send`. Otherwise they go straight to PyTorch."""
        return bool(self._stopwatch.phase) and self.gbits is not None

    def count(self, size: float) -> None:
        if self._stopwatch.phase:
            self.bytes_sent += size

    def start_timing(self, size: float, what: str, layer: str | None = None) -> Callable[[], None]:
        """Return the function that adds this exchange to the record, once it is complete."""
        record, start = self.record, time.perf_counter()
        layer = self._stopwatch.layer if layer is None else layer

        def stop() -> None:
            if record is not None:  # an exchange waits for those before it
                begun, end = max([start, *(each["end"] for each in record)]), time.perf_counter()
                record.append(
                    {"start": begun, "end": end, "layer": layer, "what": what, "bytes": round(size)}
                )

        return stop

    def send(
        self, exchange: Callable[[], object], barrier: Callable[[], object], size: float, what: str
    ) -> "Future[None]":
        """Run `exchange` in the background, and make it last as long as `size` bytes would take.

        `barrier` waits for the ranks at the other end. So the time until they are ready does not
        count as sending, and they cannot go on before the bytes are due.
        """
        layer = self._stopwatch.layer

        def transmit() -> None:
            barrier()
            start, stop_timing = time.perf_counter(), self.start_timing(size, what, layer)
            exchange()
            if self.gbits:
                time.sleep(max(0, start + 8 * size / (self.gbits * 1e9) - time.perf_counter()))
            stop_timing()
            barrier()

        return self._thread.submit(transmit)
