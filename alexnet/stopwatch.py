"""Where a training step's time goes, measured without making a GPU wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import torch

PHASES = {  # with their titles
    "data": "data wait",
    "forward": "forward",
    "backward": "backward",
    "communication": "communication",
    "update": "update",
}


class Stopwatch:
    """Charges time to one phase after another. Time in the phase `None` counts for nothing."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: list[tuple[str | None, Any]] = []
        self.phase: str | None = None

    def switch(self, phase: str | None) -> None:
        self.phase = phase
        if self._on_gpu:  # an event is stamped when the GPU gets to it
            event = torch.cuda.Event(enable_timing=True)
            event.record()
            self._marks.append((phase, event))
        else:
            self._marks.append((phase, time.perf_counter()))

    @contextmanager
    def detour(self, phase: str) -> Iterator[None]:
        """Charge a block to `phase`, if the watch is running, and then go back."""
        previous = self.phase
        if previous:
            self.switch(phase)
        yield
        if previous:
            self.switch(previous)

    def read(self) -> dict[str, float]:
        """Stop, and return the seconds per phase since the last reading."""
        self.switch(None)
        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = dict.fromkeys(PHASES, 0.0)
        for (phase, start), (_, end) in pairwise(self._marks):
            if phase:
                seconds[phase] += start.elapsed_time(end) / 1000 if self._on_gpu else end - start
        self._marks.clear()
        return seconds
