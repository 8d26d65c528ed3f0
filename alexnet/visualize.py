"""`python -m alexnet.visualize`: pictures of what a net has learnt."""

import logging
from copy import deepcopy
from pathlib import Path
from typing import Annotated, Literal, get_args

from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.config.keys import refuse_unused
from alexnet.data.classes import match_classes
from alexnet.data.dataset import Dataset, open_dataset
from alexnet.data.loader import stacked
from alexnet.errors import UserError, require_choice
from alexnet.inference import figures
from alexnet.inference.classifier import Classifier
from alexnet.inference.its_data import data_for, names_data
from alexnet.inference.scored_images import open_scored
from alexnet.model.filters import colourfulness
from alexnet.reports.plots import figure_files
from alexnet.runs.checkpoint import Checkpoint, checkpoint_file
from alexnet.seeds import generator
from alexnet.settings.fields import FigureFormat, PathText, PositiveInt, Seed, settings
from alexnet.system.devices import open_device
from alexnet.system.files import outputs, write_json

logger = logging.getLogger("alexnet.visualize")

Figure = Literal["kernels", "features", "patches", "top5", "mistakes", "neighbours"]


@settings
class VisualizeConfig:
    checkpoint: PathText
    figures: Annotated[list[Figure], Field(min_length=1)] | None
    layer: str | None
    image: PathText | None
    count: Annotated[PositiveInt, Field(le=64)]
    seed: Seed
    device: str
    output: PathText | None
    figure_format: FigureFormat


def main(raw: DictConfig) -> None:
    saved = Checkpoint.load(str(raw.checkpoint))
    config, model = cli.structured(VisualizeConfig, raw), saved.model_config
    wanted: set[str] = set(config.figures or get_args(Figure))
    layer = config.layer or list(model.sides)[:2][-1]
    require_choice("layer", layer, model.sides)
    if wanted != {"kernels"}:
        classifier = Classifier(config.checkpoint, open_device(config.device).type)
    photograph = classifier.read(config.image) if config.image and "features" in wanted else None

    # The figures that show the data's images. The neighbours also need its training images.
    of_data = wanted - {"kernels", *["features"] * bool(config.image)}
    _refuse_idle_keys(wanted, of_data)
    scored = whole = None
    if of_data - {"neighbours"}:
        scored = _open(raw, saved, of_data)
    if "neighbours" in wanted and (scored or config.figures):
        whole = _open(raw, saved, {"neighbours"})
    if scored is None and whole is None:
        refuse_unused(cli.given(), dict.fromkeys(("layer", "count", "seed"), "there is no data"))

    beside = f"{Path(checkpoint_file(config.checkpoint)).with_suffix('')}-figures"
    output, caption = cli.output_folder(config.output or beside), f"{saved.describe()}."
    drawn = (
        wanted
        - (set() if scored else of_data - {"neighbours"})
        - (set() if whole else {"neighbours"})
    )
    if (
        scored
        and not config.figures
        and None in match_classes(scored.classes, saved.classes, scored.aliases)
    ):
        drawn -= {"mistakes"}  # an image of a class that the net does not know has no loss
    names = [*drawn - {"features"}, *(f"features/{e}" for e in model.sides if "features" in drawn)]
    files = figure_files(names, ending := config.figure_format)
    with outputs(output, files + ["kernels.json"] * ("kernels" in wanted)) as drafts:
        path = {name: drafts / f"{name}.{ending}" for name in drawn}
        if "kernels" in wanted:
            conv1 = saved.model["conv1.weight"]
            figures.draw_filters(
                {"conv1's filters": conv1}, model.columns, path["kernels"], caption
            )
            shares = colourfulness(conv1, model.columns)
            write_json(drafts / "kernels.json", {"colour_share": shares})
            print("Colour share by column:", ", ".join(f"{share:.2f}" for share in shares))
        if scored and "features" in of_data:
            photograph = stacked(scored.val, _choose(config, scored))[0]
        if photograph is not None:
            figures.draw_feature_maps(classifier, photograph, drafts / "features", ending, caption)
        if scored and "patches" in wanted:
            figures.draw_patches(classifier, scored.val, layer, path["patches"], caption)
        if scored and "top5" in wanted:
            chosen = _choose(config, scored)
            figures.draw_top5(classifier, scored, chosen, path["top5"], caption)
        if scored and "mistakes" in drawn:
            figures.draw_mistakes(classifier, scored, config.count, path["mistakes"], caption)
        if whole:
            chosen = _choose(config, whole)
            figures.draw_neighbours(classifier, whole, chosen, path["neighbours"], caption)
    print(f"Saved in {output}")


def _refuse_idle_keys(wanted: set[str], of_data: set[str]) -> None:
    data_keys = [key for key in cli.given() if key.partition(".")[0] == "data"]
    readers = {
        "layer": wanted & {"patches"},
        "image": wanted & {"features"},
        "count": wanted & {"top5", "mistakes", "neighbours"},
        "seed": of_data - {"patches", "mistakes"},
        **dict.fromkeys(data_keys, of_data),
    }
    idle = [key for key, names in readers.items() if not names]
    reason = f"it changes none of these figures: {', '.join(sorted(wanted))}"
    refuse_unused(cli.given(), dict.fromkeys(idle, reason))


def _open(raw: DictConfig, saved: Checkpoint, names: set[str]) -> Dataset | None:
    """The images for these figures. If they are lacking and nobody has asked for them, None."""
    size, needs_training = saved.model_config.image_size, names == {"neighbours"}
    try:
        data = data_for(deepcopy(raw), saved)
        return open_dataset(data, size) if needs_training else open_scored(data, [saved])
    except UserError as error:
        if raw.figures or (names_data() and not needs_training):
            raise
        logger.info(f"Leaving out these figures: {', '.join(sorted(names))}. {error}")
        return None


def _choose(config: VisualizeConfig, dataset: Dataset) -> list[int]:
    return list(generator(config.seed, "figures").permutation(len(dataset.val))[: config.count])


if __name__ == "__main__":
    cli.run(main, "visualize")
