"""Training and loading from a script or a notebook."""

import signal
from collections.abc import Sequence
from dataclasses import asdict

import torch
from omegaconf import OmegaConf
from torch import nn

from alexnet.custom.parts import Augment, Loss, MakeOptimizer, Parts, Transform
from alexnet.errors import require
from alexnet.jobs.run import train
from alexnet.jobs.start import GivenData
from alexnet.launch.signals import Stopped
from alexnet.parallel.strategy import Strategy
from alexnet.runs.records import Metrics
from alexnet.settings.fields import parse
from alexnet.system.console import console_unless_configured
from alexnet.training.callbacks import Callback, check_callbacks
from alexnet.training.config import RunConfig


def configure(*overrides: str) -> RunConfig:
    """The config that `python -m alexnet.train` makes from the same words.

    Unlike that command, it never chooses `experiment=first` by itself.
    """
    from alexnet.config import cli, runs  # importing them sets Hydra up

    raw = runs.compose_run(overrides)
    config = cli.structured(RunConfig, raw)
    if config.data.name == "synthetic" and OmegaConf.is_interpolation(raw.train, "epochs"):
        vars(config.train)["epochs_is_a_default"] = True
    return config


def fit(
    config: RunConfig,
    *,
    model: nn.Module | None = None,
    data: GivenData | None = None,
    loss: Loss | None = None,
    optimizer: MakeOptimizer | None = None,
    augment: Augment | None = None,
    transform: Transform | None = None,
    callbacks: Sequence[Callback] = (),
    strategy: Strategy | None = None,
) -> Metrics:
    """Train, or resume the run in `config.run_dir`, and return the content of `metrics.json`.

    Each further argument takes the place of a built-in part. One process behaves as a plain PyTorch
    loop would. Several ranks compute the same run, or refuse it.

    Args:
        model: Maps mean-subtracted N×3×H×W images on the 0–255 scale to logits. It is the module
            that trains. Of the `model` keys, only `image_size`, `crop_size` and `columns` count.
        data: Map-style data sets of images and labels, for training and for validation.
        loss: Maps the whole batch's `(logits, labels)` to a number.
        optimizer: Maps the net's parameters to a `torch.optim.Optimizer`. The recipe's schedule
            multiplies its learning rates.
        augment: Maps a uint8 3×H×W crop to another, in training alone.
        transform: Maps `(images, step)` to images, after the mean is subtracted. Steps count from
            1. It is a part of the net's input, so validation gets it too.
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
    require(
        config.parallel.link is None or strategy or config.parallel.name != "single",
        "parallel.link would have no effect, since a single rank sends nothing. Leave it out.",
    )
    check_callbacks(callbacks)
    parts, keys = Parts(model, loss, optimizer, augment, transform), asdict(config)
    if data and vars(config.train).get("epochs_is_a_default"):  # of the unused data=synthetic
        keys["train"]["epochs"] = config.recipe.epochs
    config = parse(RunConfig, keys)  # an assignment has checked only its own key
    try:
        with console_unless_configured(), torch.random.fork_rng(devices=[]):
            return train(config, strategy=strategy, parts=parts, data=data, callbacks=callbacks)
    except Stopped as stop:
        if stop.signal == signal.SIGINT:
            raise KeyboardInterrupt from None
        raise
