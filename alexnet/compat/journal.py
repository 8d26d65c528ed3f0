"""The one object that wrote what `JsonlLogger` and `TensorBoardLogger` write now."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from alexnet.files import flush_to_disk
from alexnet.training.config import RunConfig
from alexnet.training.events import EventWriter
from alexnet.training.folder import RunFolder
from alexnet.training.records import Validation
from alexnet.training.resume import flatten


class Journal:
    def __init__(self, folder: RunFolder, step: int, sizes: Mapping[str, int]) -> None:
        """Cut the logs back to `sizes`, which they had when the checkpoint at `step` was saved."""
        self._folder = folder
        folder.steps.touch()
        for path in self._files():
            os.truncate(path, min(path.stat().st_size, sizes.get(path.name, 0)))
            if path != folder.steps and not path.stat().st_size:
                path.unlink()
        self._board = EventWriter(folder.tensorboard, first_step=step + 1)

    def log_settings(self, config: RunConfig) -> None:
        self._board.settings(dict(flatten(asdict(config))), trial=str(self._folder.path))

    def log_step(self, step: int, loss: float, lr: float, images_per_second: float) -> None:
        with self._folder.steps.open("a") as file:
            file.write(json.dumps({"step": step, "loss": loss, "lr": lr}) + "\n")
        values = {"loss": loss, "lr": lr, "images_per_second": images_per_second}
        self._board.scalars(step, {f"train/{name}": each for name, each in values.items()})

    def log_validation(
        self, entry: Validation, weights: Mapping[str, Tensor], columns: int
    ) -> None:
        self._board.validation(entry)
        self._board.weights(entry["step"], weights, columns)

    def flush(self) -> dict[str, int]:
        """Make the logs last, and return their sizes."""
        for path in self._files():
            flush_to_disk(path)
        return self.sizes()

    def sizes(self) -> dict[str, int]:
        return {path.name: path.stat().st_size for path in self._files()}

    def _files(self) -> list[Path]:
        return [self._folder.steps, *EventWriter.files(self._folder.tensorboard)]
