"""The 2012 AlexNet."""

from pathlib import Path

from alexnet.inference.classifier import Classifier, Prediction
from alexnet.model.acceleration import accelerate
from alexnet.model.network import AlexNet
from alexnet.model.presets import build
from alexnet.training.checkpoint import Checkpoint

__all__ = ["AlexNet", "Classifier", "Prediction", "accelerate", "build", "load"]


def load(path: str | Path) -> AlexNet:
    """The network of a checkpoint or exported .safetensors, on the CPU and in evaluation mode.

    It maps mean-subtracted N×3×H×W floats to logits; `.classes` lists the class ids in label order.
    """
    return Checkpoint.load(path).network()
