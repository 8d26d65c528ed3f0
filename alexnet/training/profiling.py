"""A `torch.profiler` trace of a few steps, for Perfetto or chrome://tracing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from alexnet.training.callbacks import Callback

TRACED_STEPS = 3


class Profiler(Callback):
    def __init__(self, path: Path, steps: int) -> None:
        self._path, self._steps = path, max(steps, 0)

    @contextmanager
    def running(self) -> Iterator[None]:
        with traced(self._path, self._steps) as self._end_step:
            yield

    def on_step_launched(self) -> None:
        self._end_step()


@contextmanager
def traced(path: Path | None, steps: int) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step. Without a path it does nothing."""
    if path is None or steps == 0:
        yield lambda: None
        return
    warmup = min(2, steps - 1)
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=warmup, active=TRACED_STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
        record_shapes=True,
    ) as profile:
        yield profile.step
