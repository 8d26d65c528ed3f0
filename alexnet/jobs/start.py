"""Preparing a job: all that the first process settles before the training begins."""

import logging
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import yaml
from torch import nn

from alexnet.custom.fingerprints import differing_parts, weights_fingerprint
from alexnet.custom.parts import Identity, Parts
from alexnet.data.dataset import (
    Dataset,
    keys_for_given,
    open_dataset,
    pack_datasets,
    reopen_dataset,
)
from alexnet.data.record import DataRecord
from alexnet.data.seen import find_seen
from alexnet.data.sources.map_style import MapStyle
from alexnet.errors import require
from alexnet.jobs import own_code, resume
from alexnet.jobs.ranks import plan_run
from alexnet.launch.environment import rank_from_environment
from alexnet.model.tracing import Trace, trace_alexnet
from alexnet.parallel.plan import Plan
from alexnet.parallel.strategy import Strategy
from alexnet.runs.checkpoint import NAMED_NETS, Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Metrics
from alexnet.runs.run_dirs import default_run_dir
from alexnet.system.files import write_json, write_text
from alexnet.system.machine import describe_machine
from alexnet.training.config import RunConfig
from alexnet.training.reporting import advice
from alexnet.training.starting_state import images_trained_on, inherited_weights, schedule_of

logger = logging.getLogger(__name__)

GivenData = tuple[MapStyle, MapStyle | None]


@dataclass(frozen=True)
class Job:
    """What the first process settles for all ranks."""

    config: RunConfig
    plan: Plan
    identity: Identity
    data: DataRecord
    checkpoint: Path | None  # to resume from
    finished: Metrics | None  # if there is nothing left to do

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.config.run_dir))


def resolve(config: RunConfig, parts: Parts, data: GivenData | None, is_first: bool) -> RunConfig:
    """The config as it runs: with a folder, and with what the user's data and optimizer replace."""
    recipe, run_dir = config.recipe, config.run_dir
    if parts.optimizer is not None:
        groups = own_code.trial_optimizer(config, parts).param_groups
        rate = next(filter(None, (float(group["lr"]) for group in groups)), 0.0)
        recipe = replace(recipe, lr=rate, bias_lr=None)
    if is_first:
        run_dir = str(RunFolder(run_dir or default_run_dir()).path)
    data_keys = keys_for_given(config.data) if data else config.data
    return replace(config, data=data_keys, recipe=recipe, run_dir=run_dir)


def prepare(
    config: RunConfig,
    parts: Parts,
    data: GivenData | None,
    own_trace: Trace | None,
    strategy: Strategy | None,
    has_callbacks: bool,
) -> tuple[Job, Dataset]:
    """Check the settings, open the data, examine the user's code, plan, and open the folder."""
    checkpoint, saved = RunFolder(str(config.run_dir)).latest() or (None, None)
    starting_weights = check_settings(config, parts, saved)

    dataset = without_seen_images(config, open_data(config, data, saved), parts.model, saved)
    logger.info(f"Data: {dataset.description}")

    classes = dataset.classes
    trace = own_trace or trace_alexnet(config.model, len(classes))
    require(  # stored runs may have spare outputs
        trace.outputs >= len(classes) if saved else trace.outputs == len(classes),
        f"The net has {trace.outputs} outputs, for {len(classes)} classes. Give its last layer "
        "one for each class.",
    )
    identity, states = own_code.identify(config, parts, trace, classes, starting_weights)
    if saved:
        resume.check_same_parts(config, identity, saved, parts.model, states)
        if saved.step < config.train.last_step(len(dataset.train)):
            resume.check_no_state_is_lost(saved)
    elif identity.unsaved_state and config.train.save:
        cause = resume.describe_unsaved_state(identity.unsaved_state)
        logger.warning(f"This run cannot be resumed. {cause}")

    indivisible = trace.indivisible
    if strategy or config.parallel.name != "single":
        indivisible = own_code.probe_of(parts, config, classes).indivisible() | indivisible
    is_built_in = own_code.may_train_a_copy(config, parts, identity, has_callbacks)
    planned = replace(trace, indivisible=indivisible, is_built_in=is_built_in)
    plan = plan_run(config, rank_from_environment(), strategy, planned)

    finished = open_folder(config, plan, dataset, identity, checkpoint, saved)
    if not (finished or config.train.init_from or parts.model is not None):
        advice.warn_of_too_few_steps(config, len(dataset.train))
    return Job(config, plan, identity, dataset.record, checkpoint, finished), dataset


