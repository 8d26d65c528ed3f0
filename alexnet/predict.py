"""`python -m alexnet.predict`: the best classes for an image, or for a folder of them."""

import json
import logging
from dataclasses import asdict
from typing import Any, Literal

from omegaconf import DictConfig

from alexnet.config import cli
from alexnet.data.classes import display_name
from alexnet.data.decode import UnreadableImageError
from alexnet.errors import require
from alexnet.inference.classifier import Classifier
from alexnet.inference.images import find_images
from alexnet.reports.tables import table
from alexnet.settings.fields import PathText, PositiveInt, settings
from alexnet.system.console import one_line, progress
from alexnet.system.devices import open_device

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
    results: list[dict[str, Any]] = []
    with progress("Predicting", len(paths)) as bar:
        for path in paths:
            try:
                best = classifier.predict(path, config.top, exif_rotation=config.exif_rotation)
                results.append({"image": str(path), "predictions": list(map(asdict, best))})
            except UnreadableImageError as error:
                logger.warning(f"Cannot read {error}")
                results.append({"image": str(path), "error": str(error)})
            bar.advance()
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
