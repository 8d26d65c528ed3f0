"""Section 6: scoring one net, or the average of several, on one process or many."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, open_dataset
from alexnet.devices import DTYPES, Precision, device_type, open_device
from alexnet.errors import require, require_choice
from alexnet.inference.classifier import TrainedNet
from alexnet.inference.matching import labels_for
from alexnet.inference.published import published_errors
from alexnet.inference.scorecard import scorecard
from alexnet.memory import keep_freed_memory
from alexnet.parallel.config import ParallelConfig
from alexnet.parallel.launch import launch
from alexnet.parallel.seat import Seat, assigned_seat
from alexnet.reporting.console import progress
from alexnet.training.checkpoint import Checkpoint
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

    def __post_init__(self) -> None:
        require(self.checkpoint, "checkpoint is empty. Name a file, or several: [a.pt,b.pt].")
        require_choice("precision", self.precision, ("auto", *DTYPES))


def evaluate(config: EvaluationConfig) -> dict[str, Any]:
    """The content of `metrics.json`."""
    checkpoints = [Checkpoint.load(path) for path in config.checkpoint]
    first, seat, device = checkpoints[0], assigned_seat(), device_type(config.device)
    for path, each in zip(config.checkpoint, checkpoints, strict=True):
        require(
            (each.classes, each.model_config.image_size)
            == (first.classes, first.model_config.image_size),
            f"{path} and {config.checkpoint[0]} differ in their classes or their image size, "
            "so they cannot be averaged.",
        )
        size = config.parallel.count_ranks(each.model_config, None, device, seat)
    dataset = open_dataset(config.data, first.model_config.image_size, training=False)
    labels_for(first, dataset)
    logger.info(f"Data: {dataset.description}")
    if seat or size == 1:
        totals, confusion = _count(config, checkpoints, dataset, seat or Seat())
    else:
        totals, confusion = launch(partial(_launched_count, config), size)

    result = score(torch.tensor(totals).sum(0, dtype=torch.float64), len(dataset.val))
    models = [each.model_config for each in checkpoints]
    return {
        "top1_error": result.top1_error,
        "top5_error": result.top5_error,
        "views": config.eval.views,
        "val_images": result.images,
        "nets": len(checkpoints),
        "data": dataset.description,
        "published": published_errors(models, config.eval.views, dataset.classes, result.images),
        **scorecard(first.classes, totals, confusion),
    }


def _launched_count(config: EvaluationConfig, seat: Seat) -> tuple[Any, Any]:
    keep_freed_memory()
    checkpoints = [Checkpoint.load(path) for path in config.checkpoint]
    verified = replace(config.data, verify=False)  # by the launcher
    dataset = open_dataset(verified, checkpoints[0].model_config.image_size, training=False)
    return _count(config, checkpoints, dataset, seat)


def _count(
    config: EvaluationConfig, checkpoints: list[Checkpoint], dataset: Dataset, seat: Seat
) -> tuple[Any, Any]:
    """Per true class, the sums of `tally`; and how often it was taken for each class."""
    device = open_device(config.device, seat.local_rank)
    with config.parallel.join(seat, device) as strategy:
        precision = Precision.choose(config.precision, device)
        nets = [TrainedNet(each, strategy, precision, config.eval.views) for each in checkpoints]
        classes = len(checkpoints[0].classes)
        totals = torch.zeros(classes, 4, dtype=torch.float64, device=device)
        confusion = torch.zeros(classes, classes, dtype=torch.int64, device=device)
        batches = validation_batches(
            dataset.val,
            labels_for(checkpoints[0], dataset),
            config.eval.batch_size,
            strategy,
            config.data.workers,
        )
        with progress("Evaluating", len(dataset.val)) as bar:
            for pixels, labels in batches:
                found: Tensor = average([net.log_probabilities(pixels) for net in nets])
                rows = labels.clamp(min=0)  # padding adds zeros
                totals.index_add_(0, rows, tally(found, labels))
                best = found.topk(min(5, classes)).indices[:, 0]  # breaks ties as `tally` does
                confusion.index_put_((rows, best), (labels != PADDING).long(), accumulate=True)
                bar.advance(config.eval.batch_size)
        totals, confusion = strategy.over_batch(totals), strategy.over_batch(confusion)
        return totals.cpu().numpy(), confusion.cpu().numpy()