def check_settings(config: RunConfig, parts: Parts, saved: Checkpoint | None) -> list[float] | None:
    """Refuse what shows without the data. Return the fingerprint of `train.init_from`."""
    source, weights = config.train.init_from, None
    require(
        parts.model is None or not source,
        "A net that is passed to fit starts from its own weights. Leave train.init_from out.",
    )
    if source and (not saved or (source not in NAMED_NETS and Path(source).expanduser().exists())):
        checkpoint = Checkpoint.load(source)
        weights = weights_fingerprint(checkpoint.model)
        if not saved:
            inherited_weights(checkpoint, config.model, checkpoint.classes)  # refuses a misfit
            require(
                parts.transform is not None or "transform" not in checkpoint.own_parts,
                f"{source} was trained with a transform. Pass that to alexnet.fit too.",
            )
    if saved:
        require(
            saved.schedule,
            f"The checkpoint in {config.run_dir} holds only weights. Start from it in a new "
            "run_dir, with train.init_from.",
        )
        require(
            config.train.save,
            f"The checkpoint in {config.run_dir} would fall behind its logs under "
            "train.save=false. Leave that key out, or use a new run_dir.",
        )
        resume.check_same_start(config, weights, saved)
        resume.check_same_settings(config, own_code.describe_functions(config, parts), saved)
        return saved.fingerprints.get(resume.STARTING_WEIGHTS)
    require(
        source or not config.train.inherit_model,
        "Fine-tuning starts from a trained net. Add train.init_from=FILE to the command.",
    )
    require(
        parts.loss is None or not config.recipe.label_smoothing,
        "Your loss takes the place of the one that recipe.label_smoothing belongs to. Set "
        "recipe.label_smoothing=0, and smooth the labels in your loss.",
    )
    RunFolder(str(config.run_dir)).require_no_results(unless=_repeats_an_unsaved_run(config, parts))
    if config.recipe.optimizer == "sgd" and parts.optimizer is None:
        advice.warn_of_an_unscaled_rate(config)
    return weights


def open_data(config: RunConfig, data: GivenData | None, saved: Checkpoint | None) -> Dataset:
    side, batch_size = config.model.image_size, config.train.batch_size
    stored = {"config": saved.config, "data": saved.data} if saved else None
    if data:
        dataset = pack_datasets(*data, config.data, side, stored)
    elif stored:
        dataset = reopen_dataset(config.data, side, stored)
    else:
        dataset = open_dataset(config.data, side)
    require(
        len(dataset.train) >= batch_size,
        f"The {len(dataset.train)} training images do not fill one batch of "
        f"train.batch_size={batch_size}. Lower it, or use more images.",
    )
    if saved:
        resume.check_same_data(config, dataset, saved)
        resume.check_length(config, len(dataset.train), saved)
        if not data:
            resume.check_source(config, dataset, saved)
    require(
        saved or not (dataset.is_test_split and config.recipe.plateau.drops),
        "This recipe lowers the rate when the validation error stalls, and here that is a test "
        "split's error. Set recipe.plateau.drops=0, or hold some training images out: leave "
        "data.val out for a folder, or set data.val=holdout for one of torchvision's sets.",
    )
    return dataset


def without_seen_images(
    config: RunConfig, dataset: Dataset, model: nn.Module | None, saved: Checkpoint | None
) -> Dataset:
    """Validation leaves out what has trained the net. That is settled at the first start."""
    if saved:
        record = DataRecord.read(saved.data)
        return dataset.without(record.left_out, record.is_certain)
    sets = images_trained_on(config, dataset, model, None)
    is_seen, is_certain = find_seen(dataset.pack, sets, config.data.cache_folder)
    require(
        not is_seen.all(),
        "The net that this run starts from has trained on all of its validation images.\n"
        "Validate on others, with data.val=..., or start from a new net.",
    )
    return dataset.without(np.flatnonzero(is_seen).tolist(), is_certain)


def open_folder(
    config: RunConfig,
    plan: Plan,
    dataset: Dataset,
    identity: Identity,
    path: Path | None,
    saved: Checkpoint | None,
) -> Metrics | None:
    """Say what will run, and write it down. For a run that has finished, return its metrics."""
    folder, train = RunFolder(str(config.run_dir)), config.train
    images = len(dataset.train)
    if path and path != folder.last:
        folder.fall_back_to(path)
    if saved:
        is_trained = saved.step == train.last_step(images)
        if is_trained and (metrics := folder.finished(saved.step, config.eval.views)):
            logger.info(f"This run finished at step {saved.step}, so it is not trained again.")
            return metrics
        logger.info(f"Resuming after step {saved.step}.")
    elif metrics := folder.finished(train.last_step(images), config.eval.views):
        has_its_parts = not differing_parts(metrics["fingerprints"], identity.fingerprints)
        folder.require_no_results(unless=has_its_parts and metrics["images"] == dataset.identity)
        logger.info("This run has finished, so it is not trained again.")
        return metrics
    elif train.init_from:
        names = inherited_weights(Checkpoint.load(train.init_from), config.model, dataset.classes)
        layers = ", ".join(dict.fromkeys(name.partition(".")[0] for name in names))
        logger.info(f"Taking {layers} from {train.init_from}; any other layer is new.")
    if not saved:
        folder.require_no_results()
    schedule = schedule_of(config, images, saved)
    steps_per_epoch = train.steps_per_epoch(images)
    logger.info(f"Schedule: {train.epochs} epochs; {schedule.describe(steps_per_epoch)}.")
    if plan.reason:
        logger.info(f"parallel=auto chose {plan}: {plan.reason}")
    advice.warn_of_idle_gpus(config, plan.size)

    folder.keep_records_past(saved.step if saved else None)
    write_text(folder.config, yaml.safe_dump(asdict(config), sort_keys=False))
    write_json(folder.machine, describe_machine())
    if dataset.skipped:
        write_text(folder.skipped, "\n".join(dataset.skipped) + "\n")
    return None


def _repeats_an_unsaved_run(config: RunConfig, parts: Parts) -> bool:
    """Its results can be returned again, unless a net is waiting for the trained weights."""
    path = RunFolder(str(config.run_dir)).config
    stored = yaml.safe_load(path.read_text()) if path.exists() else {}
    is_same = stored | {"run_dir": config.run_dir} == asdict(config)
    return is_same and not config.train.save and parts.model is None
