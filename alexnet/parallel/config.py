"""The `parallel` keys. Their values and meanings are in `conf/parallel/`."""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import Field

from alexnet.errors import require_choice
from alexnet.parallel.strategy import STRATEGIES
from alexnet.settings.fields import NonNegativeFloat, PositiveInt, settings
from alexnet.settings.roles import Incidental


@settings
class ParallelConfig:
    name: str
    world_size: Annotated[PositiveInt, Field(le=1024)] | None
    timeout: Incidental[Annotated[NonNegativeFloat, Field(ge=1)]]
    backend: Incidental[Literal["auto", "gloo"]]
    cut: str | None = None
    micro_batches: PositiveInt | None = None
    cores_per_rank: PositiveInt | None = None
    link: Annotated[NonNegativeFloat, Field(gt=0)] | None = None

    def __post_init__(self) -> None:
        require_choice("parallel", self.name, [*STRATEGIES, "auto"])

    def under(self, strategy: str, world_size: int | None = None) -> Self:
        """These settings for another strategy. Only data, hybrid and auto keep `world_size`."""
        inherited = self.world_size if strategy in ("data", "hybrid", "auto") else None
        return replace(self, name=strategy, world_size=world_size or inherited)
