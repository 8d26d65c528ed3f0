"""Writing the exported files, and proving them against PyTorch."""

import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from alexnet.checkpoint import Checkpoint
from alexnet.console import progress
from alexnet.data.augment import cut_views
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset
from alexnet.data.scoring import open_scored
from alexnet.errors import import_extra, require, require_choice
from alexnet.files import atomic_write
from alexnet.inference.formats import (
    WithPreprocessing,
    onnx_runner,
    to_int8,
    to_onnx,
    to_safetensors,
)
from alexnet.inference.matching import labels_for
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.seeds import generator
from alexnet.training.metrics import score, tally, validation_batches

FILES = {"safetensors": "alexnet.safetensors", "onnx": "alexnet.onnx", "int8": "alexnet-int8.onnx"}
TIMED_BATCH = 16


@dataclass
class ExportConfig:
    checkpoint: str
    formats: list[str]
    output: str | None
    data: DataConfig

    def __post_init__(self) -> None:
        require(self.formats, f"formats is empty. Choose from: {', '.join(FILES)}.")
        for each in self.formats:
            require_choice("formats", each, FILES)

    @property
    def all_formats(self) -> set[str]:
        """int8 is made from the ONNX graph, and is measured beside it."""
        return {*self.formats, *(["onnx"] if "int8" in self.formats else [])}


def export(config: ExportConfig, checkpoint: Checkpoint, output: Path) -> dict[str, dict[str, Any]]:
    """Write the files, and return what was measured of each."""
    formats = config.all_formats
    if "onnx" in formats:
        import_extra("onnxruntime", "onnx")
    dataset = None
    if "int8" in formats:
        run = checkpoint.config, checkpoint.data, checkpoint.classes
        dataset = open_scored(config.data, checkpoint.model_config.image_size, *run)
        labels_for(checkpoint, dataset)

    contents: dict[str, bytes] = {}
    report: dict[str, dict[str, Any]] = defaultdict(dict)
    if "safetensors" in formats:
        contents["safetensors"] = to_safetensors(checkpoint)
    if "onnx" in formats:
        contents["onnx"] = to_onnx(checkpoint)
        report["onnx"]["largest_logit_difference"] = _check(contents["onnx"], checkpoint)
    if dataset:
        contents["int8"] = to_int8(contents["onnx"])
        pair = {name: contents[name] for name in ("onnx", "int8")}
        for name, measured in _measure(pair, checkpoint, dataset).items():
            report[name] |= measured
    for name, content in contents.items():
        with atomic_write(output / FILES[name]) as file:
            file.write(content)
    return {FILES[name]: {"bytes": len(each), **report[name]} for name, each in contents.items()}


def _check(onnx_model: bytes, checkpoint: Checkpoint) -> float:
    side = checkpoint.model_config.crop_size
    noise = generator(0, "export check").integers(0, 256, (3, side, side, 3), dtype=np.uint8)
    with torch.no_grad():
        expected = WithPreprocessing(checkpoint)(torch.from_numpy(noise))
    difference = float((onnx_runner(onnx_model)(torch.from_numpy(noise)) - expected).abs().max())
    require(
        difference <= 1e-3 * max(1.0, float(expected.abs().max())),
        f"ONNX Runtime's logits differ from PyTorch's by {difference:.2g}, so nothing was written. "
        "Try other versions of torch, onnxscript and onnxruntime.",
    )
    return difference


def _measure(
    models: dict[str, bytes], checkpoint: Checkpoint, dataset: Dataset
) -> dict[str, dict[str, Any]]:
    """Errors on one view, and speed. The models take turns, batch by batch."""
    runners = {name: onnx_runner(model) for name, model in models.items()}
    seconds = dict.fromkeys(models, 0.0)
    totals = {name: torch.zeros(4, dtype=torch.float64) for name in models}
    trace = trace_alexnet(checkpoint.model_config, len(checkpoint.classes))
    images, alone = dataset.val, ParallelContext.alone(trace, torch.device("cpu"))
    batches = validation_batches(images, labels_for(checkpoint, dataset), TIMED_BATCH, alone, 0)
    with progress("Measuring", len(images)) as bar:
        for pixels, labels in batches:
            crops = next(cut_views(pixels, checkpoint.model_config.crop_size, views=1))
            for name, runner in runners.items():
                start = time.perf_counter()
                logits = runner(crops)
                seconds[name] += time.perf_counter() - start
                totals[name] += tally(logits.log_softmax(1), labels).sum(0)
            bar.advance(len(labels))
    scores = {name: score(each, len(images)) for name, each in totals.items()}
    return {
        name: {
            "top1_error": each.top1_error,
            "top5_error": each.top5_error,
            "images_per_second": len(images) / seconds[name],
            "batch_size": TIMED_BATCH,
            "data": dataset.description,
        }
        for name, each in scores.items()
    }
