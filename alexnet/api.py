"""Training and loading from a script or a notebook."""

import torch
from torch import nn

from alexnet.console import console_unless_configured
from alexnet.errors import require
from alexnet.parallel.strategy import Strategy
from alexnet.training.config import RunConfig
from alexnet.training.records import Metrics
from alexnet.training.run import train


def configure(*overrides: str) -> RunConfig:
    """The config that `python -m alexnet.train` makes from the same words."""
    from alexnet import cli, inherited_keys  # importing these sets Hydra up

    with cli.config_errors():
        words = [cli.quote_path(each) for each in overrides]
        raw = cli.compose("train", words)
        cli.check("train", raw)
        inherited_keys.take_model(raw, words)
        return cli.structured(RunConfig, raw)


def fit(
    config: RunConfig, *, model: nn.Module | None = None, strategy: Strategy | None = None
) -> Metrics:
    """Train, or resume the run in `config.run_dir`, and return the content of `metrics.json`.

    `model` takes the place of AlexNet. It maps mean-subtracted N×3×H×W images on the 0–255 scale
    to logits. It starts from the weights that it has, and holds the final ones on return. Of the
    `model` keys, only `image_size`, `crop_size` and `columns` then count.

    `strategy` takes the place of the one that the `parallel` key names.
    """
    require(isinstance(config, RunConfig), "fit needs a config from alexnet.configure.")
    require(
        model is None or isinstance(model, nn.Module),
        f"model must be an instance of nn.Module, not {model!r}.",
    )
    require(
        strategy is None or isinstance(strategy, Strategy),
        'strategy must be a Strategy. Name a built-in one as in configure("parallel=split").',
    )
    with console_unless_configured(), torch.random.fork_rng(devices=[]):
        return train(config, strategy=strategy, model=model)
