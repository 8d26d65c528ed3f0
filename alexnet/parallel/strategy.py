"""Section 3.2: the ways to divide a net among GPUs.

A strategy lays the ranks out in a grid, the *mesh*, and says what each of its axes divides. The
ranks along a `batch` axis take different images, and those along a `weights` axis hold different
kernels or units. The paper's own strategy is `SPLIT`, with two columns and one replica.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from alexnet.errors import require

# An axis's size is a number, "columns" (a rank per column) or "rest" (the remaining ranks).
AxisSize = int | Literal["columns", "rest"]


@dataclass(frozen=True)
class Division:
    """The axes that divide the batch of some layers, and those that divide their weights."""

    batch: Sequence[str] = ()
    weights: Sequence[str] = ()


@dataclass(frozen=True)
class Strategy:
    """A way of dividing the net: a mesh of ranks, and what each of its axes divides."""

    name: str
    mesh: Mapping[str, AxisSize]  # the ranks are numbered along the last axis first
    conv: Division = Division()  # the layers below the first fully connected one
    fc: Division = Division()  # that one and all above it
    depth: Sequence[str] = ()  # the axes whose ranks are the stages of a pipeline

    def __post_init__(self) -> None:
        sizes = list(self.mesh.values())
        require(
            all(size in ("columns", "rest") or (type(size) is int and size > 0) for size in sizes)
            and sizes.count("rest") <= 1,
            f'In {self.name}, each axis needs a size: a count, "columns" or, only once, "rest".',
        )
        for part, division in (("conv", self.conv), ("fc", self.fc)):
            require(
                sorted([*division.batch, *division.weights, *self.depth]) == sorted(self.mesh),
                f"In {self.name}, each of the axes {list(self.mesh)} must be listed once: in "
                f"{part}.batch, {part}.weights or depth.",
            )
        require(
            not self.depth or set(self.conv.batch) == set(self.fc.batch),
            f"In {self.name}, micro-batches pass through the depth, so conv.batch and fc.batch "
            "must be the same.",
        )


SINGLE = Strategy("single", mesh={})

# Model (tensor) parallelism, with a rank for each column. More ranks make replicas of that group,
# which divide the batch.
SPLIT = Strategy(
    "split",
    mesh={"replica": "rest", "column": "columns"},
    conv=Division(batch=["replica"], weights=["column"]),
    fc=Division(batch=["replica"], weights=["column"]),
)

DATA = Strategy(
    "data",
    mesh={"replica": "rest"},
    conv=Division(batch=["replica"]),
    fc=Division(batch=["replica"]),
)

# cuda-convnet2's scheme. The convolutions do most of the arithmetic and the other layers hold most
# of the weights, so this sends the least.
HYBRID = Strategy(
    "hybrid",
    mesh={"worker": "rest"},
    conv=Division(batch=["worker"]),
    fc=Division(weights=["worker"]),
)

PIPELINE = Strategy(
    "pipeline",
    mesh={"replica": "rest", "stage": 2},
    conv=Division(batch=["replica"]),
    fc=Division(batch=["replica"]),
    depth=["stage"],
)

STANDARD = (SINGLE, SPLIT, DATA, HYBRID, PIPELINE)
STRATEGIES = {each.name: each for each in STANDARD}  # the values of the `parallel` key
