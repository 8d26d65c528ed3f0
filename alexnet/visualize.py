"""`python -m alexnet.visualize`: the paper's figures and the feature maps, from any checkpoint."""

import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from omegaconf import DictConfig
from torch import Tensor

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, open_dataset
from alexnet.data.decode import UnreadableImageError
from alexnet.data.scoring import open_scored
from alexnet.devices import open_device
from alexnet.errors import UserError, require, require_at_least, require_choice
from alexnet.files import write_json
from alexnet.inference.classifier import Classifier
from alexnet.inference.feature_maps import draw_feature_maps
from alexnet.inference.figures import draw_filters, draw_neighbours, draw_top5
from alexnet.inference.its_data import describe_no_data, names_data, with_its_data
from alexnet.outputs import own_files
from alexnet.seeds import generator

logger = logging.getLogger("alexnet.visualize")

WITH_IMAGES = {"top5": draw_top5, "neighbours": draw_neighbours}
FIGURES = ["kernels", "features", *WITH_IMAGES]


@dataclass
class VisualizeConfig:
    checkpoint: str
    figures: list[str] | None
    count: int
    seed: int
    device: str
    output: str | None
    data: DataConfig
    image: str | None = None

    def __post_init__(self) -> None:
        require_at_least(1, {"count": self.count})
        require_at_least(0, {"seed": self.seed})
        for each in self.figures or []:
            require_choice("figures", each, FIGURES)


def main(raw: DictConfig) -> None:
    saved = Checkpoint.load(str(raw.checkpoint))
    with_data = with_its_data(VisualizeConfig, raw, saved)
    config = with_data or cli.structured(VisualizeConfig, raw)
    figures = config.figures or FIGURES
    classifier = Classifier(config.checkpoint, open_device(config.device).type)
    photograph = _read(classifier, config.image) if config.image else None
    output = cli.output_folder(
        config.output or f"{Path(config.checkpoint).with_suffix('')}-figures"
    )
    files = [f"{name}.png" for name in figures if name != "features"]
    files += ["kernels.json"] * ("kernels" in figures)
    files += [f"features/{name}.png" for name in classifier.config.sides if "features" in figures]
    with own_files(output, files):
        _draw(config, saved, classifier, photograph, output, has_data=with_data is not None)
    print(f"Saved in {output}")


def _draw(
    config: VisualizeConfig,
    saved: Checkpoint,
    classifier: Classifier,
    photograph: Tensor | None,
    output: Path,
    *,
    has_data: bool,
) -> None:
    figures, caption = config.figures or FIGURES, f"{saved.describe()}."
    if "kernels" in figures:
        conv1, columns = saved.model["conv1.weight"], saved.model_config.columns
        shares = draw_filters(conv1, columns, output / "kernels.png", caption)
        write_json(output / "kernels.json", {"colour_share": shares})
        print("Colour share by column:", ", ".join(f"{share:.2f}" for share in shares))
    wanted = [
        name for name in figures if name in WITH_IMAGES or (name == "features" and not config.image)
    ]
    if wanted and (dataset := _open(config, saved, wanted, is_known=has_data)):
        chosen = generator(config.seed, "figures").permutation(len(dataset.val))[: config.count]
        if photograph is None:
            photograph = torch.tensor(dataset.val.read(int(chosen[0])))
        for name, draw in WITH_IMAGES.items():
            if name in wanted:
                draw(classifier, dataset, chosen, output / f"{name}.png", caption)
    if "features" in figures and photograph is not None:
        draw_feature_maps(saved, photograph, output / "features", caption)


def _read(classifier: Classifier, image: str) -> Tensor:
    try:
        return classifier.read(image)
    except UnreadableImageError as error:
        raise UserError(f"Cannot read {error}") from error


def _open(
    config: VisualizeConfig, saved: Checkpoint, wanted: list[str], *, is_known: bool
) -> Dataset | None:
    """Unless they were asked for by name, figures whose images are lacking leave `wanted`."""
    size, lack = saved.model_config.image_size, None
    if is_known and "neighbours" in wanted:
        try:
            return open_dataset(config.data, size)
        except UserError as error:
            if config.figures:
                raise
            lack = error
            wanted.remove("neighbours")
    try:
        hint = " For the feature maps alone, image=FILE serves." * ("features" in wanted)
        require(is_known, describe_no_data(config.checkpoint) + hint)
        dataset = open_scored(config.data, size, saved.config, saved.data, saved.classes)
    except UserError as error:
        if config.figures or names_data():
            raise
        level = logging.INFO if config.image and not is_known else logging.WARNING
        logger.log(level, f"Drawing none of the figures that need the data. {error}")
        return None
    if lack:
        logger.warning(f"Drawing no neighbours, which need the training images. {lack}")
    return dataset


if __name__ == "__main__":
    cli.run(main, "visualize")
