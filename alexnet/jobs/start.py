"""What the first process settles before a run's long work begins, in the order of `run.train`."""

import logging
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import torch
import yaml
from torch import nn

from alexnet.custom.cloning import Cloner
from alexnet.custom.parts import Identity, Parts
from alexnet.custom.probe import FORWARD_HOOKS, Probe, has_hooks, weights_fingerprint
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
from alexnet.jobs import resume
from alexnet.model.nets import BuiltInNet, empty_net
from alexnet.model.tracing import Trace, trace_alexnet
from alexnet.parallel.plan import Plan
from alexnet.runs.checkpoint import NAMED_NETS, Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.runs.records import Metrics, differing_parts
from alexnet.system.files import write_json, write_text
from alexnet.system.machine import describe_machine
from alexnet.training.config import RunConfig
from alexnet.training.reporting import advice
from alexnet.training.schedule import Schedule
from alexnet.training.starting_net import images_trained_on, inherited_weights

logger = logging.getLogger(__name__)

GivenData = tuple[MapStyle, MapStyle | None]

# These decide an optimizer's result. Others, such as `fused`, differ between PyTorch's versions.
COMPARED_OPTIONS = {"lr", "momentum", "betas", "eps", "weight_decay", "nesterov", "amsgrad"}


def resolve(config: RunConfig, parts: Parts, data: GivenData | None) -> RunConfig:
    """Have the config say what runs, where the user's data or optimizer replaces its keys."""
    if data:
        config = replace(config, data=keys_for_given(config.data))
    if parts.optimizer is not None:
        rates = (float(group["lr"]) for group in _trial_optimizer(config, parts).param_groups)
        recipe = replace(config.recipe, lr=next(filter(None, rates), 0.0), bias_lr=None)
        config = replace(config, recipe=recipe)
    return config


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
        resume.check_same_settings(config, _describe_functions(config, parts), saved)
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
        resume.check_length(config, len(dataset.train) // batch_size, saved)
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


def examine(
    config: RunConfig,
    parts: Parts,
    trace: Trace | None,
    dataset: Dataset,
    starting_weights: list[float] | None,
    saved: Checkpoint | None,
) -> tuple[Trace, Identity]:
    """Find out what the net and the user's parts are. `trace` is that of a net that was passed."""
    classes, model, own_net = dataset.classes, parts.model, None
    if trace and model is not None:
        require(  # stored runs may have spare outputs
            trace.outputs >= len(classes) if saved else trace.outputs == len(classes),
            f"The net has {trace.outputs} outputs, for {len(classes)} classes. Give its last layer "
            "one for each class.",
        )
        if not _is_built_by_the_keys(model, config, classes):
            own_net = f"{type(model).__name__}\n{trace.describe()}"
        # A loss, an optimizer or a hook may reach into the net, and so must find it as it is.
        is_alone = not (own_net or has_hooks(model) or parts.loss or parts.optimizer)
        trace = replace(trace, is_built_in=is_alone)

    probe, states = Probe(parts, config, classes), parts.states()
    fingerprints = probe.fingerprints(of_net=bool(own_net))
    if trace and model is not None:
        states["frozen"] = _frozen_tensors(config, model, trace, probe.constant_buffers())
    for part, state in states.items():
        in_fp32 = {name: each.float() for name, each in state.items()}
        fingerprints[f"{part} weights"] = weights_fingerprint(in_fp32) if state else []
    if starting_weights:
        fingerprints[resume.STARTING_WEIGHTS] = starting_weights
    unsaved = probe.parts_with_unsaved_state()
    identity = Identity(own_net, _describe_functions(config, parts), fingerprints, unsaved)
    if saved:
        resume.check_same_parts(config, identity, saved, model, states)
        if saved.step < config.train.last_step(len(dataset.train) // config.train.batch_size):
            resume.check_no_state_is_lost(saved)
    elif unsaved and config.train.save:
        logger.warning(f"This run cannot be resumed. {resume.describe_unsaved_state(unsaved)}")
    return trace or trace_alexnet(config.model, len(classes)), identity


def with_obstacles(trace: Trace, config: RunConfig, parts: Parts, dataset: Dataset) -> Trace:
    """Add what the user's parts forbid to what the net's layers do."""
    obstacles = Probe(parts, config, dataset.classes).obstacles()
    return replace(trace, obstacles=obstacles | trace.obstacles)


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
    steps_per_epoch = len(dataset.train) // train.batch_size
    if path and path != folder.last:
        folder.fall_back_to(path)
    if saved:
        is_trained = saved.step == train.last_step(steps_per_epoch)
        if is_trained and (metrics := folder.finished(saved.step, config.eval.views)):
            logger.info(f"This run finished at step {saved.step}, so it is not trained again.")
            return metrics
        logger.info(f"Resuming after step {saved.step}.")
    elif metrics := folder.finished(train.last_step(steps_per_epoch), config.eval.views):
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
    schedule = Schedule.of_run(config, steps_per_epoch, saved)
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


def _frozen_tensors(
    config: RunConfig, model: nn.Module, trace: Trace, buffers: list[str]
) -> dict[str, torch.Tensor]:
    """What training leaves as it is belongs to the experiment, unlike the other initial weights."""
    last = {name for layer in trace.weighted[-1:] for name in layer.parameters}
    frozen = [
        name
        for name, each in model.named_parameters()
        if not (each.requires_grad and (config.recipe.lower_layers_rate or name in last))
    ]
    state = model.state_dict()
    return {name: state[name].cpu() for name in (*frozen, *buffers) if name in state}


def _is_built_by_the_keys(model: nn.Module, config: RunConfig, classes: list[str]) -> bool:
    if not isinstance(model, BuiltInNet) or model.config != config.model:
        return False
    stock = empty_net(config.model, classes)
    return (
        (type(model), repr(model)) == (type(stock), repr(stock))
        and model.state_dict().keys() == stock.state_dict().keys()
        and not has_hooks(model, FORWARD_HOOKS)
        and not any("forward" in vars(each) for each in model.modules())
    )


def _describe_functions(config: RunConfig, parts: Parts) -> dict[str, str]:
    described = dict.fromkeys(parts.functions, "your own")
    if parts.optimizer is not None:
        optimizer = _trial_optimizer(config, parts)
        options = [
            {key: value for key, value in group.items() if key in COMPARED_OPTIONS}
            for group in optimizer.param_groups
        ]
        described["optimizer"] = f"{type(optimizer).__name__} with {options}"
    return described


def _trial_optimizer(config: RunConfig, parts: Parts) -> torch.optim.Optimizer:
    parts = Cloner(parts)()
    if parts.model is not None:
        return parts.make_optimizer(parts.model.parameters())
    shapes = (each.shape for each in empty_net(config.model, [""] * 1000).parameters())
    return parts.make_optimizer(nn.Parameter(torch.zeros(()).expand(each)) for each in shapes)
