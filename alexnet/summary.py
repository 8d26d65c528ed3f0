"""`python -m alexnet.summary`: the net layer by layer, and what each rank holds and sends."""

import json
from dataclasses import asdict, dataclass

from omegaconf import DictConfig

from alexnet import cli
from alexnet._stored import take_model
from alexnet.errors import require_at_least, require_choice
from alexnet.reporting._layers import describe_layers, summarise_layers
from alexnet.reporting.tables import one_line
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.config import RunConfig


@dataclass
class SummaryConfig:
    checkpoint: str | None
    classes: int
    format: str

    def __post_init__(self) -> None:
        require_at_least(1, {"classes": self.classes})
        require_choice("format", self.format, ("table", "json"))


def main(raw: DictConfig) -> None:
    take_model(raw)
    options, config = cli.structured(SummaryConfig, raw), cli.structured(RunConfig, raw)
    model, classes, title = config.model, options.classes, config.model.title
    if options.checkpoint:
        saved = Checkpoint.load(options.checkpoint)
        model, classes, title = saved.model_config, len(saved.classes), saved.describe()
    layers = summarise_layers(model, classes)
    if options.format == "json":
        print(json.dumps({"net": title, "layers": list(map(asdict, layers))}, indent=2))
    else:
        print(f"{one_line(title)}; {classes:,} classes\n\n{describe_layers(layers, model)}")


if __name__ == "__main__":
    cli.run(main, "summary")
