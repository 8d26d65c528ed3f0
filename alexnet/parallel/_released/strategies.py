"""Strategies as classes, which take their size from the ranks and know nothing of the model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from alexnet.model.config import ModelConfig
from alexnet.model.network import AlexNet
from alexnet.parallel._fitting import fit
from alexnet.parallel._gradients import GradientSums
from alexnet.parallel._grid import Grid
from alexnet.parallel._placement import Placement
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.strategy import BUILT_IN, DATA, HYBRID, SINGLE, Division, Strategy


class Single(Placement):
    _strategy: ClassVar[Strategy] = SINGLE

    def __init__(self, ranks: Ranks) -> None:
        strategy = self._strategy
        super().__init__(Grid(strategy, dict.fromkeys(strategy.mesh, ranks.size)), ranks)
        self._has_crossings = True  # a subclass may have its own

    @classmethod
    def check(cls, size: int, model: ModelConfig, batch_size: int) -> None:
        fit(cls._strategy, size, model, batch_size)

    def units(self, width: int) -> slice:
        return self._by_parts().units(width)

    def shard(self, canonical: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._by_parts().shard(canonical)

    def unshard(self, own: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return self._by_parts().unshard(own)

    def _by_parts(self) -> Placement:
        """A subclass says what it divides by setting `conv_parts` and `fc_parts`."""
        conv, fc = (
            Division(weights=["rank"]) if parts > 1 else Division(batch=["rank"])
            for parts in (self.conv_parts, self.fc_parts)
        )
        strategy = Strategy("", {"rank": "rest"}, conv, fc)
        return Placement(Grid(strategy, {"rank": self.ranks.size}), self.ranks)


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


STRATEGIES = {"single": Single, "split": Split, "data": Data, "hybrid": Hybrid}


def added_class(name: str) -> type[Single] | None:
    """One that a program has put into `STRATEGIES`."""
    found = STRATEGIES.get(name)
    return None if found in (Single, Split, Data, Hybrid) and name in BUILT_IN else found


def added_grid(name: str, size: int, model: ModelConfig, batch_size: int | None) -> Grid:
    """It only counts the ranks: the class does the rest."""
    STRATEGIES[name].check(size, model, batch_size or size)
    return Grid(replace(DATA, name=name), {"replica": size})
