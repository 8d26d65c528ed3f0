"""The `parallel` keys, and the layouts that they allow."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import torch

from alexnet.errors import require, require_at_least, require_choice
from alexnet.model.config import ModelConfig
from alexnet.parallel.data import Data
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.failures import explained_failures
from alexnet.parallel.group import Rendezvous
from alexnet.parallel.hybrid import Hybrid
from alexnet.parallel.single import Single
from alexnet.parallel.split import Split
from alexnet.signals import require_posix

STRATEGIES: dict[str, type[Single]] = {
    "single": Single,
    "split": Split,
    "data": Data,
    "hybrid": Hybrid,
}


@dataclass
class ParallelConfig:
    name: str
    world_size: int | None
    timeout: float
    backend: str

    def __post_init__(self) -> None:
        require_choice("parallel", self.name, STRATEGIES)
        require_choice("parallel.backend", self.backend, ("auto", "gloo"))
        require_at_least(
            1, {"parallel.world_size": self.world_size, "parallel.timeout": self.timeout}
        )

    def under(self, strategy: str) -> Self:
        """These settings for another strategy. Only `data` and `hybrid` have a choice of size."""
        size = self.world_size if strategy in ("data", "hybrid") else None
        return replace(self, name=strategy, world_size=size)

    @contextmanager
    def join(self, seat: RankInfo, device: torch.device) -> Iterator[Single]:
        """Meet the other ranks, and give this one's strategy."""
        with (
            explained_failures(),
            Rendezvous(seat, self.timeout).join(device, self.backend) as ranks,
        ):
            yield STRATEGIES[self.name](ranks)

    def count_ranks(
        self, model: ModelConfig, batch_size: int | None, device_type: str, seat: RankInfo | None
    ) -> int:
        """The number of ranks, once it is known to suit the net, the batch and the GPUs.

        `seat` is this process's, if torchrun or srun started it. Evaluation has no `batch_size`
        to suit, since it pads its batches.
        """
        gpus = torch.cuda.device_count() if device_type == "cuda" else 0
        natural = {"single": 1, "split": model.columns}.get(self.name, max(gpus, 2))
        size = seat.size if seat else self.world_size or natural
        require(
            self.world_size in (None, size),
            f"parallel.world_size={self.world_size}, but the launcher started {size} ranks. "
            "Leave the key out.",
        )
        if size > 1:
            require_posix()
        STRATEGIES[self.name].check(size, model, batch_size or size)
        needed = seat.gpus_needed if seat else size
        require(
            not gpus or needed <= gpus or self.backend == "gloo",
            f"parallel={self.name} needs {needed} GPUs here, but PyTorch sees {gpus}.\n"
            "Use parallel=single, device=cpu, or parallel.backend=gloo to let ranks share a GPU.",
        )
        return size
