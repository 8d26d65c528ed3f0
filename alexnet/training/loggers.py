"""The callbacks that record a run: in `steps.jsonl`, in TensorBoard and on the console."""

import json
import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from tqdm import tqdm

from alexnet.checkpoint import Checkpoint
from alexnet.console import Progress, progress
from alexnet.devices import is_asynchronous
from alexnet.files import writing
from alexnet.records import Step, Validation
from alexnet.settings import flatten
from alexnet.training import reference
from alexnet.training.callbacks import Callback
from alexnet.training.events import EventWriter
from alexnet.training.folder import RunFolder
from alexnet.training.loading_advice import advise_on_loading
from alexnet.training.meter import DATA_WAIT_LIMIT
from alexnet.training.trainer import Trainer

logger = logging.getLogger(__name__)


class _FileLogger(Callback):
    """Logs each step once, however often the run is resumed. Only the first rank has these."""

    def __init__(self, trainer: Trainer, folder: RunFolder, sizes: Mapping[str, int]) -> None:
        """Cut the logs back to the `sizes` that they had when the checkpoint was saved."""
        self._trainer, self._folder = trainer, folder
        self._unwritten: deque[Callable[[], None]] = deque()
        for path in self._files():
            os.truncate(path, min(path.stat().st_size, sizes.get(path.name, 0)))
            if not path.stat().st_size:
                path.unlink()

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._write_all()

    def on_step_launched(self) -> None:
        if self._unwritten:
            self._unwritten.popleft()()

    def on_save(self, checkpoint: Checkpoint) -> None:
        self._write_all()
        checkpoint.log_sizes |= {path.name: path.stat().st_size for path in self._files()}

    def _write_soon(self, write: Callable[[], None]) -> None:
        """A GPU would be idle now, so there each record waits until another step is launched."""
        self._unwritten.append(write)
        if not is_asynchronous(self._trainer.ranks.device):
            self._write_all()

    def _write_all(self) -> None:
        while self._unwritten:
            self._unwritten.popleft()()

    def _files(self) -> list[Path]:
        raise NotImplementedError


class JsonlLogger(_FileLogger):
    def __init__(self, trainer: Trainer, folder: RunFolder, sizes: Mapping[str, int]) -> None:
        super().__init__(trainer, folder, sizes)
        folder.steps.touch()

    def on_step_end(self, record: Step) -> None:
        self._write_soon(partial(self._append, record))

    def _append(self, record: Step) -> None:
        with writing(self._folder.steps), self._folder.steps.open("a") as file:
            file.write(json.dumps(record) + "\n")

    def _files(self) -> list[Path]:
        return [self._folder.steps] if self._folder.steps.exists() else []


class TensorBoardLogger(_FileLogger):
    def __init__(self, trainer: Trainer, folder: RunFolder, sizes: Mapping[str, int]) -> None:
        super().__init__(trainer, folder, sizes)
        self._events = EventWriter(folder.tensorboard, first_step=trainer.steps_done + 1)
        self._events.settings(dict(flatten(asdict(trainer.config))), trial=str(folder.path))
        self._has_just_validated = False
        if _has_reference(trainer):
            reference.write_events(folder.tensorboard, trainer.steps_per_epoch)

    def on_step_end(self, record: Step) -> None:
        values = {
            "train/loss": record["loss"],
            "train/lr": record["lr"],
            "train/images_per_second": self._trainer.meter.images_per_second,
        }
        self._write_soon(partial(self._events.scalars, record["step"], values))

    def on_validation_end(self, record: Validation) -> None:
        self._write_all()
        self._events.validation(record)
        self._has_just_validated = True

    def on_save(self, checkpoint: Checkpoint) -> None:
        if self._has_just_validated:  # the checkpoint has the weights of all ranks
            columns = self._trainer.config.model.columns
            self._events.weights(checkpoint.step, checkpoint.model, columns)
        self._has_just_validated = False
        super().on_save(checkpoint)

    def _files(self) -> list[Path]:
        return EventWriter.files(self._folder.tensorboard)


class ConsoleLogger(Callback):
    """Shows the progress, and after each validation the errors and whether the run is on course."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._started, self._first_step = time.monotonic(), trainer.steps_done
        self._bar: Progress | None = None
        if _has_reference(trainer):
            logger.info(reference.CREDIT)

    @contextmanager
    def running(self) -> Iterator[None]:
        trainer = self._trainer
        with progress("Training", trainer.last_step, "steps", trainer.steps_done) as self._bar:
            yield

    def on_step_end(self, record: Step) -> None:
        epoch = math.ceil(record["step"] / self._trainer.steps_per_epoch)
        speed = self._trainer.meter.images_per_second
        if self._bar:
            self._bar.advance(1, f"epoch {epoch}, loss {record['loss']:.3f}, {speed:,.0f} images/s")

    def on_validation_end(self, record: Validation) -> None:
        trainer, epoch = self._trainer, record["epoch"]
        line = (
            f"Epoch {round(epoch, 2):g}/{trainer.config.train.epochs}: "
            f"top-1 error {record['top1_error']:.2f}%, top-5 {record['top5_error']:.2f}%, "
            f"validation loss {record['loss']:.3f}"
        )
        if "train_top1_error" in record:
            top1, top5 = record["train_top1_error"], record["train_top5_error"]
            line += f"; in training {top1:.2f}%, top-5 {top5:.2f}%"
        if _has_reference(trainer) and epoch >= 1:
            line += f"; CaffeNet's top-1 {reference.reference_error(epoch):.1f}%"
        if step := record["step"]:
            line += f"; learning rate {trainer.schedule.rates(step - 1)['weight']:g}"
        logger.info(line + self.describe_speed() + self._describe_time_left())
        drops = sum(drop < step for drop in trainer.schedule.state.lr_drops)
        if _has_reference(trainer) and (
            lag := reference.describe_lag(epoch, record["top1_error"], drops)
        ):
            logger.warning(lag)

    def describe_speed(self) -> str:
        trainer, meter = self._trainer, self._trainer.meter
        if not meter.steps:
            return ""
        text = f"; {meter.images_per_second:,.0f} images/s, {meter.data_share:.0%} waiting for data"
        if meter.data_share > DATA_WAIT_LIMIT:
            text += f" ({advise_on_loading(trainer.dataset, trainer.config.data.workers)})"
        if trainer.ranks.size > 1:
            text += f", {meter.idle_share:.0%} waiting for other ranks"
        return text

    def _describe_time_left(self) -> str:
        """This goes by the clock since the start, so validating and saving count too."""
        done, last = self._trainer.steps_done, self._trainer.last_step
        if done == self._first_step:
            return ""
        pace = (time.monotonic() - self._started) / (done - self._first_step)
        return f"; {tqdm.format_interval(pace * (last - done))} left"


def _has_reference(trainer: Trainer) -> bool:
    return reference.is_whole_imagenet(len(trainer.dataset.train), len(trainer.dataset.val))
