"""TensorBoard's event files.

`SummaryWriter` writes from a thread, so a file's size at a checkpoint would be unknown, and a full
disk would surface there as a traceback. This appends the same records directly.
"""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from alexnet.console import one_line
from alexnet.files import writing
from alexnet.model.filters import filter_sheets
from alexnet.records import Validation

HISTOGRAM_SAMPLE = 100_000


class EventWriter:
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

    def validation(self, record: Validation) -> None:
        values = {f"val/{name}": record[name] for name in ("loss", "top1_error", "top5_error")}
        if "train_top1_error" in record:
            values["train/top1_error"] = record["train_top1_error"]
            values["train/top5_error"] = record["train_top5_error"]
        self.scalars(record["step"], values)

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
            if tensor.is_floating_point() and len(sample := sample[sample.isfinite()]):
                self._append(step, summary=summary.histogram(f"weights/{name}", sample, bins=64))
        name, first = next(iter(weights.items()))
        if first.dim() == 4 and first.shape[1] == 3:  # filters on the image, as in figure 3
            for column, sheet in enumerate(filter_sheets(first, columns)):
                tag = f"{name.removesuffix('.weight')}/column {column}"
                self._append(step, summary=summary.image(tag, sheet, dataformats="HWC"))

    def _append(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), step=step, **content)
        with writing(self._path), self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())
