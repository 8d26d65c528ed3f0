"""What the commands that take a run's keys add to the command line's handling."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, cast

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf, open_dict

from alexnet.config import cli, keys
from alexnet.config.keys import differing_keys, flat_settings
from alexnet.config.overrides import given, quote_path
from alexnet.config.sweeps import Sweep
from alexnet.config.unused_keys import unused_keys
from alexnet.errors import UserError, require
from alexnet.model.presets import check_ablation, configure_model
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.run_dirs import default_run_dir
from alexnet.settings.fields import CONF, flatten
from alexnet.system.files import write_text
from alexnet.training.config import DEFINING_KEYS, INCIDENTAL_KEYS, RunConfig, run_settings


class RunHooks(cli.Hooks):
    def job_folder(self, sweep: Sweep, job: DictConfig, typed: Mapping[str, Any]) -> Path:
        return sweep.job_folder(job, typed, INCIDENTAL_KEYS)

    def settle(self, config: DictConfig, sweep: Sweep | None) -> None:
        if "train" in config:
            _settle_run(config, HydraConfig.get())


class TrainHooks(RunHooks):
    def __init__(self) -> None:
        # Each sweep's folder is read once. The jobs that start later find their folders by name.
        self._earlier_runs: dict[Path, dict[str, dict[Path, dict[str, Any]]]] = {}

    def job_folder(self, sweep: Sweep, job: DictConfig, typed: Mapping[str, Any]) -> Path:
        """That of a run with this job's settings, whatever its name, or else a new one."""
        if sweep.folder not in self._earlier_runs:
            self._earlier_runs[sweep.folder] = _runs_by_settings(sweep)
        take_model(settled := deepcopy(job))
        with suppress(UserError):  # the job will say so itself
            wanted = run_settings(cast(Any, OmegaConf.to_container(settled, resolve=True)))
            if runs := self._earlier_runs[sweep.folder].get(
                sweep.defining(wanted, INCIDENTAL_KEYS)
            ):
                return min(runs, key=lambda path: len(differing_keys(wanted, runs[path])))
        return super().job_folder(sweep, job, typed)

    def settle(self, config: DictConfig, sweep: Sweep | None) -> None:
        super().settle(config, sweep)
        keys.refuse_unused(given(), unused_in_job(config, sweep))
        config.run_dir = config.run_dir or str(default_run_dir())

    def note_failure(self, job: DictConfig, message: str) -> None:
        """A job that fails before it has written its config still keeps its row in the table."""
        with suppress(UserError), keys.config_errors():
            if not (folder := RunFolder(job.run_dir)).config.exists():
                write_text(folder.config, OmegaConf.to_yaml(job, resolve=True))
                folder.note_failure(message)


def _runs_by_settings(sweep: Sweep) -> dict[str, dict[Path, dict[str, Any]]]:
    runs: dict[str, dict[Path, dict[str, Any]]] = {}
    for path in sorted(sweep.folder.glob("*/config.yaml")):
        with suppress(UserError, OSError, ValueError, TypeError, yaml.YAMLError):
            stored = run_settings(yaml.safe_load(path.read_text()))
            runs.setdefault(sweep.defining(stored, INCIDENTAL_KEYS), {})[path.parent] = stored
    return runs


def compose_run(overrides: Sequence[str]) -> DictConfig:
    """What `alexnet train` would run with, after the same checks, for a program of one's own."""
    with keys.config_errors(), keys.presets_in(CONF):
        words = [quote_path(each) for each in overrides]
        typed = given(words)
        for key in typed:
            require(not key.startswith("hydra"), f"{key} is for the command line. Leave it out.")
        config = hydra.compose("train", words, return_hydra_config=True)
        with open_dict(config):
            job = config.pop("hydra")
        keys.check("train", config)
        _settle_run(config, job)
        if "parallel" not in typed:  # `fit` may yet be passed a strategy that reads these keys
            typed = {key: each for key, each in typed.items() if not key.startswith("parallel.")}
        keys.refuse_unused(typed, unused_in_job(config))
        return config


def _settle_run(config: DictConfig, job: Any) -> None:
    """Take the net of `train.init_from`, and try the ablation on it. `job` is Hydra's own node."""
    take_model(config, job.overrides.task)
    ablation = job.runtime.choices.get("ablation")
    if ablation not in (None, "none") and not _resumes(config):
        check_ablation(ablation, cli.structured(RunConfig, config).model)
        overrides = [*job.overrides.hydra, *job.overrides.task, "ablation=none"]
        control = hydra.compose(job.job.config_name, overrides)
        take_model(control, overrides)
        _require_an_effect(ablation, config, control, unused_in_job(config))


def unused_in_job(config: DictConfig, sweep: Sweep | None = None) -> dict[str, str]:
    """A key of a sweep needs to act in only some of its jobs."""
    runs = [cli.structured(RunConfig, config)]
    for other in sweep.samples if sweep else ():
        with suppress(UserError):  # that job will say so itself
            runs.append(cli.structured(RunConfig, other))
    unused = unused_keys(*runs)
    if not sweep:
        unused["figure_format"] = "only a sweep draws; compare 'sweep=[RUN]' plots a run"
    if _resumes(config):
        return {key: why for key, why in unused.items() if not key.startswith(DEFINING_KEYS)}
    return unused


def _resumes(config: DictConfig) -> bool:
    """Such a run must repeat the keys that it began with, even those that have no effect."""
    return bool(config.run_dir) and RunFolder(str(config.run_dir)).last.exists()


def _require_an_effect(
    ablation: str, config: DictConfig, control: DictConfig, unused: Collection[str]
) -> None:
    """`control` is `config` without the ablation."""
    changed = differing_keys(*(flat_settings(each, resolve=False) for each in (config, control)))
    require(
        changed - {"run_dir", *unused},
        f"ablation={ablation} would change nothing: the other settings leave that out already, or "
        "put it back.\nChoose another ablation, or ablation=none for the control.",
    )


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
    for key, value in source.config["model"].items():
        OmegaConf.update(raw, f"model.{key}", value, merge=False)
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
