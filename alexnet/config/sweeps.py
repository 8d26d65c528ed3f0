"""A sweep's folder, and the folder of each of its jobs."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self, get_args

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig

from alexnet.config.keys import differing_keys, flat_settings
from alexnet.config.overrides import given
from alexnet.errors import require, require_choice
from alexnet.runs.run_dirs import default_run_dir, holds_a_run
from alexnet.settings.fields import FigureFormat

LONGEST_NAME = 60


@dataclass(frozen=True)
class Sweep:
    folder: Path
    axes: list[str]  # the groups and keys that are given several values
    samples: list[DictConfig]  # some of its jobs' configs, which take each preset among them
    varied_keys: set[str]  # the keys in which its jobs differ, also by way of a preset
    figure_format: str  # of its report

    @classmethod
    def plan(cls, config_name: str, overrides: Sequence[str], asked: bool) -> Self | None:
        """The sweep of a command line, if it has `asked` for one or its config does.

        Hydra must be initialised.
        """
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        parsed = parser.parse_overrides(list(overrides))
        fixed = [str(each.input_line) for each in parsed if not each.is_sweep_override()]
        config = hydra.compose(config_name, fixed, return_hydra_config=True)
        if not asked and getattr(config.hydra.mode, "name", None) != "MULTIRUN":
            return None
        params = config.hydra.sweeper.get("params") or {}
        parsed += parser.parse_overrides([f"{key}={value}" for key, value in params.items()])
        axes = [each for each in parsed if each.is_sweep_override()]
        samples = _samples(config_name, fixed, axes, config.hydra.runtime.choices)
        names = [each.key_or_group for each in axes]
        varied = _varied_keys(names, samples)
        require("run_dir" not in varied, "run_dir is the whole sweep's folder. Give it one value.")
        require(
            not config.get("output") or "output" in varied,
            "Each job of this sweep would replace the last one's output. Leave that key out.",
        )
        figure_format = config.get("figure_format", "png")
        require_choice("figure_format", figure_format, get_args(FigureFormat))
        return cls(_folder(config, given(fixed)).absolute(), names, samples, varied, figure_format)

    def job_folder(
        self, job: DictConfig, overrides: Mapping[str, Any], incidental: Set[str]
    ) -> Path:
        """Named by the varied values, and by a digest of the settings that makes it unique."""
        words = [f"{axis}={_in_brief(overrides.get(axis))}" for axis in self.axes]
        values = re.sub(r"[^\w=,.+-]", "", ",".join(words), flags=re.ASCII)[:LONGEST_NAME]
        digest = hashlib.sha256(self.defining(flat_settings(job), incidental).encode()).hexdigest()[
            :8
        ]
        return self.folder / f"{values or 'job'}-{digest}"

    def defining(self, settings: Mapping[str, Any], incidental: Set[str]) -> str:
        """The settings that make a job what it is. Those that this sweep varies always count."""
        keys = settings.keys() - ({*incidental, "figure_format"} - self.varied_keys)
        return json.dumps({key: settings[key] for key in sorted(keys)})


def _samples(
    config_name: str, fixed: list[str], axes: list[Override], groups: Mapping[str, str]
) -> list[DictConfig]:
    """The first job, and those that differ from it along one axis. Two values of a key suffice."""
    choices = [
        [
            f"{axis.get_key_element()}={value}"
            for value in islice(
                axis.sweep_string_iterator(), None if axis.key_or_group in groups else 2
            )
        ]
        for axis in axes
        if axis.is_discrete_sweep()
    ]
    first = [each[0] for each in choices]
    others = [
        [*first[:axis], choice, *first[axis + 1 :]]
        for axis, each in enumerate(choices)
        for choice in each[1:]
    ]
    return [hydra.compose(config_name, [*fixed, *job]) for job in (first, *others)]


def _varied_keys(axes: list[str], samples: list[DictConfig]) -> set[str]:
    first, *others = (flat_settings(each, resolve=False) for each in samples)
    varied = set(axes).union(*(differing_keys(first, other) for other in others))
    referring = {key for key in first for each in varied if f"${{{each}}}" in str(first[key])}
    return varied | referring


def _folder(config: DictConfig, typed: Mapping[str, Any]) -> Path:
    require(
        "hydra.run.dir" not in typed,
        "hydra.run.dir is for a single run. Give a sweep's folder as run_dir.",
    )
    require(
        not {"run_dir", "hydra.sweep.dir"} <= set(typed),
        "run_dir and hydra.sweep.dir both name the sweep's folder. Give only one of them.",
    )
    if "run_dir" not in typed and config.hydra.sweep.dir != ".":
        return Path(config.hydra.sweep.dir).expanduser()
    if config.get("run_dir"):
        folder = Path(str(config.run_dir)).expanduser()
        if not holds_a_run(folder):
            return folder
        # A saved config.yaml names its own run's folder.
        require("run_dir" not in typed, f"{folder} holds a run. Give the sweep another run_dir.")
    return default_run_dir()


def _in_brief(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value).rpartition("/")[2]
