"""From an image file to the best classes, with the preprocessing that the net was trained on."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from alexnet.data.augment import central_mean
from alexnet.data.classes import class_name
from alexnet.data.decode import read_image
from alexnet.devices import DTYPES, Precision, device_type
from alexnet.model.acceleration import accelerate
from alexnet.parallel.ranks import Ranks
from alexnet.parallel.single import Single
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.metrics import log_probabilities


@dataclass(frozen=True)
class Prediction:
    id: str
    name: str
    probability: float


class TrainedNet:
    """A rank's part of a checkpoint's net, together with its mean image."""

    def __init__(
        self, saved: Checkpoint, strategy: Single, precision: Precision, views: int
    ) -> None:
        self.config, self.classes, self.views = saved.model_config, saved.classes, views
        self.precision = precision
        net = strategy.build(self.config, self.classes, saved.model, precision.dtype)
        self.net = accelerate(net, DTYPES[precision.name]).eval()
        mean = central_mean(saved.statistics.mean, self.config.crop_size)
        self.mean = mean.to(precision.device, precision.dtype)

    def log_probabilities(self, pixels: Tensor) -> Tensor:
        """Of uncropped uint8 images, N×H×W×3."""
        pixels = pixels.to(self.precision.device)
        return log_probabilities(self.net, pixels, self.mean, self.views, self.precision)


class Classifier(TrainedNet):
    def __init__(self, checkpoint: str | Path, device: str = "cpu", views: int = 1) -> None:
        where = torch.device(device_type(device))
        alone = Single(Ranks(where))
        super().__init__(Checkpoint.load(checkpoint), alone, Precision("fp32", where), views)

    def predict(
        self, image: str | Path, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Prediction]:
        """The `top` most likely classes, best first."""
        path = Path(image).expanduser()
        pixels = read_image(path, self.config.image_size, exif_rotation=exif_rotation)
        return self.best(self.log_probabilities(torch.from_numpy(pixels)[None])[0], top)

    def best(self, log_probabilities: Tensor, top: int = 5) -> list[Prediction]:
        found = log_probabilities.topk(min(top, len(self.classes)))
        ids = [self.classes[label] for label in found.indices.tolist()]
        return [
            Prediction(each, class_name(each), probability)
            for each, probability in zip(ids, found.values.exp().tolist(), strict=True)
        ]
