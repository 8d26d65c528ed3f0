"""A trained net in files that need no alexnet: safetensors, ONNX, and ONNX with int8 weights."""

import json
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from alexnet.data.augment import central_mean, cut_views, subtract_mean
from alexnet.data.classes import class_name
from alexnet.data.dataset import Dataset
from alexnet.data.loader import in_batches
from alexnet.errors import import_extra, require
from alexnet.inference.evaluation import labels_for
from alexnet.inference.sharing import describe_preprocessing, without_paths
from alexnet.runs.checkpoint import Checkpoint, encoded
from alexnet.seeds import generator
from alexnet.system.files import atomic_write, writing
from alexnet.training.metrics import best_guesses, misses

FILES = {"safetensors": "alexnet.safetensors", "onnx": "alexnet.onnx", "int8": "alexnet-int8.onnx"}
TIMED_BATCH = 16


def export(
    checkpoint: Checkpoint, formats: Collection[str], dataset: Dataset | None, output: Path
) -> dict[str, dict[str, Any]]:
    """Write the files, and return what was measured of each.

    int8 is made from the ONNX graph and is measured beside it, so it needs "onnx" and a `dataset`.
    """
    contents: dict[str, bytes] = {}
    measured: dict[str, dict[str, Any]] = {name: {} for name in formats}
    if "safetensors" in formats:
        contents["safetensors"] = to_safetensors(checkpoint)
    if "onnx" in formats:
        contents["onnx"] = _to_onnx(checkpoint)
        measured["onnx"]["largest_logit_difference"] = _check(contents["onnx"], checkpoint)
    if dataset:
        contents["int8"] = _to_int8(contents["onnx"])
        for name in ("onnx", "int8"):
            measured[name] |= _measure(contents[name], checkpoint, dataset)
    for name, content in contents.items():
        with atomic_write(output / FILES[name]) as file:
            file.write(content)
    return {FILES[name]: {"bytes": len(each), **measured[name]} for name, each in contents.items()}


class _WithPreprocessing(nn.Module):
    """From uint8 crops, N×H×W×3, to logits."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        self.net = checkpoint.network().float()
        mean = central_mean(checkpoint.mean, self.net.config.crop_size)
        self.mean = nn.Buffer(mean.contiguous())
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        logits: Tensor = self.net(subtract_mean(pixels, self.mean))
        return logits


def to_safetensors(checkpoint: Checkpoint) -> bytes:
    """The canonical state dict, `mean` to subtract from a crop, and all else that commands need."""
    mean = central_mean(checkpoint.mean, checkpoint.model_config.crop_size)[0]
    tensors = {
        name: each.contiguous() for name, each in (checkpoint.model | {"mean": mean}).items()
    }
    metadata = _metadata(checkpoint, "Subtract the tensor 'mean' from it, as 3×H×W floats.")
    checkpoint = without_paths(checkpoint)
    kept = {
        key: each for key, each in checkpoint.config.items() if key in ("data", "converted_from")
    }
    kept["recipe"] = {"mirrors": checkpoint.mirrors}
    origin = {"config": kept, "data": checkpoint.data, "step": checkpoint.step}
    origin["trained_on"] = checkpoint.trained_on and list(map(encoded, checkpoint.trained_on))
    metadata["origin"] = json.dumps(origin)
    content: bytes = import_extra("safetensors.torch", "safetensors").save(tensors, metadata)
    return content


def _to_onnx(checkpoint: Checkpoint) -> bytes:
    onnx, *_ = (import_extra(each, "onnx") for each in ("onnx", "onnxscript", "onnxruntime"))
    side = checkpoint.model_config.crop_size
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            _WithPreprocessing(checkpoint),
            (torch.zeros(2, side, side, 3, dtype=torch.uint8),),
            input_names=["pixels"],
            output_names=["logits"],
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:  # stack traces, with the paths of whoever exports
        del node.metadata_props[:]
    step = "Pass it as 'pixels', uint8 N×H×W×3. The graph subtracts the mean."
    onnx.helper.set_model_props(model, _metadata(checkpoint, step))
    content: bytes = model.SerializeToString()
    return content


def _to_int8(onnx_model: bytes) -> bytes:
    """Quantise the fully connected layers, which hold 96% of the full-size net's weights."""
    quantization = import_extra("onnxruntime.quantization", "onnx")
    model = import_extra("onnx", "onnx").load_from_string(onnx_model)
    del model.graph.value_info[:]  # the quantiser transposes weights, and trips on their old shapes
    with _quietly(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "int8.onnx")
        # Seven bits, since sums of eight saturate on CPUs without VNNI.
        with writing(path):
            quantization.quantize_dynamic(
                model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True
            )
        return path.read_bytes()


def _runner(onnx_model: bytes) -> Callable[[Tensor], Tensor]:
    """From uint8 crops to logits, in ONNX Runtime on the CPU."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = runtime.InferenceSession(onnx_model, options, providers=["CPUExecutionProvider"])
    return lambda crops: torch.from_numpy(
        session.run(None, {"pixels": crops.contiguous().numpy()})[0]
    )


def _check(onnx_model: bytes, checkpoint: Checkpoint) -> float:
    side = checkpoint.model_config.crop_size
    noise = generator(0, "export check").integers(0, 256, (3, side, side, 3), dtype=np.uint8)
    with torch.no_grad():
        expected = _WithPreprocessing(checkpoint)(torch.from_numpy(noise))
    difference = float((_runner(onnx_model)(torch.from_numpy(noise)) - expected).abs().max())
    require(
        difference <= 1e-3 * max(1.0, float(expected.abs().max())),
        f"ONNX Runtime's logits differ from PyTorch's by {difference:.2g}, so nothing was written. "
        "Try other versions of torch, onnxscript and onnxruntime.",
    )
    return difference


def _measure(onnx_model: bytes, checkpoint: Checkpoint, dataset: Dataset) -> dict[str, Any]:
    """The errors on the validation images' central crops, and the speed of the net alone."""
    truth = torch.from_numpy(labels_for(checkpoint, dataset)).split(TIMED_BATCH)
    run, seconds, missed = _runner(onnx_model), 0.0, torch.zeros(2, dtype=torch.int64)
    for pixels, labels in zip(
        in_batches(dataset.val, TIMED_BATCH, "Measuring"), truth, strict=True
    ):
        crops = next(cut_views(pixels, checkpoint.model_config.crop_size, views=1))
        start = time.perf_counter()
        logits = run(crops)
        seconds += time.perf_counter() - start
        missed += misses(best_guesses(logits), labels).sum(0)
    top1, top5 = (100 * each / len(dataset.val) for each in missed.tolist())
    return {
        "top1_error": top1,
        "top5_error": top5,
        "images_per_second": len(dataset.val) / seconds,
        "batch_size": TIMED_BATCH,
        "data": dataset.description,
    }


def _metadata(checkpoint: Checkpoint, last_step: str) -> dict[str, str]:
    model = checkpoint.model_config
    return {
        "classes": json.dumps(checkpoint.classes),
        "class_names": json.dumps([class_name(each) for each in checkpoint.classes]),
        "model": json.dumps(model.to_dict()),
        "net": checkpoint.describe(),
        "trained_on": checkpoint.data["description"],
        "preprocessing": f"{describe_preprocessing(checkpoint)} {last_step}",
    }


@contextmanager
def _quietly() -> Iterator[None]:
    """The converters warn about their own internals. What they make is checked afterwards."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
