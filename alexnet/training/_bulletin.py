"""What a run says after each validation: its errors, its pace, and whether it is on course."""

import logging
import time
from pathlib import Path

from tqdm import tqdm

from alexnet.reporting import _reference
from alexnet.reporting.board import Board
from alexnet.training.records import Validation
from alexnet.training.state import RunState

logger = logging.getLogger(__name__)


class Bulletin:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self._started, self._first_step = time.monotonic(), state.step
        images = len(state.dataset.train), len(state.dataset.val)
        self._has_reference = _reference.is_whole_imagenet(*images)

    def introduce_reference(self, tensorboard: Path) -> None:
        """TensorBoard takes a folder for a run, and draws runs with the same tags together."""
        if not self._has_reference:
            return
        logger.info(_reference.CREDIT)
        folder, curve = tensorboard / _reference.NAME, _reference.reference_curve()
        for earlier in Board.files(folder):
            earlier.unlink()
        board = Board(folder, first_step=0)
        board.text("reference", _reference.CREDIT)
        for row, epoch in enumerate(curve["epoch"]):
            values = {f"val/{key}": each[row] for key, each in curve.items() if key != "epoch"}
            board.scalars(round(epoch * self._state.steps_per_epoch), values)

    def announce(self, entry: Validation, speed: str) -> None:
        state, epoch = self._state, entry["epoch"]
        line = (
            f"Epoch {round(epoch, 2):g}/{state.config.train.epochs}: "
            f"top-1 error {entry['top1_error']:.2f}%, top-5 {entry['top5_error']:.2f}%, "
            f"validation loss {entry['loss']:.3f}"
        )
        if "train_top1_error" in entry:
            top1, top5 = entry["train_top1_error"], entry["train_top5_error"]
            line += f"; in training {top1:.2f}%, top-5 {top5:.2f}%"
        if self._has_reference and epoch >= 1:
            line += f"; CaffeNet's top-1 {_reference.reference_error(epoch):.1f}%"
        if state.step:
            line += f"; rate {state.schedule.rates(state.step - 1)['weight']:g}"
        logger.info(line + speed + self._time_left())
        drops = sum(drop < state.step for drop in state.schedule.state.lr_drops)
        if self._has_reference and (
            lag := _reference.describe_lag(epoch, entry["top1_error"], drops)
        ):
            logger.warning(lag)

    def _time_left(self) -> str:
        """By the clock since this start, so that validating and saving count too."""
        state = self._state
        if state.step == self._first_step:
            return ""
        pace = (time.monotonic() - self._started) / (state.step - self._first_step)
        steps = state.config.train.last_step(state.steps_per_epoch) - state.step
        return f"; {tqdm.format_interval(pace * steps)} left"
