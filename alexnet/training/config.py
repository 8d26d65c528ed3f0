"""All the keys of a training run. Their values and meanings are in `conf/`."""

from collections.abc import Mapping
from dataclasses import asdict, field, fields, is_dataclass
from typing import Any, Literal

from alexnet.data.config import DataConfig, with_default_counts
from alexnet.errors import require
from alexnet.model.config import ModelConfig
from alexnet.parallel.config import ParallelConfig
from alexnet.settings.fields import (
    NonNegativeFloat,
    NonNegativeInt,
    PathText,
    PositiveInt,
    Seed,
    flatten,
    parse,
    settings,
)
from alexnet.settings.roles import Defining, Incidental, Role, keys_with
from alexnet.training.recipe import Epochs, RecipeConfig


@settings
class TrainConfig:
    epochs: Epochs
    batch_size: Defining[PositiveInt]
    max_steps: Incidental[NonNegativeInt | None]
    checkpoint_minutes: Incidental[NonNegativeFloat]
    init_from: PathText | None
    compile: Incidental[bool | None]
    profile: Incidental[bool]
    kernels: Incidental[Literal["auto", "plain", "triton"]] = "auto"
    cuda_graph: Incidental[bool] = True
    unshuffle_conv1: Incidental[bool | None] = None
    dense_columns: Incidental[bool] = False
    inherit_model: bool = False
    keep_epochs: Incidental[list[NonNegativeInt]] = field(default_factory=list)
    save: Incidental[bool] = True

    def __post_init__(self) -> None:
        require(
            all(epoch <= self.epochs for epoch in self.keep_epochs),
            f"train.keep_epochs={self.keep_epochs} must lie from 0 to train.epochs={self.epochs}.",
        )
        require(
            self.save or not self.keep_epochs,
            "train.keep_epochs asks for checkpoints, and train.save=false for none. Leave one out.",
        )

    def steps_per_epoch(self, images: int) -> int:
        return images // self.batch_size  # an epoch's last, partial batch is dropped

    def last_step(self, images: int) -> int:
        steps = self.epochs * self.steps_per_epoch(images)
        return steps if self.max_steps is None else min(steps, self.max_steps)


@settings
class EvalConfig:
    views: Incidental[Literal[1, 10]]
    batch_size: Incidental[PositiveInt]


@settings
class RunConfig:
    model: Defining[ModelConfig]
    recipe: Defining[RecipeConfig]
    data: DataConfig
    parallel: ParallelConfig
    train: TrainConfig
    eval: EvalConfig
    seed: Defining[Seed]
    device: Incidental[Literal["auto", "cpu", "cuda"]]
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"]
    deterministic: Incidental[bool]
    run_dir: Incidental[PathText | None]


DEFINING_KEYS = keys_with(Role.DEFINING, RunConfig)
INCIDENTAL_KEYS = set(keys_with(Role.INCIDENTAL, RunConfig))


def run_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    """A run's keys in the form in which runs compare. One that it lacks ran at its default."""

    def known(schema: Any, values: Any) -> Any:
        if not is_dataclass(schema) or not isinstance(values, dict):
            return values
        types = {each.name: each.type for each in fields(schema)}
        return {key: known(types[key], value) for key, value in values.items() if key in types}

    run = parse(RunConfig, known(RunConfig, config))
    if run.data.name == "synthetic":
        run.data = with_default_counts(run.data)
    return dict(flatten(asdict(run)))
