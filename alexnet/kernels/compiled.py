"""A block through `torch.compile`, for where the Triton kernels are not used."""

from typing import cast

import torch
from torch import Tensor, nn

from alexnet.model.layers import Block


class CompiledBlock(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block
        self._compiled = torch.compile(block.forward, dynamic=False)
        self.is_checked = False

    def forward(self, x: Tensor) -> Tensor:
        """Only the graph that was checked may run, so nothing here may cause a new compilation."""
        if not self.training:  # evaluation's batch sizes vary
            return cast(Tensor, self.block(x))
        # The compiler's guards see autocast's state, and whether the input needs a gradient.
        with (
            torch.compiler.set_stance("eager_on_recompile" if self.is_checked else "default"),
            torch.autocast(x.device.type, torch.float16, enabled=False),
        ):
            output: Tensor = self._compiled(x if x.requires_grad else x.detach().requires_grad_())
        return output if x.requires_grad else output.detach()
