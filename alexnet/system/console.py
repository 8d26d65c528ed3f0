"""Messages and progress: a bar on a terminal or in a notebook, and plain lines anywhere else."""

import errno
import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

logger = logging.getLogger("alexnet")

SECONDS_BETWEEN_LINES = 10
IN_NOTEBOOK = "ALEXNET_IN_NOTEBOOK"  # set for the ranks that a notebook starts


def in_notebook() -> bool:
    return "ipykernel" in type(sys.stderr).__module__ or IN_NOTEBOOK in os.environ


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        with suppress(OSError):  # a message that cannot be shown must not end a run
            tqdm.write(prefix + self.format(record), file=sys.stderr)


class _OutlivesItsReader:
    """An output that discards what is written once its pipe or terminal has been closed."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._discarding_if_closed():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_closed():
            self._stream.flush()

    @contextmanager
    def _discarding_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO):
                raise
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())


def log_to_console(level: int = logging.INFO) -> None:
    """Set up the outputs of a process of ours: a command, or a rank.

    Messages go to standard error, which leaves standard output to results. The work goes on if the
    reader of either goes away, as `head` does.
    """
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _OutlivesItsReader(stream))
    _show_messages(level)


def _show_messages(level: int) -> None:
    logger.handlers = [_AboveTheBar()]
    logger.setLevel(level)
    logger.propagate = False


@contextmanager
def console_unless_configured() -> Iterator[None]:
    """Within the block, show the messages in a program that has not set up logging itself."""
    before = logger.handlers, logger.level, logger.propagate
    if not logger.hasHandlers():
        _show_messages(logger.level or logging.INFO)
    try:
        yield
    finally:
        logger.handlers, level, logger.propagate = before
        logger.setLevel(level)


def one_line(text: object) -> str:
    """Without line breaks, terminal escapes, or bytes that are not text."""
    return "".join(each if each.isprintable() else " " for each in str(text))


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    handler.handleError = lambda record: None  # type: ignore[method-assign]  # a save reports it
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:  # the console gets it from the command
        handler.handle(logging.makeLogRecord({"levelname": "ERROR", "msg": str(error)}))
        raise
    finally:
        logger.removeHandler(handler)
        with suppress(OSError):
            handler.close()


class Progress:
    def __init__(self, title: str, total: int, unit: str, done: int) -> None:
        self._title, self._total, self._unit = title, total, unit
        self._done = self._done_at_start = done
        self._started = self._last_line = time.monotonic()
        self._bar = tqdm(
            desc=title,
            total=total,
            initial=done,
            unit=f" {unit}",
            leave=False,
            dynamic_ncols=True,
            position=0 if in_notebook() else None,  # a notebook cannot go up a line
            disable=not (
                (sys.stderr.isatty() or in_notebook()) and logger.isEnabledFor(logging.INFO)
            ),
        )

    def advance(self, count: int = 1, status: str = "") -> None:
        self._done += count
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(count)
        elif count and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            pace = (now - self._started) / (self._done - self._done_at_start)
            left = f"{tqdm.format_interval(pace * (self._total - self._done))} left"
            position = f"{self._title}: {self._done:,}/{self._total:,} {self._unit}"
            logger.info(", ".join(filter(None, [position, status, left])))

    def close(self) -> None:
        self._bar.close()


@contextmanager
def progress(title: str, total: int, unit: str = "images", done: int = 0) -> Iterator[Progress]:
    shown = Progress(title, total, unit, done)
    try:
        yield shown
    finally:
        shown.close()
