"""cuda-convnet2's scheme: convolutions data-parallel, fully connected layers split.

The convolutions do most of the arithmetic and the other layers hold most of the weights, so this
sends the least.
"""

import torch
from torch import Tensor, nn

from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.parallel.crossing import gather
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.split import Split


class Hybrid(Split):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__(ranks)
        self.conv_parts = 1
        self._shared: list[nn.Parameter] = []

    @staticmethod
    def check(size: int, model: ModelConfig, batch_size: int) -> None:
        require(size > 1, "parallel=hybrid needs at least 2 ranks. For one, use parallel=single.")
        for key, count in {
            "train.batch_size": batch_size,
            "model.widths.fc6": model.widths.fc6,
            "model.widths.fc7": model.widths.fc7,
        }.items():
            require(
                count % size == 0,
                f"parallel=hybrid cannot divide {key}={count} among {size} ranks.\n"
                "Use 2, 4 or 8 ranks with a multiple of that, or parallel=data.",
            )

    def image_rows(self, batch_size: int) -> slice:
        return self.ranks.own(batch_size)

    def before_conv(self, maps: Tensor) -> Tensor:
        return maps

    def before_fc6(self, features: Tensor) -> Tensor:
        return gather(self.ranks, features, dim=0)

    def wrap(self, net: AlexNet) -> nn.Module:
        self._shared = [each for name, each in net.named_parameters() if name.startswith("conv")]
        return net

    def finish_gradients(self) -> None:
        gradients = [each.grad for each in self._shared if each.grad is not None]
        totals = self.ranks.sum(torch.cat([each.flatten() for each in gradients]))
        for gradient, total in zip(
            gradients, totals.split([each.numel() for each in gradients]), strict=True
        ):
            gradient.copy_(total.view_as(gradient))
