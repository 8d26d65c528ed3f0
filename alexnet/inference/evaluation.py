"""Section 6: scoring one net, or the average of several, on one process or many."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from alexnet.data.augment import central_mean
from alexnet.data.classes import display_some, is_number, match_classes
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, open_pack
from alexnet.data.seen import official_set
from alexnet.data.sources.folder.tree import setting
from alexnet.errors import require
from alexnet.inference.features import only_column
from alexnet.inference.scorecard import Predictions, differences, published_errors
from alexnet.inference.scored_images import open_scored, open_with_training_images
from alexnet.kernels.acceleration import accelerate
from alexnet.launch.choice import choose_plan
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.launch.processes import launch
from alexnet.launch.rendezvous import start_rank
from alexnet.memory import keep_freed_memory
from alexnet.model.nets import net_from_weights
from alexnet.model.precision import DTYPES, Precision
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.config import ParallelConfig
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.plan import Plan
from alexnet.runs.checkpoint import Checkpoint
from alexnet.settings.fields import FigureFormat, NonNegativeInt, PathText, settings
from alexnet.system.console import progress
from alexnet.system.devices import device_type
from alexnet.training.config import EvalConfig
from alexnet.training.metrics import PADDING, average, best_guesses, log_probabilities, misses
from alexnet.training.validation import validation_batches

logger = logging.getLogger(__name__)


@settings
class EvaluationConfig:
    checkpoint: Annotated[list[PathText], Field(min_length=1)]
    data: DataConfig
    parallel: ParallelConfig
    eval: EvalConfig
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"]
    run_dir: PathText | None
    only_data_classes: bool = False
    column: NonNegativeInt | None = None
    training_images: bool = False
    figure_format: FigureFormat = "png"


def evaluate(config: EvaluationConfig) -> tuple[dict[str, Any], Predictions]:
    """Return the content of metrics.json, and each image's prediction."""
    checkpoints, info = _load(config), rank_from_environment()
    with _start_rank(config, info or RankInfo()) as join_group:
        plans = _plans(config, checkpoints, info)
        if config.training_images:
            dataset, training_images = open_with_training_images(config.data, checkpoints)
        else:
            dataset, training_images = open_scored(config.data, checkpoints), 0
        labels = labels_for(checkpoints[0], dataset)
        logger.info(f"Data: {dataset.description}")
        if plans[0].reason:
            logger.info(f"parallel=auto chose {plans[0]}: {plans[0].reason}")
        if info or plans[0].size == 1:
            rows = _predict(config, checkpoints, dataset, plans, join_group())
        else:
            work = partial(_launched_rank, config, plans, dataset.folder, dataset.left_out)
            rows = launch(work, plans[0].size)

    counts, predicted, probability, true_probability, in_top5 = rows.T
    assert (counts == 1).all(), "The ranks did not score each image exactly once."
    require(
        np.isfinite(probability).all(),
        "The net's outputs are not finite. If they overflowed in fp16, use precision=fp32.",
    )
    names = [dataset.val.name(index) for index in range(len(dataset.val))]
    predictions = Predictions(
        checkpoints[0].classes,
        names,
        labels,
        predicted.astype(np.int64),
        probability,
        in_top5 > 0,
        true_probability,
        dataset.val_paths,
    )
    models = [each.model_config for each in checkpoints]
    published = published_errors(models, config.eval.views, dataset.classes, len(names))
    is_official = official_set(dataset.pack, "val") == "imagenet"
    metrics = {
        "views": config.eval.views,
        "mirrored": any(each.mirrors for each in checkpoints),
        "nets": len(checkpoints),
        "net": "; ".join(dict.fromkeys(each.describe() for each in checkpoints)),
        "nets_differ_in": differences(checkpoints),
        "column": config.column,
        "data": dataset.description,
        "left_out": dataset.copies,
        "training_images": training_images,
        "only_data_classes": config.only_data_classes,
        "published": published if is_official and config.column is None else None,
    }
    return metrics | predictions.metrics(), predictions


def labels_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each validation image's class, matched by id and never by position."""
    return _outputs_for(checkpoint, dataset)[dataset.val.labels]


def _outputs_for(checkpoint: Checkpoint, dataset: Dataset) -> NDArray[np.int64]:
    """The net's output for each of the data's classes, or -1 if it has no output and no image."""
    found = match_classes(dataset.classes, checkpoint.classes, dataset.aliases)
    shown = np.unique(dataset.val.labels)
    unknown = [dataset.classes[label] for label in shown if found[label] is None]
    known = [dataset.classes[label] for label in shown if found[label] is not None]
    remedy = "Name matching data with data=... data.root=..., or its classes with data.classes=..."
    if 1 < len(known) <= 20:
        remedy = f"Score only the classes that it knows, with {setting('classes', known)}"
    if all(map(is_number, unknown)):
        remedy = (
            "Nothing shows what these numbers count: ImageNet's sorted ids, the devkit's, or a "
            "subset's own. Name a file that lists the classes in their order with data.labels=FILE"
        )
    require(
        not unknown,
        f"The net does not know these classes of the data: {display_some(unknown)}.\n"
        f"It was trained on {checkpoint.data['description']}.\n{remedy}.",
    )
    return np.array([-1 if number is None else number for number in found], np.int64)


