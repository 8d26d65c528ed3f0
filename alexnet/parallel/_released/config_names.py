from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from alexnet.errors import require_choice
from alexnet.model.config import ModelConfig
from alexnet.parallel._choice import choose_grid
from alexnet.parallel._released.strategies import STRATEGIES, Single
from alexnet.parallel.environment import RankInfo
from alexnet.parallel.failures import explained_failures
from alexnet.parallel.group import Rendezvous


class ReleasedNames:
    @contextmanager
    def join(self: Any, seat: RankInfo, device: torch.device) -> Iterator[Single]:
        require_choice("parallel", self.name, STRATEGIES)
        with (
            explained_failures(),
            Rendezvous(seat, self.timeout).join(device, self.backend) as ranks,
        ):
            yield STRATEGIES[self.name](ranks)

    def count_ranks(
        self: Any,
        model: ModelConfig,
        batch_size: int | None,
        device_type: str,
        seat: RankInfo | None,
    ) -> int:
        size = choose_grid(self, model, batch_size, device_type, seat).size
        if self.name == "split":  # `join` does not know the model, so it cannot make replicas
            STRATEGIES["split"].check(size, model, batch_size or size)
        return size
