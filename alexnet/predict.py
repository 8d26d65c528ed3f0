"""`python -m alexnet.predict`: the best classes for an image, or for a folder of them."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.data.classes import display_name
from alexnet.errors import require
from alexnet.inference.classifier import Classifier
from alexnet.inference.images import find_images, read_files
from alexnet.reports.tables import table
from alexnet.settings.fields import PathText, PositiveInt, settings
from alexnet.system.console import one_line
from alexnet.system.devices import open_device

BATCH = 128

logger = logging.getLogger("alexnet.predict")


@settings
class ViewsConfig:
    views: Literal[1, 10]


@settings
class PredictConfig:
    checkpoint: PathText
    images: PathText
    format: Literal["table", "json"]
    top: PositiveInt
    exif_rotation: bool
    device: str
    eval: ViewsConfig


def main(raw: DictConfig) -> None:
    config = cli.structured(PredictConfig, raw)
    paths = find_images(config.images)
    classifier = Classifier(config.checkpoint, open_device(config.device).type, config.eval.views)
    logger.info(f"Net: {one_line(classifier.description)}")
    found: dict[Path, dict[str, Any]] = {}
    batches = read_files(paths, classifier.config, config.exif_rotation, BATCH, "Predicting")
    for readable, pixels, failures in batches:
        for path, error in failures.items():
            logger.warning(f"Cannot read {error}")
            found[path] = {"error": str(error)}
        if not readable:
            continue
        rows = classifier.log_probabilities(pixels)
        for path, row in zip(readable, rows, strict=True):
            found[path] = {"predictions": list(map(asdict, classifier.best(row, config.top)))}
    results = [{"image": str(path), **found[path]} for path in paths]
    require(any("predictions" in each for each in results), "No image could be read.")
    print(json.dumps(results, indent=2) if config.format == "json" else _table(results))


def _table(results: list[dict[str, Any]]) -> str:
    return table(
        [
            {
                "Image": "" if place else result["image"],
                "Class": display_name(each["id"]),
                "Probability": f"{each['probability']:.4f}",
            }
            for result in results
            for place, each in enumerate(result.get("predictions", []))
        ]
    )


if __name__ == "__main__":
    cli.run(main, "predict")
