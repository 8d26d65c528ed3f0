"""Keys that a command takes from a checkpoint, unless its command line says otherwise."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from omegaconf import DictConfig, OmegaConf

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.errors import UserError
from alexnet.model.presets import configure_model
from alexnet.run_dirs import default_run_dir
from alexnet.settings import flatten
from alexnet.training.folder import RunFolder


def take_model(raw: DictConfig, overrides: list[str] | None = None) -> None:
    """Set the `model` keys to those of `train.init_from`, where they come with its weights.

    `overrides` stand for the command line, in a program that has none.
    """
    given, job_folder = cli.given(overrides), cli.sweep_job_folder() if overrides is None else None
    if not OmegaConf.select(raw, "train.init_from"):
        return
    if "model" in given or raw.model.name != "original":
        return
    # A run that is resumed no longer needs the file that it started from.
    folder = RunFolder(str(job_folder or raw.run_dir or default_run_dir()))
    for path in (str(raw.train.init_from), folder.last, folder.previous):
        with suppress(UserError):
            source = Checkpoint.load(path)
            break
    else:
        return  # the run explains this, if it needs the file
    if raw.train.inherit_model or source.model_config.relative_keys:
        original = flatten(asdict(configure_model("original")), "model.")
        ablated = {k: now for k, was in original if (now := OmegaConf.select(raw, k)) != was}
        _inherit(raw, "model", source.config["model"], ablated | given)


def _inherit(raw: DictConfig, group: str, stored: Mapping[str, Any], kept: dict[str, Any]) -> None:
    for key, value in flatten(dict(stored), f"{group}."):
        OmegaConf.update(raw, key, value, merge=False)
    for key, value in kept.items():
        if key.startswith(f"{group}."):
            OmegaConf.update(raw, key, value)
