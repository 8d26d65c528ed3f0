"""What training costs a rank: time by phase, traffic and memory."""

from collections import defaultdict
from statistics import fmean

import torch

from alexnet.memory import private_bytes, release_freed_memory
from alexnet.parallel.collectives import Ranks
from alexnet.records import Speed

DATA_WAIT_LIMIT = 0.2  # the share of a step beyond which the loader is worth tuning


class Meter:
    """Covers training steps alone. Create it before the net, whose memory it is to count."""

    def __init__(self, ranks: Ranks, batch_size: int) -> None:
        self._ranks, self._batch_size = ranks, batch_size
        self._on_gpu = ranks.device.type == "cuda"
        self._seconds: dict[str, float] = defaultdict(float)
        self._readings = self.steps = self._peak_bytes = 0
        self._bytes_per_step = 0.0
        self._snapshot_bytes = 0
        release_freed_memory()
        self._idle_bytes = private_bytes()

    def forget_other_work(self, snapshot_bytes: int = 0) -> None:
        """Leave out the memory that setting up, evaluating or saving has just used.

        `snapshot_bytes` of the host's memory stay in use for a save that is still under way.
        """
        self._snapshot_bytes = snapshot_bytes
        release_freed_memory()
        if self._on_gpu:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def read(self, steps: int) -> None:
        """Account for the steps since the last reading."""
        self._readings += 1
        if self._readings == 2:  # the first reading paid for warming up
            self._seconds.clear()
            self.steps = self._peak_bytes = 0
        self.steps += steps
        for phase, seconds in self._ranks.stopwatch.read().items():
            self._seconds[phase] += seconds
        self._bytes_per_step, self._ranks.bytes_sent = self._ranks.bytes_sent / steps, 0.0
        # The commands' allocator keeps what is freed, so on a CPU the present size is the peak.
        # On a GPU, only the reserved memory includes that of CUDA graphs.
        if self._on_gpu:
            used = torch.cuda.max_memory_reserved()
        else:
            used = private_bytes() - self._idle_bytes - self._snapshot_bytes
        self._peak_bytes = max(self._peak_bytes, used)
        if self._on_gpu and self._readings == 1:  # cuDNN's autotuning tries large workspaces
            self.forget_other_work()

    @property
    def images_per_second(self) -> float:
        return self.steps * self._batch_size / sum(self._seconds.values())

    @property
    def data_share(self) -> float:
        return self._seconds["data"] / sum(self._seconds.values())

    @property
    def idle_share(self) -> float:
        return self._seconds["communication"] / sum(self._seconds.values())

    def peak_bytes(self) -> int:
        """Of the largest rank. All ranks must call this together."""
        return max(self._ranks.all_gather_object(self._peak_bytes))

    def summary(self) -> Speed:
        """All ranks must call this together."""
        each_rank = self._ranks.all_gather_object((self._peak_bytes, self.idle_share))
        peaks, idle_shares = zip(*each_rank, strict=True)
        return {
            "images_per_second": self.images_per_second,
            "step_ms": {phase: 1000 * each / self.steps for phase, each in self._seconds.items()},
            "bytes_sent_per_step": round(self._bytes_per_step),
            "peak_memory_bytes": max(peaks),
            "idle_share": fmean(idle_shares),
        }
