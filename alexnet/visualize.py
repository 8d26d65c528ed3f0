"""`python -m alexnet.visualize`: the paper's figures, from any checkpoint."""

import logging
from dataclasses import dataclass
from pathlib import Path

from omegaconf import DictConfig

from alexnet import cli
from alexnet.data.config import DataConfig
from alexnet.data.dataset import open_dataset
from alexnet.devices import open_device
from alexnet.errors import UserError, require_at_least, require_choice
from alexnet.files import write_json
from alexnet.inference.classifier import Classifier
from alexnet.inference.figures import draw_kernels, draw_neighbours, draw_top5
from alexnet.seeds import generator
from alexnet.training.checkpoint import Checkpoint

logger = logging.getLogger("alexnet.visualize")

WITH_IMAGES = {"top5": draw_top5, "neighbours": draw_neighbours}


@dataclass
class VisualizeConfig:
    checkpoint: str
    figures: list[str] | None
    count: int
    seed: int
    device: str
    output: str | None
    data: DataConfig

    def __post_init__(self) -> None:
        require_at_least(1, {"count": self.count})
        require_at_least(0, {"seed": self.seed})
        for each in self.figures or []:
            require_choice("figures", each, ("kernels", *WITH_IMAGES))


def main(raw: DictConfig) -> None:
    config = cli.structured(VisualizeConfig, raw)
    saved = Checkpoint.load(config.checkpoint)
    model, trained_on = saved.model_config, saved.data["description"]
    output = cli.output_folder(
        config.output or f"{Path(config.checkpoint).with_suffix('')}-figures"
    )
    caption = f"model={model.name} after {saved.step:,} steps on {trained_on}."
    figures = config.figures or ["kernels", *WITH_IMAGES]
    if not config.figures and config.data.name == "synthetic" != saved.config["data"]["name"]:
        logger.info("Drawing only the kernels. For the other figures, add data=... data.root=...")
        figures = ["kernels"]

    if "kernels" in figures:
        conv1 = saved.model["conv1.weight"]
        shares = draw_kernels(conv1, model.columns, output / "kernels.png", caption)
        write_json(output / "kernels.json", {"colour_share": shares})
        print("Colour share by column:", ", ".join(f"{share:.2f}" for share in shares))
    if wanted := [name for name in WITH_IMAGES if name in figures]:
        classifier = Classifier(config.checkpoint, open_device(config.device).type)
        try:
            dataset = open_dataset(config.data, model.image_size, training="neighbours" in wanted)
        except UserError as error:
            if config.figures:
                raise
            dataset, wanted = open_dataset(config.data, model.image_size, training=False), ["top5"]
            logger.warning(f"Drawing no neighbours, which need the training images. {error}")
        chosen = generator(config.seed, "figures").permutation(len(dataset.val))[: config.count]
        for name in wanted:
            WITH_IMAGES[name](classifier, dataset, chosen, output / f"{name}.png", caption)
    print(f"Saved in {output}")


if __name__ == "__main__":
    cli.run(main, "visualize")
