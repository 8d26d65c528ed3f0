"""Keys that a command takes from a checkpoint, unless its command line says otherwise."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from alexnet import cli
from alexnet.errors import UserError
from alexnet.model.presets import _configure
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.folder import RunFolder, default_run_dir
from alexnet.training.resume import flatten


def take_model(raw: DictConfig) -> None:
    """Set the `model` keys to those of `train.init_from`, where they come with its weights."""
    if not raw.train.init_from or "model" in _given() or raw.model.name != "original":
        return
    # A run that is resumed no longer needs the file that it started from.
    first = Path(str(raw.train.init_from)).expanduser()
    folder = RunFolder(str(cli.sweep_job_folder() or raw.run_dir or default_run_dir()))
    kept = next(filter(Path.exists, (first, folder.last, folder.previous)), first)
    try:
        source = Checkpoint.load(kept)
    except UserError:
        return  # the run explains this, if it needs the file
    if raw.train.inherit_model or source.model_config.departures:
        original = flatten(asdict(_configure("original")), "model.")
        ablated = {k: now for k, was in original if (now := OmegaConf.select(raw, k)) != was}
        _inherit(raw, "model", source.config["model"], ablated | _given())


def _inherit(raw: DictConfig, group: str, stored: Mapping[str, Any], kept: dict[str, Any]) -> None:
    for key, value in flatten(dict(stored), f"{group}."):
        OmegaConf.update(raw, key, value, merge=False)
    for key, value in kept.items():
        if key.startswith(f"{group}."):
            OmegaConf.update(raw, key, value)


def _given() -> dict[str, Any]:
    """The groups and keys on the command line."""
    overrides = list(HydraConfig.get().overrides.task) if HydraConfig.initialized() else []
    parsed = OverridesParser.create().parse_overrides(overrides)
    return {each.key_or_group: each.value() for each in parsed}
