"""Strategies as classes, which take their size from the ranks and know nothing of the model."""

from typing import Any, ClassVar

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.parallel._fitting import fit
from alexnet.parallel._gradients import GradientSums
from alexnet.parallel._grid import Grid
from alexnet.parallel._placement import Placement
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.strategy import DATA, HYBRID, SINGLE, Division, Strategy


class Single(Placement):
    _strategy: ClassVar[Strategy] = SINGLE

    def __init__(self, ranks: Ranks) -> None:
        strategy = self._strategy
        super().__init__(Grid(strategy, dict.fromkeys(strategy.mesh, ranks.size)), ranks)
        self._has_crossings = True  # a subclass may have its own

    @classmethod
    def check(cls, size: int, model: ModelConfig, batch_size: int) -> None:
        fit(cls._strategy, size, model, batch_size)


class Split(Single):
    _BY_COLUMN = Division(weights=["column"])
    _strategy = Strategy("split", {"column": "columns"}, _BY_COLUMN, _BY_COLUMN)


class Hybrid(Split):
    _strategy = HYBRID

    def wrap(self, net: AlexNet) -> nn.Module:
        self._sums = GradientSums(self._replicas(net), passes=None)  # a program may run several
        return net


class Data(Single):
    _strategy = DATA

    def wrap(self, net: AlexNet) -> nn.Module:
        """Its backward pass leaves whole sums, even without `finish_gradients`."""
        if self.ranks.size == 1:
            return net
        wrapped = DistributedDataParallel(net, gradient_as_bucket_view=True, init_sync=False)
        hook: Any = lambda ranks, bucket: ranks.start_sum(bucket.buffer())  # noqa: E731
        wrapped.register_comm_hook(self.ranks, hook)
        return wrapped
