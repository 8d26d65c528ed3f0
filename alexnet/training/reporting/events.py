"""A TensorBoard file. `SummaryWriter` writes on a thread, where a full disk ends in a traceback."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard import summary

from alexnet.system.files import writing

SECONDS_BETWEEN_FLUSHES = 10


class Events:
    def __init__(self, folder: Path, first_step: int = 0) -> None:
        """TensorBoard hides what earlier files have from `first_step` on."""
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.{os.getpid()}.alexnet"
        with writing(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = self._path.open("wb")
        self._records, self._flushed_at = RecordWriter(self._file), time.monotonic()
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def add(self, kind: str, tag: str, value: object, step: int, **options: Any) -> None:
        """`kind` is scalar, histogram, image or text."""
        self.add_summary(getattr(summary, kind)(tag, value, **options), step)

    def add_summary(self, content: object, step: int = 0) -> None:
        self._write(step=step, summary=content)

    def flush(self) -> None:
        with writing(self._path):
            self._file.flush()
        self._flushed_at = time.monotonic()

    def close(self) -> None:
        with suppress(OSError):  # `flush` has reported it
            self._file.close()

    def _write(self, **fields: Any) -> None:
        with writing(self._path):
            self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        if time.monotonic() - self._flushed_at > SECONDS_BETWEEN_FLUSHES:
            self.flush()
