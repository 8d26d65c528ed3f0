"""The `parallel` keys. Their values and meanings are in `conf/parallel/`."""

from dataclasses import dataclass, replace
from typing import Self

from alexnet.errors import require_at_least, require_choice
from alexnet.parallel.strategy import BUILT_IN


@dataclass
class ParallelConfig:
    name: str
    world_size: int | None
    timeout: float
    backend: str
    cut: str | None = None
    micro_batches: int | None = None
    cores_per_rank: int | None = None

    def __post_init__(self) -> None:
        require_choice("parallel", self.name, [*BUILT_IN, "auto"])
        require_choice("parallel.backend", self.backend, ("auto", "gloo"))
        require_at_least(
            1,
            {
                "parallel.world_size": self.world_size,
                "parallel.timeout": self.timeout,
                "parallel.micro_batches": self.micro_batches,
                "parallel.cores_per_rank": self.cores_per_rank,
            },
        )

    def under(self, strategy: str, world_size: int | None = None) -> Self:
        """These settings for another strategy. Only data, hybrid and auto keep `world_size`."""
        inherited = self.world_size if strategy in ("data", "hybrid", "auto") else None
        return replace(self, name=strategy, world_size=world_size or inherited)
