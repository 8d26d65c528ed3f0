"""The 2012 AlexNet."""

from alexnet import compat
from alexnet.api import configure, fit, load
from alexnet.inference.classifier import Classifier, Prediction
from alexnet.kernels.acceleration import accelerate
from alexnet.model.network import AlexNet
from alexnet.model.presets import build
from alexnet.parallel.strategy import Division, Strategy
from alexnet.training.callbacks import Callback

__all__ = [
    "AlexNet",
    "Callback",
    "Classifier",
    "Division",
    "Prediction",
    "Strategy",
    "accelerate",
    "build",
    "configure",
    "fit",
    "load",
]

compat.install()
