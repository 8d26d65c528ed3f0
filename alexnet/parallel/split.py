"""Section 3.2: one process per column. All see the whole batch, and meet at the crossing layers."""

from torch import Tensor

from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.parallel.crossing import add_up, gather
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.single import Single


class Split(Single):
    def __init__(self, ranks: Ranks) -> None:
        super().__init__(ranks)
        self.conv_parts = self.fc_parts = ranks.size

    @staticmethod
    def check(size: int, model: ModelConfig, batch_size: int) -> None:
        require(
            model.columns > 1,
            f"model={model.name} has one column, so parallel=split has nothing to split.\n"
            "Use parallel=single, data or hybrid, or a model with two columns.",
        )
        require(
            not (model.normalisation and model.lrn_across_columns),
            f"model={model.name} normalises across its columns, so parallel=split cannot part "
            "them.\nUse parallel=single, data or hybrid.",
        )
        require(
            size == model.columns,
            f"parallel=split runs one rank per column: {model.columns}, not {size}.\n"
            "For other numbers of ranks, use parallel=data or parallel=hybrid.",
        )

    def before_conv(self, maps: Tensor) -> Tensor:
        # Channels-last maps are contiguous in this order, so they are sent as they lie.
        return gather(self.ranks, maps.permute(0, 2, 3, 1), dim=3).permute(0, 3, 1, 2)

    def before_fc6(self, features: Tensor) -> Tensor:
        return gather(self.ranks, features, dim=1)

    def before_fc7(self, units: Tensor) -> Tensor:
        return gather(self.ranks, units, dim=1)

    def after_fc8(self, partial_logits: Tensor) -> Tensor:
        return add_up(self.ranks, partial_logits)
