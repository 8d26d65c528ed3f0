"""One record of a run, as its folder has it. Every table decides by it which runs are alike."""

import json
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

import yaml

from alexnet.errors import UserError, require
from alexnet.reports.plots import steps_per_epoch
from alexnet.reports.tables import describe_hours, describe_views
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Fingerprints
from alexnet.settings.fields import flatten
from alexnet.system.machine import describe_cores, summarise_machine
from alexnet.training.config import RunConfig, run_settings

logger = logging.getLogger(__name__)

_UNREADABLE = (UserError, OSError, ValueError, TypeError, LookupError, yaml.YAMLError)


class State(StrEnum):
    FINISHED = "finished"
    AT_MAX_STEPS = "at max_steps"
    UNFINISHED = "unfinished"
    FAILED = "failed"


@dataclass(frozen=True)
class RunRecord:
    path: Path
    settings: dict[str, Any]  # by dotted key
    results: dict[str, Any]  # as `records.Results`; an unfinished run has those that are known
    state: State
    failure: str  # the first line of its cause
    # What was trained, beyond the settings. None is not known.
    images: str | None  # their identity
    scheduled_epochs: int  # the length that its schedule was stretched to, at the first start
    fingerprints: Fingerprints  # of the parts that were passed to `fit`
    has_unknown_parts: bool  # it was passed some, and stored no fingerprints of them

    @property
    def has_results(self) -> bool:
        return self.state in (State.FINISHED, State.AT_MAX_STEPS)

    @property
    def scoring(self) -> tuple[str | None, str]:
        """Errors can be averaged or ranked only if this is the same: the images and the views."""
        return self.results.get("val_identity", self.images), describe_views(self.results)

    @property
    def hardware(self) -> str:
        """Speeds can be averaged or ranked only if this is the same."""
        found, device = self.results, self.results["device"]
        machine = summarise_machine(found["machine"], device)
        return machine + describe_cores(device, found.get("cores_per_rank"))

    @property
    def may_be_on_a_test_split(self) -> bool:
        """Where the metrics do not say, only these data sets are known to have none."""
        has_none = self.settings["data.name"] in ("synthetic", "imagenet", "imagenette")
        return bool(self.results.get("is_test_split", not has_none))


def require_no_other_run(config: RunConfig, free_keys: Collection[str]) -> RunRecord | None:
    """Refuse a `run_dir` whose run is not the one that `config` gives. Return any that it has."""
    folder = RunFolder(str(config.run_dir))
    if not (folder.config.exists() and (folder.metrics.exists() or folder.last.exists())):
        return None
    run, wanted = read_run(folder), run_settings(asdict(config))
    found = [
        f"  {key}: was {was}, now {wanted[key]}"
        for key, was in run.settings.items()
        if wanted.get(key, was) != was and key not in free_keys
    ]
    if run.scheduled_epochs != config.train.epochs and "train.epochs" not in free_keys:
        found.append(f"  its schedule is for {run.scheduled_epochs} epochs")
    lines = [f"{folder.path} holds a run that is unlike the wanted one:", *found]
    require(not found, "\n".join([*lines, "Use the earlier values, or a new run_dir."]))
    return run


def find_runs(root: Path) -> list[RunRecord]:
    """The run in `root`, and those at any depth below it."""
    runs = []
    for path in sorted(each.parent for each in root.rglob("config.yaml")):
        if path != root and path.name.startswith("earlier-"):  # logs that a run has set aside
            continue
        try:
            runs.append(read_run(RunFolder(path)))
        except _UNREADABLE:
            logger.warning(f"{path} cannot be read as a run, and is left out.")
    return runs


def runs_of_sweep(sweep: Path) -> list[RunRecord]:
    runs = find_runs(sweep)
    require(
        any(run.has_results for run in runs),
        f"There is no finished run under {sweep}. Name a sweep's run_dir.\n"
        f"alexnet compare 'sweep=[{sweep}]' lists every run there, finished or not.",
    )
    return runs


def seconds_for_whole_run(metrics: Mapping[str, Any]) -> float | None:
    """At the measured speed, with a validation in each epoch. None for a run that is whole."""
    planned, speed = metrics.get("planned_steps", 0), metrics["images_per_second"]
    period = steps_per_epoch(metrics)
    if planned <= metrics["steps"] or not (speed and period) or metrics.get("is_warm_up"):
        return None
    training = planned * metrics["batch_size"] / speed
    return float(training + planned / period * metrics.get("validation_seconds", 0))


def describe_whole_time(runs: Sequence[Mapping[str, Any]], whole: str) -> list[str]:
    """A sentence, if `train.max_steps` has cut all of these runs short."""
    seconds = [each for each in map(seconds_for_whole_run, runs) if each]
    if len(seconds) < len(runs):
        return []
    return [
        f"train.max_steps cut the runs short. At these speeds, the whole {whole} would take "
        f"{describe_hours(sum(seconds))}, one run after another."
    ]


def read_run(folder: RunFolder) -> RunRecord:
    config, saved = yaml.safe_load(folder.config.read_text()), _latest_checkpoint(folder)
    failure = folder.failure.read_text().partition("\n")[0] if folder.failure.exists() else ""
    try:
        settings = run_settings(config)
    except UserError:
        if not failure:
            raise
        settings = dict(flatten(config))  # the job has failed over one of these values
    results: dict[str, Any]
    if folder.metrics.exists():
        results = dict(folder.results())
        if not {"top1_error", "top5_error", "data", "history", "steps"} <= set(results):
            raise ValueError("not a training run's metrics")
        is_whole = any(each["epoch"] >= settings["train.epochs"] for each in results["history"])
        state = State.FINISHED if is_whole else State.AT_MAX_STEPS
    else:
        results = _so_far(folder, saved) | {"batch_size": settings["train.batch_size"]}
        state = State.FAILED if failure else State.UNFINISHED
    fingerprints = results.get("fingerprints") or (saved.fingerprints if saved else {})
    epochs = results.get("scheduled_epochs") or (saved and saved.schedule.get("epochs"))
    return RunRecord(
        folder.path,
        settings,
        results,
        state,
        failure,
        images=results.get("images") or (saved.data["identity"] if saved else None),
        scheduled_epochs=epochs or settings["train.epochs"],
        fingerprints=fingerprints,
        has_unknown_parts=bool(saved and (saved.own_parts or saved.own_net) and not fingerprints),
    )


def _latest_checkpoint(folder: RunFolder) -> Checkpoint | None:
    """The run may be saving meanwhile, so that last.pt is away."""
    for path in (folder.last, folder.previous, folder.best):
        with suppress(UserError, OSError):
            return Checkpoint.load(path)
    return None


def _so_far(folder: RunFolder, saved: Checkpoint | None) -> dict[str, Any]:
    """The run may be logging meanwhile, so that its last line is partial."""
    lines = folder.steps.read_text().split("\n")[:-1] if folder.steps.exists() else []
    losses = [json.loads(line)["loss"] for line in lines]
    known: dict[str, Any] = {"steps": len(lines), "losses": losses, "history": []}
    if saved:
        known |= {**saved.speed, "history": saved.history, "data": saved.data["description"]}
    if saved and saved.history:
        known |= {key: known["history"][-1][key] for key in ("top1_error", "top5_error")}
        known["views"] = 1
    return known
