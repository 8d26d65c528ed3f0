"""What training costs a rank: time by phase, traffic and memory, and a timeline of one step."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean

import psutil
import torch
from torch import Tensor, nn, profiler

from alexnet.memory import private_bytes, release_freed_memory
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.link import Sending
from alexnet.parallel.plan import Plan
from alexnet.runs.records import Speed, Timeline

DATA_WAIT_LIMIT = 0.2  # the share of a step beyond which the loader is worth tuning
WARM_UP_STEPS = 3  # they choose algorithms, fault memory in, and capture a CUDA graph
STEPS_PER_SAMPLE = 8  # on a CPU, the first so many get a closer look, and then one in so many
PROFILED_STEPS = 3


def _clocks() -> tuple[float, float, float]:
    """In seconds: the time, and the processor time of the whole machine and of this process."""
    machine = psutil.cpu_times()
    return time.perf_counter(), machine.user + machine.system, time.process_time()


class Meter:
    """Covers training steps alone. Create it before the net, whose memory it is to count."""

    def __init__(self, ranks: Ranks, batch_size: int) -> None:
        self._ranks, self._batch_size = ranks, batch_size
        self._on_gpu = ranks.device.type == "cuda"
        self._seconds: dict[str, float] = defaultdict(float)
        self._readings = self.steps = self._peak_bytes = 0
        self.is_warm_up = True  # no other steps have been timed yet
        self._holds_other_work = False  # in the host's memory
        self._bytes_per_step = self.validation_seconds = 0.0
        self._timelines: deque[Timeline] = deque(maxlen=32)
        self._first_clocks = _clocks()
        release_freed_memory()
        self._idle_bytes = private_bytes()

    @contextmanager
    def watching(self, net: nn.Module, plan: Plan, with_timeline: bool) -> Iterator[None]:
        """Time one step, from the wait for its data on."""
        stopwatch, link = self._ranks.stopwatch, self._ranks.link
        stopwatch.switch("data")
        if not (with_timeline and self._is_sampled):
            yield
            return
        link.record = sending = list[Sending]()
        with self._naming_layers(net, plan):
            yield
        link.record, computing = None, stopwatch.spans()
        start = computing[0]["start"]
        for span in (*computing, *sending):
            span["start"], span["end"] = (round(t - start, 6) for t in (span["start"], span["end"]))
        self._timelines.append({"computing": computing, "sending": sending})

    def _naming_layers(self, net: nn.Module, plan: Plan) -> ExitStack:
        """A layer's time runs until the next one with weights, and so includes its pools."""
        stopwatch, hooks, below = self._ranks.stopwatch, ExitStack(), ""

        def mark(layer: str, *_: object) -> None:
            stopwatch.layer = layer
            stopwatch.switch(stopwatch.phase)

        def enter(layer: str, below: str, _module: nn.Module, inputs: tuple[Tensor]) -> None:
            mark(layer)
            if inputs[0].requires_grad:  # once it has its gradient, the layer below takes over
                inputs[0].register_hook(partial(mark, below))

        for each in plan.layers if plan.trace.is_chain else ():
            if each.layer.is_weighted and each.stage == plan.stage(self._ranks.rank):
                hook, module = partial(enter, each.layer.name, below), each.layer.name
                hooks.push(net.get_submodule(module).register_forward_pre_hook(hook, prepend=True))
                below = each.layer.name
        hooks.callback(setattr, stopwatch, "layer", "")
        return hooks

    def start(self) -> None:
        """Leave out the memory that setting up has used."""
        release_freed_memory()
        self.forget_other_work()
        self._holds_other_work = False

    def forget_other_work(self) -> None:
        """Leave out the memory that evaluating or saving has just used.

        A CPU would take seconds to fault returned memory in again. So there, the peak stays that of
        the steps so far.
        """
        self._holds_other_work = True
        if self._on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def read(self, steps: int, warmed_up: bool) -> None:
        """Account for the steps since the last reading, of which some may have `warmed_up`."""
        self._readings += 1
        seconds, link = self._ranks.stopwatch.read(), self._ranks.link
        self._bytes_per_step, link.bytes_sent = link.bytes_sent / steps, 0.0
        self._read_memory()
        if self.is_warm_up:  # such a reading stands only until there is a later one
            self._seconds.clear()
            while len(self._timelines) > 1:
                self._timelines.popleft()
            self.steps, self.is_warm_up = 0, warmed_up
            if warmed_up:
                self._first_clocks = _clocks()
        elif warmed_up:
            return
        self.steps += steps
        for phase, each in seconds.items():
            self._seconds[phase] += each

    def _read_memory(self) -> None:
        if self._on_gpu:  # only the reserved memory includes that of CUDA graphs
            earlier = self._peak_bytes if self._readings > 2 else 0
            self._peak_bytes = max(earlier, torch.cuda.max_memory_reserved())
            if self._readings == 1:  # cuDNN's autotuning tries large workspaces
                self.forget_other_work()
        elif self._is_sampled and not self._holds_other_work:
            # The commands' allocator keeps what is freed, so the present size is the peak.
            self._peak_bytes = max(self._peak_bytes, private_bytes() - self._idle_bytes)

    @property
    def _is_sampled(self) -> bool:
        """A timeline, or the size of the memory, would cost a small net's every step too much."""
        return self._readings < STEPS_PER_SAMPLE or self._readings % STEPS_PER_SAMPLE == 0

    @property
    def images_per_second(self) -> float:
        return self.steps * self._batch_size / sum(self._seconds.values())

    def share(self, phase: str) -> float:
        return self._seconds[phase] / sum(self._seconds.values())

    def peak_bytes(self) -> int:
        """Of the largest rank. All ranks must call this together."""
        return max(self._ranks.all_gather_object(self._peak_bytes))

    def _share_of_other_work(self) -> float:
        """Of the machine's cores, since the warm-up. All ranks must call this together."""
        wall, machine, own = (b - a for a, b in zip(self._first_clocks, _clocks(), strict=True))
        others = machine - sum(self._ranks.all_gather_object(own))
        return max(0.0, others) / (psutil.cpu_count() or 1) / max(1.0, wall)  # the clock is coarse

    def summary(self) -> Speed:
        """All ranks must call this together."""
        mean = sum(self._seconds.values()) / self.steps
        gaps = [abs(each["computing"][-1]["end"] - mean) for each in self._timelines]
        own = self._peak_bytes, self.share("communication"), gaps
        peaks, idle_shares, all_gaps = zip(*self._ranks.all_gather_object(own), strict=True)
        speed: Speed = {
            "images_per_second": self.images_per_second,
            "timed_steps": self.steps,
            "is_warm_up": self.is_warm_up,
            "step_ms": {phase: 1000 * each / self.steps for phase, each in self._seconds.items()},
            "bytes_sent_per_step": round(self._bytes_per_step),
            "peak_memory_bytes": max(peaks),
            "idle_share": fmean(idle_shares),
            "other_work_share": self._share_of_other_work(),
            "validation_seconds": self.validation_seconds,
        }
        if gaps:  # the timeline is that of the step whose length is nearest to the mean
            nearest = min(range(len(gaps)), key=lambda n: max(each[n] for each in all_gaps))
            speed["timeline"] = typical = self._ranks.all_gather_object(self._timelines[nearest])
            speed["sending_ms"] = 1000 * sum(s["end"] - s["start"] for s in typical[0]["sending"])
        return speed


@contextmanager
def profiled(path: Path | None, steps: int) -> Iterator[Callable[[], None]]:
    """Write a `torch.profiler` trace of a few steps. Yield a function to call after each step."""
    if path is None or steps == 0:
        yield lambda: None
        return
    warmup = min(2, steps - 1)
    with profiler.profile(
        schedule=profiler.schedule(wait=0, warmup=warmup, active=PROFILED_STEPS, repeat=1),
        on_trace_ready=lambda done: done.export_chrome_trace(str(path)),
        record_shapes=True,
    ) as profile:
        yield profile.step
