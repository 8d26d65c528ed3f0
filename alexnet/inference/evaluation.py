"""Section 6: scoring one net, or the average of several, on one process or many."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from alexnet.checkpoint import Checkpoint
from alexnet.console import progress
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, open_dataset
from alexnet.data.imagenet import official_number
from alexnet.data.scoring import have_the_same_images, naming_its_pack, open_scored
from alexnet.devices import DTYPES, Precision, device_type
from alexnet.errors import require, require_choice
from alexnet.inference.classifier import TrainedNet
from alexnet.inference.matching import labels_for, outputs_for
from alexnet.inference.published import published_errors
from alexnet.inference.scorecard import scorecard
from alexnet.memory import keep_freed_memory
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.choice import ParallelConfig, choose_plan
from alexnet.parallel.collectives import Ranks
from alexnet.parallel.context import ParallelContext
from alexnet.parallel.environment import RankInfo, rank_from_environment
from alexnet.parallel.launch import launch
from alexnet.parallel.plan import Plan
from alexnet.parallel.rendezvous import start_rank
from alexnet.training.config import EvalConfig
from alexnet.training.metrics import PADDING, average, score, tally, validation_batches

logger = logging.getLogger(__name__)


@dataclass
class EvaluationConfig:
    checkpoint: list[str]
    data: DataConfig
    parallel: ParallelConfig
    eval: EvalConfig
    device: str
    precision: str
    run_dir: str | None
    only_data_classes: bool = False

    def __post_init__(self) -> None:
        require(self.checkpoint, "checkpoint is empty. Name a file, or several: [a.pt,b.pt].")
        require_choice("precision", self.precision, ("auto", *DTYPES))


def evaluate(config: EvaluationConfig) -> dict[str, Any]:
    """The content of `metrics.json`."""
    checkpoints = [Checkpoint.load(path) for path in config.checkpoint]
    first, info = checkpoints[0], rank_from_environment()
    for path, each in zip(config.checkpoint, checkpoints, strict=True):
        require(
            (each.classes, each.model_config.image_size)
            == (first.classes, first.model_config.image_size),
            f"{path} and {config.checkpoint[0]} differ in their classes or their image size, "
            "so they cannot be averaged.",
        )
    with _start_rank(config, info or RankInfo()) as meet:
        plans = _plans(config, checkpoints, info)
        dataset = _open_scored(config, checkpoints)
        labels = labels_for(first, dataset)
        logger.info(f"Data: {dataset.description}")
        if plans[0].reason:
            logger.info(f"parallel=auto chose {plans[0]}: {plans[0].reason}")
        is_official = config.data.name == "imagenet" or official_number(dataset.val.name(0))
        config = replace(config, data=naming_its_pack(config.data, dataset))
        if info or plans[0].size == 1:
            totals, predicted = _count(config, checkpoints, dataset, plans, meet())
        else:
            totals, predicted = launch(partial(_launched_count, config, plans), plans[0].size)

    result = score(torch.tensor(totals).sum(0, dtype=torch.float64), len(dataset.val))
    models = [each.model_config for each in checkpoints]
    published = published_errors(models, config.eval.views, dataset.classes, result.images)
    return {
        "top1_error": result.top1_error,
        "top5_error": result.top5_error,
        "views": config.eval.views,
        "val_images": result.images,
        "nets": len(checkpoints),
        "net": "; ".join(dict.fromkeys(each.describe() for each in checkpoints)),
        "data": dataset.description,
        "only_data_classes": config.only_data_classes,
        "published": published if is_official else None,
        **scorecard(first.classes, totals, _confusion(labels, predicted, len(first.classes))),
    }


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


def _open_scored(config: EvaluationConfig, checkpoints: list[Checkpoint]) -> Dataset:
    runs = {each.data.get("identity"): each for each in checkpoints}.values()
    first, *others = (
        open_scored(config.data, each.model_config.image_size, each.config, each.data, each.classes)
        for each in runs
    )
    require(
        all(have_the_same_images(first, other) for other in others),
        "These nets did not hold out the same images, so one would be scored on images that it "
        "trained on.\nName images that none of them saw with data.root=... or data.val=....",
    )
    return first


def _confusion(labels: NDArray[np.int64], predicted: NDArray[np.int64], classes: int) -> Any:
    """The matrix is sparse, since 21,841 classes would take 3.8 GB otherwise."""
    from scipy.sparse import coo_array

    return coo_array((np.ones_like(labels), (labels, predicted)), shape=(classes, classes))


def _launched_count(config: EvaluationConfig, plans: list[Plan], info: RankInfo) -> tuple[Any, Any]:
    keep_freed_memory()
    checkpoints = [Checkpoint.load(path) for path in config.checkpoint]
    verified = replace(config.data, verify=False)  # by the launcher
    dataset = open_dataset(verified, checkpoints[0].model_config.image_size, training=False)
    with _start_rank(config, info) as meet:
        return _count(config, checkpoints, dataset, plans, meet())


def _count(
    config: EvaluationConfig,
    checkpoints: list[Checkpoint],
    dataset: Dataset,
    plans: list[Plan],
    ranks: Ranks,
) -> tuple[Any, Any]:
    """Per true class, the sums of `tally`; and for each image, the class predicted."""
    device, contexts = ranks.device, [ParallelContext(plan, ranks) for plan in plans]
    precision = Precision.choose(config.precision, device)
    nets = [
        TrainedNet(each, context, precision, config.eval.views)
        for each, context in zip(checkpoints, contexts, strict=True)
    ]
    context = contexts[0]  # they all divide the batch alike
    classes = len(checkpoints[0].classes)
    totals = torch.zeros(classes, 4, dtype=torch.float64, device=device)
    predicted = torch.zeros(len(dataset.val), dtype=torch.int64, device=device)
    truth = torch.from_numpy(labels_for(checkpoints[0], dataset)).to(device)
    is_absent = ~np.isin(np.arange(classes), outputs_for(checkpoints[0], dataset))
    barred = torch.from_numpy(is_absent & config.only_data_classes).to(device)
    numbers = np.arange(len(dataset.val))  # in place of labels, to know each row's image
    batches = validation_batches(
        dataset.val, numbers, config.eval.batch_size, context, config.data.workers
    )
    with progress("Evaluating", len(dataset.val)) as bar:
        for pixels, images in batches:
            found: Tensor = average([net.log_probabilities(pixels) for net in nets])
            found = found.masked_fill(barred, -torch.inf)
            is_image, images = images != PADDING, images.clamp(min=0)  # padding adds zeros
            labels = truth[images].where(is_image, PADDING)
            totals.index_add_(0, truth[images], tally(found, labels))
            best = found.topk(min(5, classes)).indices[:, 0]  # breaks ties as `tally` does
            predicted.index_add_(0, images, best * is_image)
            bar.advance(config.eval.batch_size)
    totals, predicted = context.sum_over_batch(totals), context.sum_over_batch(predicted)
    return totals.cpu().numpy(), predicted.cpu().numpy()
