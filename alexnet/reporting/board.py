"""TensorBoard's event files.

`SummaryWriter` writes from a thread, so a file's size at a checkpoint would be unknown, and a full
disk would surface there as a traceback. This appends the same records directly.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from alexnet.reporting.kernels import kernel_sheets
from alexnet.reporting.tables import one_line

HISTOGRAM_SAMPLE = 100_000


class Board:
    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        # TensorBoard reads the files in the order of their names.
        self._path = folder / f"events.out.tfevents.{time.time():.6f}.alexnet"
        self._append(0, file_version="brain.Event:2")
        # This tells a TensorBoard that is running to drop the steps that a resume repeats.
        self._append(first_step, session_log={"status": "START"})

    @staticmethod
    def files(folder: Path) -> list[Path]:
        return sorted(folder.glob("events.out.tfevents.*.alexnet"))

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        entries = [{"tag": tag, "simple_value": value} for tag, value in values.items()]
        self._append(step, summary={"value": entries})

    def settings(self, values: Mapping[str, object], trial: str) -> None:
        """A row of the HParams page, which sets this folder's latest scalars beside them."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        plain = {k: v if isinstance(v, int | float) else one_line(v) for k, v in values.items()}
        self._append(0, summary=hparams_pb(plain, one_line(trial)))

    def text(self, tag: str, text: str) -> None:
        from torch.utils.tensorboard import summary

        self._append(0, summary=summary.text(tag, text))

    def weights(self, step: int, weights: Mapping[str, Tensor], columns: int) -> None:
        from torch.utils.tensorboard import summary  # slow to import, and only one rank needs it

        for name, tensor in weights.items():
            # An odd stride does not fall into step with the layers' even widths.
            sample = tensor.flatten()[:: tensor.numel() // HISTOGRAM_SAMPLE | 1]
            self._append(step, summary=summary.histogram(f"weights/{name}", sample, bins=64))
        for column, sheet in enumerate(kernel_sheets(weights["conv1.weight"], columns)):
            picture = summary.image(f"conv1/column {column}", sheet, dataformats="HWC")
            self._append(step, summary=picture)

    def _append(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step, **content)
        with self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
