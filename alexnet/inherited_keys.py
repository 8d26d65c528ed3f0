"""The `model` keys that a run takes from the checkpoint that it starts from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from alexnet.checkpoint import Checkpoint
from alexnet.errors import UserError
from alexnet.model.presets import configure_model
from alexnet.overrides import given
from alexnet.settings import flatten
from alexnet.training.folder import RunFolder


def take_model(raw: DictConfig, overrides: Sequence[str] | None = None) -> None:
    """Set the `model` keys to those of `train.init_from`, where they come with its weights.

    `overrides` stand for the command line, in a program that has none.
    """
    if not OmegaConf.select(raw, "train.init_from"):
        return
    typed = given(overrides)
    if "model" in typed or raw.model.name != "original":
        return
    source = _source(raw)
    if source is None or not (raw.train.inherit_model or source.model_config.relative_keys):
        return
    # What an ablation or the command line has changed is applied to the checkpoint's net.
    original = flatten(asdict(configure_model("original")), "model.")
    changed = {key: now for key, was in original if (now := OmegaConf.select(raw, key)) != was}
    for key, value in flatten(source.config["model"], "model."):
        OmegaConf.update(raw, key, value, merge=False)
    for key, value in (changed | typed).items():
        if key.startswith("model."):
            OmegaConf.update(raw, key, value)


def _source(raw: DictConfig) -> Checkpoint | None:
    """A run that is resumed no longer needs the file that it started from."""
    paths: list[str | Path] = [str(raw.train.init_from)]
    if raw.run_dir:
        folder = RunFolder(str(raw.run_dir))
        paths += [folder.last, folder.previous]
    for path in paths:
        with suppress(UserError):
            return Checkpoint.load(path)
    return None  # the run explains this, if it needs the file
