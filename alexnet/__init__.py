"""The 2012 AlexNet."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from alexnet.errors import UserError

if TYPE_CHECKING:
    from alexnet.api import configure, fit
    from alexnet.inference.classifier import Classifier, Prediction
    from alexnet.inference.weights import load, save
    from alexnet.kernels.acceleration import accelerate
    from alexnet.model.network import AlexNet
    from alexnet.model.presets import build
    from alexnet.parallel.strategy import Division, Strategy
    from alexnet.training.callbacks import Callback

__version__ = "0.2.0"
__all__ = [
    "AlexNet",
    "Callback",
    "Classifier",
    "Division",
    "Prediction",
    "Strategy",
    "UserError",
    "accelerate",
    "build",
    "configure",
    "fit",
    "load",
    "save",
]
# Each name is imported at its first use, so that the `alexnet` command starts without torch.
_MODULES = {
    "AlexNet": "model.network",
    "Callback": "training.callbacks",
    "Classifier": "inference.classifier",
    "Division": "parallel.strategy",
    "Prediction": "inference.classifier",
    "Strategy": "parallel.strategy",
    "accelerate": "kernels.acceleration",
    "build": "model.presets",
    "configure": "api",
    "fit": "api",
    "load": "inference.weights",
    "save": "inference.weights",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"alexnet.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *__all__]
