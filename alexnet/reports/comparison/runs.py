"""Runs as their folders have them, finished or not. Nothing here changes a run's own files."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any

import yaml

from alexnet.checkpoint import Checkpoint
from alexnet.errors import UserError
from alexnet.machine import summarise_machine
from alexnet.settings import flatten
from alexnet.training.config import RunConfig
from alexnet.training.folder import RunFolder

logger = logging.getLogger(__name__)

MOST_CURVES = 10  # beyond that, the colours repeat
ERRORS = ("top1_error", "top5_error")


@dataclass(frozen=True)
class Run:
    path: Path
    settings: dict[str, Any]  # by dotted key
    results: dict[str, Any]  # as `records.Results`; an unfinished run has those that are known
    is_finished: bool


def find_runs(root: Path) -> list[Run]:
    """The run in `root`, and those at any depth below it."""
    runs = []
    for path in sorted(each.parent for each in root.rglob("config.yaml")):
        if path != root and path.name.startswith("earlier-"):  # logs that a run has set aside
            continue
        try:
            runs.append(_read(RunFolder(path)))
        except (OSError, ValueError, TypeError, LookupError, AttributeError, yaml.YAMLError):
            logger.warning(f"{path} cannot be read as a run, and is left out.")
    return runs


def describe_setting(runs: Sequence[Run]) -> str:
    known = [run.results for run in runs]
    data = {each["data"] for each in known if "data" in each}
    machines = {
        summarise_machine(each["machine"], each["device"]) for each in known if "device" in each
    }
    named = {"Data": data, "Hardware": machines}
    return " ".join(f"{key}: {'; '.join(sorted(each))}." for key, each in named.items() if each)


def _read(folder: RunFolder) -> Run:
    settings = dict(flatten(yaml.safe_load(folder.config.read_text())))
    if not {"seed", "train.batch_size", "train.epochs"} <= set(settings):
        raise ValueError("another program's config")
    # Older runs lack the keys that came later, and ran as those keys' defaults do.
    settings |= {key: each for key, each in _defaults(RunConfig) if key not in settings}
    if not folder.metrics.exists():
        return Run(folder.path, settings, _so_far(folder, settings), is_finished=False)
    results = dict(folder.results())
    if not {*ERRORS, "data", "history", "steps"} <= set(results):
        raise ValueError("not a training run's metrics")
    return Run(folder.path, settings, results, is_finished=True)


def _so_far(folder: RunFolder, settings: dict[str, Any]) -> dict[str, Any]:
    """The run may be writing meanwhile, so its last line may be partial and last.pt away."""
    lines = folder.steps.read_text().split("\n")[:-1] if folder.steps.exists() else []
    known: dict[str, Any] = {
        "steps": len(lines),
        "losses": [json.loads(line)["loss"] for line in lines],
        "batch_size": settings["train.batch_size"],
        "history": [],
    }
    for path in (folder.last, folder.previous, folder.best):
        with suppress(UserError, OSError):
            saved = Checkpoint.load(path)
            known |= {**saved.speed, "history": saved.history, "data": saved.data["description"]}
            break
    if known["history"]:
        known |= {"views": 1, **{key: known["history"][-1][key] for key in ERRORS}}
    return known


def _defaults(schema: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(schema):
        if is_dataclass(field.type):
            yield from _defaults(field.type, f"{prefix}{field.name}.")
        elif field.default is not MISSING:
            yield prefix + field.name, field.default
