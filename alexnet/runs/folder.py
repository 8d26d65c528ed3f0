"""A run's folder: its name, its files, its lock and its latest checkpoint."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count, takewhile
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from alexnet.errors import UserError, require
from alexnet.runs.checkpoint import Checkpoint, DamagedCheckpointError
from alexnet.runs.records import Metrics, Results
from alexnet.runs.run_dirs import MACHINE
from alexnet.system.files import require_replaceable, write_text, writing

logger = logging.getLogger(__name__)

CONFIG_KEYS = {"model", "recipe", "data", "parallel", "train", "eval", "seed"}


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.last = self.path / "last.pt"
        self.previous = self.path / "previous.pt"
        self.best = self.path / "best.pt"
        self.config = self.path / "config.yaml"
        self.machine = self.path / MACHINE
        self.metrics = self.path / "metrics.json"
        self.steps = self.path / "steps.jsonl"
        self.failure = self.path / "failure.txt"
        self.skipped = self.path / "skipped.txt"
        self.log = self.path / "train.log"
        self.tensorboard = self.path / "tensorboard"

    def kept(self, epoch: int) -> Path:
        """The checkpoint of one of `train.keep_epochs`."""
        return self.path / f"epoch-{epoch}.pt"

    def trace(self, rank: int) -> Path:
        """The profiler's trace of `train.profile`."""
        return self.path / f"trace-rank{rank}.json"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system lets go of the lock when its holder dies, so none is ever stale."""
        require(not self.path.is_file(), f"run_dir {self.path} is a file. Name a folder.")
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=2)
        except Timeout:
            raise UserError(
                f"Another run is using {self.path}. Stop it, or choose another run_dir."
            ) from None
        with lock:
            self._require_own_files()
            yield

    def _require_own_files(self) -> None:
        """Refuse to replace the user's files. Those beside a config or checkpoint are a run's."""
        is_a_run = False
        with suppress(OSError, ValueError, TypeError, yaml.YAMLError):
            is_a_run = set(yaml.safe_load(self.config.read_text())) >= CONFIG_KEYS
        require_replaceable(self.config, is_a_run)
        if not is_a_run and not any(map(Path.exists, (self.last, self.previous, self.best))):
            logs = self.machine, self.metrics, self.steps, self.skipped, self.failure
            for path in (*logs, *self.path.glob("epoch-*.pt"), *self.path.glob("trace-rank*.json")):
                require_replaceable(path, is_ours=False)

    def results(self) -> Results:
        """A finished run's metrics, with its machine and each step's loss."""
        metrics: Metrics = json.loads(self.metrics.read_text())
        return {
            **metrics,
            "machine": json.loads(self.machine.read_text()),
            "losses": [json.loads(line)["loss"] for line in self.steps.read_text().splitlines()],
        }

    def note_failure(self, cause: str) -> None:
        """So that a table can tell this run from one that is under way."""
        with suppress(UserError):  # the cause may be a full disk
            write_text(self.failure, f"{cause}\n")

    def require_no_results(self, unless: object = False) -> None:
        require(
            unless or not self.metrics.exists(),
            f"{self.path} holds the results of a finished run, but no checkpoint to go on from.\n"
            "Choose another run_dir, or move that folder away.",
        )

    def keep_records_past(self, step: int | None) -> None:
        """Back up the logs that a start from this step would cut. `None` is a fresh start.

        The exception is what an interrupted run logged after its checkpoint, which it repeats.
        """
        if step is None:
            is_at_risk = self.steps.exists() and self.steps.stat().st_size > 0
        else:
            is_at_risk = False
            with suppress(OSError, ValueError, KeyError):
                is_at_risk = json.loads(self.metrics.read_text())["steps"] > step
        if not is_at_risk:
            return
        aside = next(path for n in count(1) if not (path := self.path / f"earlier-{n}").exists())
        aside.mkdir()
        for path in filter(Path.exists, (self.metrics, self.steps, self.config, self.machine)):
            shutil.copy2(path, aside)
        if self.tensorboard.exists():
            shutil.copytree(self.tensorboard, aside / self.tensorboard.name)
        logger.warning(f"The logs here go further than any checkpoint. A copy is kept in {aside}.")

    def latest(self) -> tuple[Path, Checkpoint] | None:
        """The newest checkpoint that is intact, or None for a new run."""
        kept = sorted(self.path.glob("epoch-*.pt"), key=lambda each: (len(each.name), each.name))
        paths = list(filter(Path.exists, (self.last, self.previous, self.best, *reversed(kept))))
        for path in paths:
            with suppress(DamagedCheckpointError):
                return path, Checkpoint.load(path)
        require(
            not paths,
            f"Every checkpoint in {self.path} is damaged or is not a checkpoint "
            f"({', '.join(each.name for each in paths)}).\n"
            "Restore one from a backup, or choose another run_dir to start again.",
        )
        return None

    def fall_back_to(self, path: Path) -> None:
        """Move damaged checkpoints aside, or the next save would keep one in place of `path`."""
        problem = "is damaged" if self.last.exists() else "is missing"
        logger.warning(f"{self.last} {problem}. Falling back to {path.name}.")
        for each in takewhile(lambda each: each != path, (self.last, self.previous, self.best)):
            if each.exists():
                each.replace(each.with_suffix(".damaged"))

    def finished(self, step: int, views: int) -> Metrics | None:
        """The metrics, if they are those of this step and number of views."""
        with suppress(OSError, ValueError):
            metrics: Metrics = json.loads(self.metrics.read_text())
            if (metrics.get("steps"), metrics.get("views")) == (step, views):
                return metrics
        return None
