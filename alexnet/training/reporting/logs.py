"""A run's logs: on the console, in `steps.jsonl` and in TensorBoard."""

import json
import logging
import math
import shutil
import time
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
from tqdm import tqdm

from alexnet.data.dataset import Dataset
from alexnet.model.filters import filter_sheets
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.meter import DATA_WAIT_LIMIT, Meter
from alexnet.runs.records import StepRecord, Validation, has_top5
from alexnet.settings.fields import flatten
from alexnet.system.console import one_line, progress
from alexnet.system.files import writing
from alexnet.training.config import RunConfig
from alexnet.training.metrics import error_at_chance
from alexnet.training.reporting import advice, reference
from alexnet.training.reporting.loading_advice import advise_on_loading
from alexnet.training.schedule import Schedule

logger = logging.getLogger(__name__)

HISTOGRAM_SAMPLE = 100_000


class ConsoleLog(ExitStack):
    """Shows the progress, and after each validation the errors and whether the run is on course."""

    def __init__(
        self, config: RunConfig, dataset: Dataset, schedule: Schedule, meter: Meter, steps: range
    ) -> None:
        super().__init__()
        self._config, self._dataset, self._schedule, self._meter = config, dataset, schedule, meter
        self._steps, self._started = steps, time.monotonic()
        self._has_reference = reference.is_whole_imagenet(len(dataset.train), len(dataset.val))
        if self._has_reference:
            logger.info(reference.CREDIT)
        self._bar = self.enter_context(progress("Training", steps.stop, "steps", steps.start))

    def step(self, record: StepRecord) -> None:
        steps_per_epoch = self._config.train.steps_per_epoch(len(self._dataset.train))
        epoch, speed = math.ceil(record["step"] / steps_per_epoch), self._meter.images_per_second
        self._bar.advance(1, f"epoch {epoch}, loss {record['loss']:.3f}, {speed:,.0f} images/s")

    def validation(self, history: list[Validation]) -> None:
        record = history[-1]
        epoch, step = record["epoch"], record["step"]
        line = (
            f"Epoch {round(epoch, 2):g}/{self._config.train.epochs}: "
            f"top-1 error {record['top1_error']:.2f}%{self._describe_top5(record['top5_error'])}, "
            f"validation loss {record['loss']:.3f}"
        )
        if "train_top1_error" in record:
            top1, top5 = record["train_top1_error"], record["train_top5_error"]
            line += f"; in training {top1:.2f}%{self._describe_top5(top5)}"
        if self._has_reference and epoch >= 1:
            line += f"; CaffeNet's top-1 {reference.reference_error(epoch):.1f}%"
        if step:
            line += f"; learning rate {self._schedule.rates(step - 1)['weight']:g}"
        if done := step - self._steps.start:
            # This goes by the clock since the start, so validating and saving count too.
            seconds_left = (time.monotonic() - self._started) / done * (self._steps.stop - step)
            line += f"; {self._describe_speed()}; {tqdm.format_interval(seconds_left)} left"
        logger.info(line)

        if self._has_reference:
            drops = sum(drop < step for drop in self._schedule.state.lr_drops)
            if lag := reference.describe_lag(epoch, record["top1_error"], drops):
                logger.warning(lag)
        if step:
            chance, images = error_at_chance(self._dataset.val.labels), len(self._dataset.train)
            advice.warn_if_at_chance(
                self._config, history, chance, images, is_last=step == self._steps.stop
            )

    def _describe_top5(self, error: float) -> str:
        return f", top-5 {error:.2f}%" if has_top5(len(self._dataset.classes)) else ""

    def _describe_speed(self) -> str:
        meter = self._meter
        if meter.is_warm_up:
            return "still warming up"
        text = (
            f"{meter.images_per_second:,.0f} images/s, {meter.share('data'):.0%} waiting for data"
        )
        if meter.share("data") > DATA_WAIT_LIMIT:
            text += f" ({advise_on_loading(self._dataset, self._config.data.workers)})"
        if waiting := meter.share("communication"):
            text += f", {waiting:.0%} waiting for other ranks"
        return text


