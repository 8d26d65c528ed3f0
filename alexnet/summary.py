"""`python -m alexnet.summary`: the net layer by layer, and what each rank holds and sends."""

import json
from dataclasses import asdict, dataclass

from omegaconf import DictConfig

from alexnet import cli
from alexnet.checkpoint import Checkpoint
from alexnet.console import one_line
from alexnet.devices import DTYPES, device_type
from alexnet.errors import require_at_least, require_choice
from alexnet.inherited_keys import take_model
from alexnet.model.config import ModelConfig
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.choice import choose_plan
from alexnet.parallel.costs import Costs, plan_costs
from alexnet.reports.layers import describe_layers, summarise_layers
from alexnet.reports.ranks import describe_ranks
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
    trace = trace_alexnet(model, classes)
    plan = choose_plan(config.parallel, trace, size, device, precision=config.precision)
    return plan_costs(plan, size, DTYPES[precision])


if __name__ == "__main__":
    cli.run(main, "summary")
