"""Where a training step's time goes, measured without making a GPU wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypedDict

import torch

PHASES = {  # with their titles
    "data": "data wait",
    "forward": "forward",
    "backward": "backward",
    "communication": "waiting",
    "update": "update",
}
_REPLAY = "replay"

Marks = list[tuple[str | None, str, Any]]  # a phase, a layer, and their start as a time or an event


class Span(TypedDict):
    start: float  # in seconds, from the start of the step
    end: float
    layer: str  # empty where it is not known


class Computing(Span):
    phase: str  # a key of `step_ms`


class Stopwatch:
    """Charges time to one phase after another. Time in the phase `None` counts for nothing."""

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._marks: Marks = []
        self._replayed_marks: Marks = []
        self._in_graph = False
        self.phase: str | None = None
        self.layer = ""  # the one under way, while a timeline is being recorded

    def switch(self, phase: str | None) -> None:
        self.phase = phase
        if self._on_gpu:  # an event is stamped when the GPU gets to it
            event = torch.cuda.Event(enable_timing=True, external=self._in_graph)
            event.record()
            self._marks.append((phase, self.layer, event))
        else:
            self._marks.append((phase, self.layer, time.perf_counter()))

    @contextmanager
    def detour(self, phase: str) -> Iterator[None]:
        """Charge a block to `phase`, if the watch is running, and then go back."""
        previous = self.phase
        if previous:
            self.switch(phase)
        yield
        if previous:
            self.switch(previous)

    @contextmanager
    def capturing(self) -> Iterator[Marks]:
        """Make the block's marks part of the CUDA graph that is being captured."""
        outer, phase = self._marks, self.phase
        self._marks, self._in_graph = [], True
        try:
            self.switch(phase)
            yield self._marks
            self.switch(None)
        finally:
            self._marks, self.phase, self._in_graph = outer, phase, False

    def switch_to_replay(self, marks: Marks) -> None:
        """Charge a graph's time to the phases in the proportions of its latest replay."""
        self._replayed_marks = marks
        self.switch(_REPLAY)

    def spans(self) -> list[Computing]:
        """On a CPU, what has happened since the last reading, in order."""
        marks = [*self._marks, (None, "", time.perf_counter())]
        return [
            {
                "start": start,
                "end": end,
                "phase": phase,
                "layer": "" if phase == "update" else layer,
            }
            for (phase, layer, start), (*_, end) in pairwise(marks)
            if phase
        ]

    def read(self) -> dict[str, float]:
        """Stop, and return the seconds per phase since the last reading."""
        self.switch(None)
        if self._on_gpu:
            torch.cuda.synchronize()
        seconds = self._add_up(self._marks)
        self._marks.clear()
        if replays := seconds.pop(_REPLAY, 0.0):
            latest = self._add_up(self._replayed_marks)
            for phase, each in latest.items():
                seconds[phase] += replays * each / sum(latest.values())
        return seconds

    def _add_up(self, marks: Marks) -> dict[str, float]:
        seconds = dict.fromkeys(PHASES, 0.0)
        for (phase, _, start), (*_, end) in pairwise(marks):
            if phase:
                elapsed = start.elapsed_time(end) / 1000 if self._on_gpu else end - start
                seconds[phase] = seconds.get(phase, 0.0) + elapsed
        return seconds
