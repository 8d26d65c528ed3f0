"""A trained net in files that need no alexnet: safetensors, ONNX, and ONNX with int8 weights."""

import json
import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from alexnet.checkpoint import Checkpoint
from alexnet.data.augment import central_mean, subtract_mean
from alexnet.data.classes import class_name
from alexnet.errors import import_extra
from alexnet.files import writing
from alexnet.inference.sharing import describe_preprocessing, without_paths


class WithPreprocessing(nn.Module):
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
    origin = {"config": kept, "data": checkpoint.data, "step": checkpoint.step}
    metadata["origin"] = json.dumps(origin)
    content: bytes = import_extra("safetensors.torch", "safetensors").save(tensors, metadata)
    return content


def to_onnx(checkpoint: Checkpoint) -> bytes:
    onnx, _ = import_extra("onnx", "onnx"), import_extra("onnxscript", "onnx")
    side = checkpoint.model_config.crop_size
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            WithPreprocessing(checkpoint),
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


def to_int8(onnx_model: bytes) -> bytes:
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


def onnx_runner(onnx_model: bytes) -> Callable[[Tensor], Tensor]:
    """From uint8 crops to logits, in ONNX Runtime on the CPU."""
    runtime = import_extra("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # An idle session would otherwise spin on the cores that another is being timed on.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(onnx_model, options, providers=["CPUExecutionProvider"])
    return lambda crops: torch.from_numpy(
        session.run(None, {"pixels": crops.contiguous().numpy()})[0]
    )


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
