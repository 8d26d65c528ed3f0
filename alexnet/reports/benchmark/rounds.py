"""All cases in turn, round after round, so that the machine's drift touches them alike."""

import logging
import statistics
from collections.abc import Callable
from copy import deepcopy
from dataclasses import field, replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from alexnet.data.dataset import open_dataset
from alexnet.errors import UserError, require, require_choice
from alexnet.jobs.ranks import own_cores, plan_run
from alexnet.launch.processes import launch, require_cores
from alexnet.model.config import ModelConfig
from alexnet.model.tracing import trace_net
from alexnet.reports.benchmark.arithmetic import peak_flops
from alexnet.reports.benchmark.baselines import StockAlexNet
from alexnet.reports.benchmark.trial import Case, run_trial
from alexnet.settings.fields import PathText, PositiveInt, settings
from alexnet.system.devices import device_type
from alexnet.system.machine import describe_machine
from alexnet.training.config import RunConfig

logger = logging.getLogger(__name__)

BASELINES = {
    "stock": "same net, stock layers",
    "torchvision": "torchvision's AlexNet",
    "stock_compiled": "same net, stock layers, compiled",
    "torchvision_compiled": "torchvision's AlexNet, compiled",
}
# Other backends for the same step, as the key `routes` names them: a title, and the keys to set.
BACKENDS: dict[str, tuple[str, dict[str, Any]]] = {
    "jpeg": ("fed from a JPEG pack", {"data.storage": "jpeg"}),
    "plain": ("plain layers", {"train.kernels": "plain"}),
    "compiled": ("compiled norms", {"train.kernels": "plain", "train.compile": True}),
    "no_graph": ("no CUDA graph", {"train.cuda_graph": False}),
    "strided_conv1": ("strided conv1", {"train.unshuffle_conv1": False}),
    "unshuffled_conv1": ("unshuffled conv1", {"train.unshuffle_conv1": True}),
    "dense_columns": ("a dense convolution per column", {"train.dense_columns": True}),
}


@settings
class BenchmarkConfig:
    strategies: list[str]
    baselines: list[str]
    paper: ModelConfig | None
    classes: Annotated[PositiveInt, Field(le=10**6)]
    rounds: PositiveInt
    warmup: PositiveInt | None
    steps: PositiveInt | None
    output: PathText | None
    routes: list[str] = field(default_factory=list)
    ranks: list[PositiveInt] | None = None

    def __post_init__(self) -> None:
        for baseline in self.baselines:
            require_choice("baselines", baseline, BASELINES)
        for backend in self.routes:
            require_choice("routes", backend, BACKENDS)


def run_benchmark(
    config: RunConfig,
    options: BenchmarkConfig,
    cases: list[Case],
    report: Callable[[dict[str, Any]], None] = lambda _: None,
) -> dict[str, Any]:
    """`report` gets the results so far after each trial, so that a time limit loses none."""
    device = device_type(config.device)
    warmup = options.warmup or (40 if device == "cuda" else 4)
    steps = options.steps or (500 if device == "cuda" else 5)
    dataset = open_dataset(config.data, config.model.image_size)
    require(
        len(dataset.train) >= config.train.batch_size and len(dataset.classes) <= options.classes,
        f"The benchmark needs at least train.batch_size={config.train.batch_size} images in at "
        f"most classes={options.classes} classes, but the data is {dataset.description}.",
    )
    if cores := own_cores(config):
        require_cores(max(plan_run(each.config).size for each in cases), cores)
    results: dict[str, Any] = {
        "machine": describe_machine(),
        "device": device,
        "cores_per_rank": cores,
        "link": config.parallel.link,
        "data": dataset.description,
        "batch_size": config.train.batch_size,
        "classes": options.classes,
        "warmup": warmup,
        "steps": steps,
        "matrix_flops": launch(partial(peak_flops, config), 1, cores_per_rank=cores),
    }
    trials: dict[str, list[dict[str, Any]]] = {each.name: [] for each in cases}
    summaries = {}
    for round_number in range(1, options.rounds + 1):
        for each in cases:
            work = partial(run_trial, each, warmup, steps)
            trial = launch(work, plan_run(each.config).size, cores_per_rank=cores)
            logger.info(f"Round {round_number}, {each.name}: {trial['training']:,.1f} images/s")
            trials[each.name].append(trial)
            summaries[each.name] = _summarise(each, trials[each.name])
            results |= {"rounds": round_number, "contenders": list(summaries.values())}
            report(results)
    return results


def benchmark_cases(config: RunConfig, options: BenchmarkConfig) -> list[Case]:
    single = replace(config, parallel=config.parallel.under("single"))
    cases = []
    for strategy in dict.fromkeys(options.strategies):
        sizes = [] if strategy == "single" else sorted(set(options.ranks or ()))
        for size in sizes or [0]:  # which stands for the strategy's usual number
            name = f"{strategy} ×{size}" if size else strategy
            under = replace(config, parallel=config.parallel.under(strategy, size))
            try:
                plan_run(under)
            except UserError as error:
                logger.warning(f"Leaving out {name}. {error}")
                continue
            cases.append(Case(f"{config.model.name}, {name}", under, options.classes))
    for title, changes in (BACKENDS[name] for name in dict.fromkeys(options.routes)):
        changed = deepcopy(single)
        for key, value in changes.items():
            group, name = key.split(".")
            setattr(getattr(changed, group), name, value)
        cases.append(Case(f"{config.model.name}, {title}", changed, options.classes))
    if options.paper and config.model.name == "original":
        paper = replace(single, model=options.paper)
        cases.append(Case("paper, single", paper, options.classes))
    for baseline in dict.fromkeys(options.baselines):
        has_stock_layers = config.model.layers or StockAlexNet.can_build(config.model)
        if baseline.startswith("stock") and not has_stock_layers:
            logger.warning("Leaving out the stock baseline, which has the original layers only.")
            continue
        cases.append(Case(BASELINES[baseline], single, options.classes, baseline))
    return cases


def _summarise(case: Case, trials: list[dict[str, Any]]) -> dict[str, Any]:
    config = case.config
    flops = sum(trace_net(case.plain_net(), config.model).training_flops().values())
    summary = {
        "name": case.name,
        "baseline": case.baseline,
        "world_size": plan_run(config).size,
        "precision": trials[0]["precision"],
        "routes": trials[0]["routes"],
        "bytes_sent_per_step": trials[0]["bytes_sent_per_step"],
        "pixel_bytes_per_step": trials[0]["pixel_bytes_per_step"],
        "peak_memory_bytes": max(trial["peak_memory_bytes"] for trial in trials),
        "saving_seconds": statistics.median(trial["saving_seconds"] for trial in trials),
        "flops_per_image": flops,
    }
    for task in ("training", "inference"):
        speeds = [trial[task] for trial in trials]
        summary[task] = {"median": statistics.median(speeds), "rounds": speeds}
    return summary
