"""What one process settles before a run's long work begins: new, resumed, finished or refused."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from alexnet.checkpoint import Checkpoint
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, open_dataset
from alexnet.errors import require
from alexnet.files import write_json, write_text
from alexnet.machine import describe_machine
from alexnet.parallel.plan import Plan
from alexnet.records import Metrics
from alexnet.training.config import RunConfig
from alexnet.training.custom import BUILT_IN, Custom
from alexnet.training.finetuning import inherited_weights
from alexnet.training.folder import RunFolder
from alexnet.training.guards import announce_schedule, warn_of_an_unscaled_rate
from alexnet.training.resume import check_same_data, check_same_net, check_same_settings
from alexnet.training.schedule import ScheduleState
from alexnet.training.starting_net import describe_own_net

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Start:
    folder: RunFolder
    checkpoint: Path | None = None
    final_metrics: Metrics | None = None  # if there is nothing left to do


def settle_start(
    config: RunConfig,
    folder: RunFolder,
    custom: Custom = BUILT_IN,
    plan: Plan | None = None,
    open_data: Callable[[DataConfig, int], Dataset] = open_dataset,
) -> tuple[Start, Dataset]:
    """The user's `custom` parts come with the `plan` for their net."""
    model = custom.model
    trace = plan.trace if plan and model is not None else None
    require(
        model is None or not config.train.init_from,
        "A net that is passed to fit starts from its own weights. Leave train.init_from out.",
    )
    path, saved = folder.latest() or (None, None)
    source = None
    require(
        config.train.init_from or saved or not config.train.inherit_model,
        "Fine-tuning starts from a trained net. Add train.init_from=FILE to the command.",
    )
    if not saved:
        folder.keep_records_past(None)
    if saved:
        require(saved.schedule, f"{path} holds only weights. Start from it with train.init_from.")
        _check_same_parts(folder, saved.own_parts, custom.describe(plan) if plan else {})
        check_same_settings(config, saved)
        own_net = describe_own_net(config, saved.classes, model, trace) if trace else None
        check_same_net(config, saved, own_net)
        if config.train.init_from not in (None, saved.config["train"]["init_from"]):
            logger.warning(f"train.init_from is ignored: {folder.path} holds a run to resume.")
    elif config.train.init_from:
        source = Checkpoint.load(config.train.init_from)
        inherited_weights(source, config.model, source.classes)  # a misfit shows before preparing

    dataset = open_data(config.data, config.model.image_size)
    logger.info(f"Data: {dataset.description}")
    steps_per_epoch = len(dataset.train) // config.train.batch_size
    require(
        steps_per_epoch,
        f"The {len(dataset.train)} training images do not fill one batch of "
        f"train.batch_size={config.train.batch_size}. Lower it, or use more images.",
    )
    if trace:
        require(
            trace.outputs >= len(dataset.classes),
            f"The net has {trace.outputs} outputs, for {len(dataset.classes)} classes.",
        )
    if saved:
        check_same_data(config, saved, dataset)
        is_trained = saved.step >= config.train.last_step(steps_per_epoch)
        if is_trained and (metrics := _metrics_of(folder, saved.step, config.eval.views)):
            logger.info(f"This run finished at step {saved.step}, so it is not trained again.")
            return Start(folder, path, metrics), dataset
        folder.keep_records_past(saved.step)
        logger.info(f"Resuming after step {saved.step}.")
        for epoch in config.train.keep_epochs:
            is_past = epoch * steps_per_epoch < saved.step
            if is_past and not folder.kept(epoch).exists():
                logger.warning(f"The run is past epoch {epoch}, so that can no longer be kept.")
    announce_schedule(config, steps_per_epoch, ScheduleState(**saved.schedule) if saved else None)
    if config.recipe.optimizer == "sgd" and custom.optimizer is None:
        warn_of_an_unscaled_rate(config)
    if source:
        names = inherited_weights(source, config.model, dataset.classes)
        layers = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
        logger.info(f"Taking {layers} from {config.train.init_from}; any other layer is new.")

    write_text(folder.config, yaml.safe_dump(asdict(config), sort_keys=False))
    write_json(folder.machine, describe_machine())
    if dataset.skipped:
        write_text(folder.skipped, "\n".join(dataset.skipped) + "\n")
    return Start(folder, path), dataset


def _check_same_parts(folder: RunFolder, was: dict[str, str], now: dict[str, str]) -> None:
    for part in was | now:
        before, after = (each.get(part, "built-in") for each in (was, now))
        require(
            before == after,
            f"{folder.path} holds another experiment, so it cannot be resumed:\n"
            f"  the {part}: was {before}, now {after}\n"
            "Pass the same to alexnet.fit, or use a new run_dir.",
        )


def _metrics_of(folder: RunFolder, step: int, views: int) -> Metrics | None:
    with suppress(OSError, ValueError):
        metrics: Metrics = json.loads(folder.metrics.read_text())
        if (metrics.get("steps"), metrics.get("views")) == (step, views):
            return metrics
    return None
