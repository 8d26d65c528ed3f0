"""fp16 rounds small gradients to 0, so its loss is multiplied before the backward pass."""

import torch
from torch import Tensor

from alexnet.parallel.collectives import Ranks

GROWTH_INTERVAL = 2000  # the steps without an overflow after which fp16's loss scale doubles


class LossScaler:
    """Unlike with `torch.amp.GradScaler`, all ranks skip a step if any of them overflows."""

    def __init__(self, ranks: Ranks, scale: float = 2.0**14, clean_steps: int = 0) -> None:
        self._ranks = ranks
        self.scale = torch.tensor(scale, device=ranks.device)
        self._clean_steps = torch.tensor(clean_steps, device=ranks.device)

    def overflowed(self, gradients: list[Tensor]) -> Tensor:
        """1 if any rank's gradients are not finite, else 0. The host does not wait for it."""
        largest = torch.nn.utils.get_total_norm(gradients, norm_type=float("inf"))
        own = (~largest.isfinite()).to(self.scale)  # without gradients, it comes on the CPU
        return self._ranks.all_reduce(own).clamp(max=1)

    def update(self, overflowed: Tensor) -> None:
        """Halve the scale after an overflow, and double it after a long stretch without one."""
        clean = torch.where(overflowed > 0, 0, self._clean_steps + 1)
        # In place, so that a CUDA graph's next replay finds them.
        self.scale.mul_((1 - overflowed / 2) * (1 + (clean == GROWTH_INTERVAL)))
        self._clean_steps.copy_(clean % GROWTH_INTERVAL)

    def state(self) -> tuple[float, int]:
        return self.scale.item(), int(self._clean_steps.item())
