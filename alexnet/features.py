"""`python -m alexnet.features`: the activations of some layers for a folder of images."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from omegaconf import DictConfig

from alexnet import cli
from alexnet.console import one_line, progress
from alexnet.data.decode import UnreadableImageError
from alexnet.devices import open_device
from alexnet.errors import require, require_at_least
from alexnet.inference.classifier import Classifier, find_images
from alexnet.inference.features import is_from_write_npz, write_npz
from alexnet.outputs import require_replaceable

logger = logging.getLogger("alexnet.features")


@dataclass
class FeaturesConfig:
    checkpoint: str
    images: str
    layers: list[str]
    output: str
    column: int | None
    pool: str | None
    batch_size: int
    exif_rotation: bool
    device: str

    def __post_init__(self) -> None:
        require(self.layers, "layers is empty. Try layers=[conv3,fc7].")
        require(self.output.endswith(".npz"), f"output={self.output} must end in .npz.")
        require_at_least(1, {"batch_size": self.batch_size})


def main(raw: DictConfig) -> None:
    if isinstance(raw.layers, str):
        raw.layers = [raw.layers]
    config = cli.structured(FeaturesConfig, raw)
    output = Path(config.output).expanduser()
    require_replaceable(output, is_from_write_npz(output))
    files = np.array(sorted(map(str, find_images(config.images))))
    classifier = Classifier(config.checkpoint, open_device(config.device).type)
    logger.info(f"Net: {one_line(classifier.description)}")
    for name, shape in write_npz(output, _batches(config, classifier, files)).items():
        print(f"{name}: {' × '.join(map(str, shape))}")
    print(f"Saved in {output}")


def _batches(
    config: FeaturesConfig, classifier: Classifier, files: NDArray[np.str_]
) -> Iterator[dict[str, NDArray[Any]]]:
    count = 0
    with progress("Extracting", len(files)) as bar:
        for start in range(0, len(files), config.batch_size):
            batch, images = files[start : start + config.batch_size], {}
            for row, file in enumerate(batch):
                try:
                    images[row] = classifier.transform(file, exif_rotation=config.exif_rotation)
                except UnreadableImageError as error:
                    logger.warning(f"Leaving out {error}")
            if images:
                inputs = torch.stack([*images.values()])
                found = classifier.features(
                    inputs, config.layers, column=config.column, pool=config.pool
                )
                yield {"files": batch[[*images]]} | {k: each.numpy() for k, each in found.items()}
            count += len(images)
            bar.advance(len(batch))
    require(count, "No image could be read.")


if __name__ == "__main__":
    cli.run(main, "features")