class FileLog:
    """Logs each step once, however often the run is resumed. Without a folder, it does nothing."""

    def __init__(
        self, folder: RunFolder | None, config: RunConfig, dataset: Dataset, steps_done: int
    ) -> None:
        self._folder, self._columns = folder, config.model.columns
        self._unwritten: deque[tuple[StepRecord, float]] = deque()
        if not folder:
            return
        # These are slow to import, and only one rank needs them.
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        from alexnet.training.reporting.events import Events

        with writing(folder.steps):
            _cut_after(folder.steps, steps_done)
        self._events = Events(folder.tensorboard, first_step=steps_done + 1)
        settings = {
            key: value if isinstance(value, int | float) else one_line(value)
            for key, value in flatten(asdict(config))
        }
        self._events.add_summary(hparams_pb(settings, one_line(folder.path)))
        if reference.is_whole_imagenet(len(dataset.train), len(dataset.val)):
            # TensorBoard takes a folder for a run, and draws runs with the same tags together.
            shutil.rmtree(beside := folder.tensorboard / reference.NAME, ignore_errors=True)
            with closing(Events(beside)) as events:
                reference.plot(events, config.train.steps_per_epoch(len(dataset.train)))

    def step(self, record: StepRecord, images_per_second: float, at_once: bool) -> None:
        """A GPU would be idle now, so there the record waits for `catch_up`."""
        self._unwritten.append((record, images_per_second))
        if at_once:
            self.catch_up(steps=1)

    def catch_up(self, steps: int) -> None:
        for _ in range(min(steps, len(self._unwritten))):
            record, speed = self._unwritten.popleft()
            if self._folder:
                with writing(self._folder.steps), self._folder.steps.open("a") as file:
                    file.write(json.dumps(record) + "\n")
            values = {"loss": record["loss"], "lr": record["lr"], "images_per_second": speed}
            self._plot(record["step"], {f"train/{key}": each for key, each in values.items()})

    def validation(self, record: Validation) -> None:
        self.flush()
        values = {f"val/{name}": record[name] for name in ("loss", "top1_error", "top5_error")}
        if "train_top1_error" in record:
            values["train/top1_error"] = record["train_top1_error"]
            values["train/top5_error"] = record["train_top5_error"]
        self._plot(record["step"], values)

    def weights(self, checkpoint: Checkpoint) -> None:
        if not self._folder:
            return
        for name, tensor in checkpoint.model.items():
            # An odd stride does not fall into step with the layers' even widths.
            sample = tensor.flatten()[:: tensor.numel() // HISTOGRAM_SAMPLE | 1]
            values = sample.double().numpy()
            if tensor.is_floating_point() and len(values := values[np.isfinite(values)]):
                self._events.add("histogram", f"weights/{name}", values, checkpoint.step, bins=64)
        name, first = next(iter(checkpoint.model.items()))
        if first.dim() == 4 and first.shape[1] == 3:  # filters on the image, as in figure 3
            for column, sheet in enumerate(filter_sheets(first, self._columns)):
                tag = f"{name.removesuffix('.weight')}/column {column}"
                self._events.add("image", tag, sheet, checkpoint.step, dataformats="HWC")

    def flush(self) -> None:
        self.catch_up(len(self._unwritten))
        if self._folder:
            self._events.flush()

    def close(self) -> None:
        if self._folder:
            with closing(self._events):
                self.flush()

    def _plot(self, step: int, values: dict[str, float]) -> None:
        for tag, value in values.items() if self._folder else ():
            self._events.add("scalar", tag, value, step)


def _cut_after(steps: Path, last_step: int) -> None:
    """Remove the lines that a resume repeats, and one that a kill has cut short."""
    with steps.open("a+b") as file:
        file.seek(length := 0)
        for line in file:
            if not (line.startswith(b"{") and line.endswith((b"}\n", b"}\r\n"))):
                break
            if json.loads(line)["step"] > last_step:
                break
            length += len(line)
        file.truncate(length)