def _load(config: EvaluationConfig) -> list[Checkpoint]:
    checkpoints = [Checkpoint.load(path) for path in config.checkpoint]
    first = checkpoints[0]
    for path, each in zip(config.checkpoint, checkpoints, strict=True):
        each.require_no_transform()
        require(
            (each.classes, each.model_config.image_size)
            == (first.classes, first.model_config.image_size),
            f"{path} and {config.checkpoint[0]} differ in their classes or their image size, "
            "so they cannot be averaged.",
        )
        if config.column is not None:
            each.model = only_column(each.model, each.model_config, config.column)
    return checkpoints


def _start_rank(
    config: EvaluationConfig, info: RankInfo
) -> AbstractContextManager[Callable[[], Ranks]]:
    return start_rank(info, config.device, config.parallel.timeout, config.parallel.backend)


def _plans(
    config: EvaluationConfig, checkpoints: list[Checkpoint], info: RankInfo | None
) -> list[Plan]:
    device = device_type(config.device)
    traces = (trace_alexnet(each.model_config, len(each.classes)) for each in checkpoints)
    plans = [choose_plan(config.parallel, trace, None, device, info) for trace in traces]
    require(
        all(each.mesh == plans[0].mesh for each in plans),
        f"parallel={config.parallel.name} would divide these nets differently. Use parallel=data.",
    )
    return plans


def _launched_rank(
    config: EvaluationConfig, plans: list[Plan], pack: Path, left_out: list[int], info: RankInfo
) -> NDArray[np.float64]:
    keep_freed_memory()
    checkpoints, dataset = _load(config), open_pack(pack, config.data).without(left_out, True)
    with _start_rank(config, info) as join_group:
        return _predict(config, checkpoints, dataset, plans, join_group())


def _predict(
    config: EvaluationConfig,
    checkpoints: list[Checkpoint],
    dataset: Dataset,
    plans: list[Plan],
    ranks: Ranks,
) -> NDArray[np.float64]:
    """Score the validation images. All ranks call this together, and get the same result.

    An image's row holds how often it was scored, its best class, that class's probability, the
    true class's, and whether the true class is among the best five.
    """
    device, contexts = ranks.device, [ParallelContext(plan, ranks) for plan in plans]
    precision = Precision.choose(config.precision, device)
    nets = [
        _own_part(saved, context, precision, config.eval.views)
        for saved, context in zip(checkpoints, contexts, strict=True)
    ]
    context, classes = contexts[0], len(checkpoints[0].classes)  # all divide the batch alike
    truth = torch.from_numpy(labels_for(checkpoints[0], dataset)).to(device)
    is_absent = ~np.isin(np.arange(classes), _outputs_for(checkpoints[0], dataset))
    barred = torch.from_numpy(is_absent & config.only_data_classes).to(device)
    rows = torch.zeros(len(dataset.val), 5, dtype=torch.float64, device=device)
    numbers = np.arange(len(dataset.val))  # in place of labels, to know each row's image
    batches = validation_batches(
        dataset.val, numbers, config.eval.batch_size, context, config.data.workers
    )
    with progress("Evaluating", len(dataset.val)) as bar:
        for pixels, images in batches:
            found = average([net(pixels) for net in nets]).masked_fill(barred, -torch.inf)
            guesses = best_guesses(found)
            is_padding, images = images == PADDING, images.clamp(min=0)
            both = torch.stack([guesses[:, 0], truth[images]], 1)
            probabilities = found.softmax(1).gather(1, both)  # among the unbarred
            in_top5 = ~misses(guesses, truth[images])[:, 1]
            columns = torch.ones_like(images), guesses[:, 0], *probabilities.T, in_top5
            batch = torch.stack([each.double() for each in columns], 1)
            rows.index_add_(0, images, batch.masked_fill(is_padding[:, None], 0))
            bar.advance(config.eval.batch_size)
    return context.sum_over_batch(rows).cpu().numpy()


def _own_part(
    saved: Checkpoint, context: ParallelContext, precision: Precision, views: int
) -> Callable[[Tensor], Tensor]:
    """This rank's part of a net, as a function from uncropped pixels to log-probabilities."""
    net = net_from_weights(saved.model_config, saved.classes, saved.model)
    net = context.parallelize(net, precision.dtype).eval()
    accelerate(net, DTYPES[precision.name], trace=context.plan.trace)
    mean = central_mean(saved.mean, saved.model_config.crop_size)
    mean = mean.to(precision.device, precision.dtype)
    return lambda pixels: log_probabilities(net, pixels, mean, views, saved.mirrors, precision)
