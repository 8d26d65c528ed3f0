"""All the keys of a training run. Their values and meanings are in `conf/train.yaml`."""

from dataclasses import dataclass, field

from alexnet.data.augment import VIEWS
from alexnet.data.config import DataConfig
from alexnet.devices import DEVICES, DTYPES
from alexnet.errors import require, require_at_least, require_choice
from alexnet.kernels.acceleration import KERNELS
from alexnet.model.config import ModelConfig
from alexnet.parallel.config import ParallelConfig
from alexnet.training.recipe import RecipeConfig


@dataclass
class TrainConfig:
    epochs: int
    batch_size: int
    max_steps: int | None
    checkpoint_minutes: float
    init_from: str | None
    compile: bool | None
    profile: bool
    kernels: str = "auto"
    cuda_graph: bool = True
    unshuffle_conv1: bool | None = None
    dense_columns: bool = False
    inherit_model: bool = False
    keep_epochs: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        require_choice("train.kernels", self.kernels, KERNELS)
        require_at_least(1, {"train.epochs": self.epochs, "train.batch_size": self.batch_size})
        require_at_least(
            0,
            {
                "train.max_steps": self.max_steps,
                "train.checkpoint_minutes": self.checkpoint_minutes,
            },
        )
        require(
            all(0 <= epoch <= self.epochs for epoch in self.keep_epochs),
            f"train.keep_epochs={self.keep_epochs} must lie from 0 to train.epochs={self.epochs}.",
        )

    def last_step(self, steps_per_epoch: int) -> int:
        steps = self.epochs * steps_per_epoch
        return steps if self.max_steps is None else min(steps, self.max_steps)


@dataclass
class EvalConfig:
    views: int
    batch_size: int

    def __post_init__(self) -> None:
        require_choice("eval.views", self.views, VIEWS)
        require_at_least(1, {"eval.batch_size": self.batch_size})


@dataclass
class RunConfig:
    model: ModelConfig
    recipe: RecipeConfig
    data: DataConfig
    parallel: ParallelConfig
    train: TrainConfig
    eval: EvalConfig
    seed: int
    device: str
    precision: str
    deterministic: bool
    run_dir: str | None

    def __post_init__(self) -> None:
        require_at_least(0, {"seed": self.seed})
        require_choice("device", self.device, DEVICES)
        require_choice("precision", self.precision, ("auto", *DTYPES))
        require(self.run_dir != "", "run_dir is empty. Name a folder, or leave the key out.")
