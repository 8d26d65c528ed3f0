"""Training and loading from a script or a notebook."""

from collections.abc import Sequence

import torch
from torch import nn

from alexnet.console import console_unless_configured
from alexnet.data.map_style import MapStyle
from alexnet.errors import require
from alexnet.parallel.strategy import Strategy
from alexnet.records import Metrics
from alexnet.training.callbacks import Callback, check_user_callbacks
from alexnet.training.config import RunConfig
from alexnet.training.custom import Custom, Loss, MakeOptimizer, Transform
from alexnet.training.run import train


def configure(*overrides: str) -> RunConfig:
    """The config that `python -m alexnet.train` makes from the same words."""
    from alexnet import cli  # importing it sets Hydra up

    return cli.structured(RunConfig, cli.compose_run(overrides))


def fit(
    config: RunConfig,
    *,
    model: nn.Module | None = None,
    data: tuple[MapStyle, MapStyle | None] | None = None,
    loss: Loss | None = None,
    optimizer: MakeOptimizer | None = None,
    transform: Transform | None = None,
    callbacks: Sequence[Callback] = (),
    strategy: Strategy | None = None,
) -> Metrics:
    """Train, or resume the run in `config.run_dir`, and return the content of `metrics.json`.

    Each further argument takes the place of a built-in part, under every strategy.

    Args:
        model: Maps mean-subtracted N×3×H×W images on the 0–255 scale to logits. It starts from the
            weights that it has, and holds the final ones on return. Of the `model` keys, only
            `image_size`, `crop_size` and `columns` then count.
        data: Map-style data sets for training and validation, of (PIL image or uint8 C×H×W tensor,
            label). They are packed once.
        loss: Maps `(logits, labels)` to the mean loss over those rows.
        optimizer: Maps a list of parameters to a `torch.optim.Optimizer`. The recipe's schedule
            multiplies its learning rates.
        transform: Maps `(images, step)` to images, after the mean is subtracted. Steps count from
            1. Validation gets it too, at the step reached.
        callbacks: Their `on_step_end` and `on_epoch_end` are called in this process.
        strategy: Takes the place of the one that the `parallel` key names.
    """
    require(isinstance(config, RunConfig), "fit needs a config from alexnet.configure.")
    require(
        data is None or (isinstance(data, tuple | list) and len(data) == 2),
        "data must be a pair of data sets: (train, val).",
    )
    require(
        strategy is None or isinstance(strategy, Strategy),
        'strategy must be a Strategy. Name a built-in one as in configure("parallel=split").',
    )
    check_user_callbacks(callbacks)
    custom = Custom(model, loss, optimizer, transform)
    with console_unless_configured(), torch.random.fork_rng(devices=[]):
        return train(config, strategy=strategy, custom=custom, data=data, callbacks=callbacks)
