"""`python -m alexnet.features`: the activations of some layers for a folder of images."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.errors import require
from alexnet.inference.classifier import Classifier
from alexnet.inference.features import is_from_write_npz, last_hidden_layer, write_npz
from alexnet.inference.images import find_images, read_files
from alexnet.settings.fields import NonNegativeInt, PathText, PositiveInt, settings
from alexnet.system.console import one_line
from alexnet.system.devices import open_device
from alexnet.system.files import outputs, require_own_files

logger = logging.getLogger("alexnet.features")


@settings
class FeaturesConfig:
    checkpoint: PathText
    images: PathText
    layers: Annotated[list[str], Field(min_length=1)] | None
    output: PathText
    column: NonNegativeInt | None
    pool: Literal["avg", "max"] | None
    batch_size: PositiveInt
    exif_rotation: bool
    device: str

    def __post_init__(self) -> None:
        require(self.output.endswith(".npz"), f"output={self.output} must end in .npz.")


def main(raw: DictConfig) -> None:
    if isinstance(raw.layers, str):
        raw.layers = [raw.layers]
    config = cli.structured(FeaturesConfig, raw)
    output = Path(config.output).expanduser()
    require_own_files(output.parent, [output.name], is_from_write_npz)
    names = list(map(str, find_images(config.images)))
    files = np.array(sorted(names) if Path(config.images).expanduser().is_dir() else names)
    classifier = Classifier(config.checkpoint, open_device(config.device).type)
    logger.info(f"Net: {one_line(classifier.description)}")
    with outputs(output.parent, [output.name], is_from_write_npz) as drafts:
        shapes = write_npz(drafts / output.name, _batches(config, classifier, files))
    for name, shape in shapes.items():
        print(f"{name}: {' × '.join(map(str, shape))}")
    print(f"Saved in {output}")


def _batches(
    config: FeaturesConfig, classifier: Classifier, files: NDArray[np.str_]
) -> Iterator[dict[str, NDArray[Any]]]:
    count, paths = 0, list(map(Path, files))
    layers = config.layers or [last_hidden_layer(classifier.config)]
    reading = classifier.config, config.exif_rotation, config.batch_size
    for readable, pixels, failures in read_files(paths, *reading, "Extracting"):
        for error in failures.values():
            logger.warning(f"Leaving out {error}")
        if readable:
            inputs = classifier.inputs(pixels)
            found = classifier.features(inputs, layers, column=config.column, pool=config.pool)
            names = np.array(list(map(str, readable)), files.dtype)
            yield {"files": names} | {name: each.numpy() for name, each in found.items()}
        count += len(readable)
    require(count, "No image could be read.")


if __name__ == "__main__":
    cli.run(main, "features")
