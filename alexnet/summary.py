"""`python -m alexnet.summary`: the net layer by layer, and what each rank holds and sends."""

import json
from dataclasses import asdict, dataclass

from omegaconf import DictConfig

from alexnet import cli
from alexnet._stored import take_model
from alexnet.devices import DTYPES, device_type
from alexnet.errors import require_at_least, require_choice
from alexnet.model.config import ModelConfig
from alexnet.parallel._choice import choose_grid
from alexnet.parallel.costs import Costs, _costs
from alexnet.reporting._layers import describe_layers, summarise_layers
from alexnet.reporting._ranks import describe_ranks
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
    precision = "fp32" if config.precision == "auto" else config.precision
    costs = _rank_costs(config, model, classes, precision)
    if options.format == "json":
        content = {"net": title, "layers": list(map(asdict, layers)), "parallel": asdict(costs)}
        print(json.dumps(content, indent=2))
        return
    print(f"{one_line(title)}; {classes:,} classes\n\n{describe_layers(layers, model)}")
    if config.parallel.name != "single":
        print(f"\n{describe_ranks(costs, config.train.batch_size, precision)}")


def _rank_costs(config: RunConfig, model: ModelConfig, classes: int, precision: str) -> Costs:
    """Only `auto` looks at this machine's devices."""
    device = device_type(config.device) if config.parallel.name == "auto" else "cpu"
    size = config.train.batch_size
    grid = choose_grid(
        config.parallel, model, size, device, classes=classes, precision=config.precision
    )
    return _costs(grid, model, size, classes, DTYPES[precision])


if __name__ == "__main__":
    cli.run(main, "summary")
