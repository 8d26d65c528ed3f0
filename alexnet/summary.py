"""`python -m alexnet.summary`: the net layer by layer, and what each rank holds and sends."""

import json
from dataclasses import asdict
from typing import Annotated, Literal

from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.config.keys import refuse_unused
from alexnet.config.runs import RunHooks
from alexnet.launch.choice import choose_plan
from alexnet.model.precision import DTYPES
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.costs import plan_costs
from alexnet.reports.summary import describe_layers, describe_ranks, summarise_layers
from alexnet.runs.checkpoint import Checkpoint
from alexnet.settings.fields import PositiveInt, flatten, settings
from alexnet.system.console import one_line
from alexnet.system.devices import device_type
from alexnet.training.config import RunConfig

LEGEND = """\
Outputs and multiply-adds are those of one 3×{side}×{side} image, forward, over all columns.
A receptive field is the side of the square of pixels that one output depends on.
A crossing reads all columns.
The megabytes are those of rank 0 in one training step of {batch_size:,} images in {precision}."""


@settings
class SummaryConfig:
    checkpoint: str | None
    classes: Annotated[PositiveInt, Field(le=10**7)]
    format: Literal["table", "json"]


def main(raw: DictConfig) -> None:
    options, config = cli.structured(SummaryConfig, raw), cli.structured(RunConfig, raw)
    model, classes, title = config.model, options.classes, config.model.title
    given = cli.given()
    refuse_unused(given, model.unused_keys())
    if options.checkpoint:
        replaced = ("model", "ablation", "classes", *dict(flatten(asdict(model), "model.")))
        refuse_unused(given, dict.fromkeys(replaced, "the checkpoint holds the net"))
        saved = Checkpoint.load(options.checkpoint)
        model, classes, title = saved.model_config, len(saved.classes), saved.describe()
    trace, batch_size = trace_alexnet(model, classes), config.train.batch_size
    # Only parallel=auto looks at this machine's devices.
    device = device_type(config.device) if config.parallel.name == "auto" else "cpu"
    plan = choose_plan(config.parallel, trace, batch_size, device, precision=config.precision)
    precision = "fp32" if config.precision == "auto" else config.precision
    costs = plan_costs(plan, batch_size, DTYPES[precision])
    layers = summarise_layers(model, trace, costs.ranks[0])
    if options.format == "json":
        content = {"net": title, "layers": list(map(asdict, layers)), "parallel": asdict(costs)}
        print(json.dumps(content, indent=2))
        return
    print(f"{one_line(title)}; {classes:,} classes\n\n{describe_layers(layers)}\n")
    print(LEGEND.format(side=model.crop_size, batch_size=batch_size, precision=precision))
    if config.parallel.name != "single":
        print(f"\n{describe_ranks(costs)}")


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "summary", HOOKS)
