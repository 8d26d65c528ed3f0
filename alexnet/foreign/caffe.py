"""Caffe's bvlc_alexnet, as the ONNX model zoo has it.

The graph is held to the net step by step, since other nets have weights of the same shapes:
CaffeNet, for one, pools before it normalises.
"""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from alexnet.errors import UserError, import_extra, require
from alexnet.foreign.formats import MisfitError, fitted_layer
from alexnet.model.config import ModelConfig

MEAN_COLOUR = (123.0, 117.0, 104.0)  # R, G and B
# These do nothing to the best classes or their probabilities that the net does not do itself.
PASSED_OVER = ("Dropout", "Flatten", "Identity", "Reshape", "Softmax")
ONNX_DEFAULTS: dict[str, dict[str, Any]] = {
    "Conv": {"strides": [1, 1], "pads": [0] * 4, "group": 1, "dilations": [1, 1]},
    "LRN": {"alpha": 1e-4, "beta": 0.75, "bias": 1.0},
    "MaxPool": {"strides": [1, 1], "pads": [0] * 4, "dilations": [1, 1]},
    "Gemm": {"alpha": 1.0, "beta": 1.0, "transA": 0, "transB": 0},
}

Step = tuple[str, str, dict[str, Any]]  # a layer's name, its operator, and attributes


def read_weights(source: Path, config: ModelConfig) -> dict[str, Tensor]:
    onnx = import_extra("onnx", "onnx")
    try:
        graph = onnx.load(source, format="protobuf").graph
        stored = {
            each.name: torch.tensor(onnx.numpy_helper.to_array(each)) for each in graph.initializer
        }
    except Exception as error:  # protobuf and onnx have errors of their own
        raise UserError(f"{source} is damaged, or is not an ONNX file: {error}") from error
    require(graph.node, f"{source} is damaged: it holds no graph.")
    weights: dict[str, Tensor] = {}
    for step, node in zip_longest(_steps(), _nodes(graph, stored)):
        if cause := _misfit(step, node):
            raise MisfitError(source, config, cause)
        if node.op_type in ("Conv", "Gemm"):
            weight, bias = [*node.input, ""][1:3]
            found = stored.get(weight), stored.get(bias)
            weights |= fitted_layer(source, config, step[0], weight, *found)
    weights["conv1.weight"] = weights["conv1.weight"].flip(1)  # from BGR
    return weights


def _steps() -> Iterator[Step]:
    convolutions = {1: (4, 0, 1), 2: (1, 2, 2), 3: (1, 1, 1), 4: (1, 1, 2), 5: (1, 1, 2)}
    for n, (stride, padding, groups) in convolutions.items():
        yield f"conv{n}", "Conv", {"strides": [stride] * 2, "pads": [padding] * 4, "group": groups}
        yield f"relu{n}", "Relu", {}
        if n <= 2:
            yield f"norm{n}", "LRN", {"size": 5}
        if n in (1, 2, 5):
            yield f"pool{n}", "MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2]}
    for n in (6, 7, 8):
        yield f"fc{n}", "Gemm", {"transB": 1}
        if n < 8:
            yield f"relu{n}", "Relu", {}


def _nodes(graph: Any, stored: dict[str, Tensor]) -> Iterator[Any]:
    """Yield the nodes that the image passes through."""
    reached = {each.name for each in graph.input if each.name not in stored}
    for node in graph.node:
        if reached.intersection(node.input):
            reached.update(node.output)
            if node.op_type not in PASSED_OVER:
                yield node


def _misfit(step: Step | None, node: Any) -> str | None:
    if step is None:
        return f"it has {node.op_type} after fc8"
    name, operator, attributes = step
    if node is None or node.op_type != operator:
        return f"it has {node.op_type if node else 'nothing'} in place of {name} ({operator})"
    defaults = {**ONNX_DEFAULTS.get(operator, {}), "auto_pad": b"NOTSET"}
    value_of = import_extra("onnx.helper", "onnx").get_attribute_value
    found = defaults | {each.name: value_of(each) for each in node.attribute}
    if operator == "MaxPool" and found["pads"] == [0, 0, 1, 1]:
        found["pads"] = [0] * 4  # the zoo's way to take 224 pixels; at 227, no window reaches it
    for key, needed in (defaults | attributes).items():
        value = found.get(key)
        if (float(f"{value:.6g}") if isinstance(value, float) else value) != needed:
            return f"its {name} has {key}={value}, and not {needed}"
    return None
