"""From an image to the best classes, with the preprocessing that the net was trained on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from alexnet.data.augment import central_mean
from alexnet.data.classes import class_name
from alexnet.data.decode import central_square, load_rgb, read_whole
from alexnet.devices import DTYPES, Precision, device_type
from alexnet.kernels.acceleration import accelerate
from alexnet.model.network import AlexNet
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.training.checkpoint import Checkpoint
from alexnet.training.metrics import log_probabilities

LONGEST_SCALED = 20  # times its short side; of a longer image, only the centre is ever scaled


@dataclass(frozen=True)
class Prediction:
    id: str
    name: str
    probability: float


class TrainedNet:
    """A rank's part of a checkpoint's net, together with its mean image."""

    def __init__(
        self, saved: Checkpoint, strategy: ParallelContext, precision: Precision, views: int
    ) -> None:
        self.config, self.classes, self.views = saved.model_config, saved.classes, views
        self.precision, self.description = precision, saved.describe()
        self.net = AlexNet.from_weights(self.config, self.classes, saved.model)
        self.net = strategy.parallelize(self.net, precision.dtype).eval()
        if strategy.plan.trace.takes_channels_last:
            accelerate(self.net, DTYPES[precision.name], trace=strategy.plan.trace)
        mean = central_mean(saved.statistics.mean, self.config.crop_size)
        self.mean = mean.to(precision.device, precision.dtype)

    def log_probabilities(self, pixels: Tensor) -> Tensor:
        """Of uncropped uint8 images, N×H×W×3."""
        pixels = pixels.to(self.precision.device)
        return log_probabilities(self.net, pixels, self.mean, self.views, self.precision)


class Classifier(TrainedNet):
    def __init__(self, checkpoint: str | Path, device: str = "cpu", views: int = 1) -> None:
        where = torch.device(device_type(device))
        saved = Checkpoint.load(checkpoint)
        alone = ParallelContext.alone(trace_alexnet(saved.model_config, len(saved.classes)), where)
        super().__init__(saved, alone, Precision("fp32", where), views)

    def predict(
        self, image: str | Path | Image.Image, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Prediction]:
        """The `top` most likely classes, best first."""
        pixels = self.read(image, exif_rotation=exif_rotation)
        return self.best(self.log_probabilities(pixels[None])[0], top)

    def read(self, image: str | Path | Image.Image, *, exif_rotation: bool = True) -> Tensor:
        """The central square as uint8 pixels, H×W×3. A file and its open image give the same."""
        if isinstance(image, Image.Image):
            whole = load_rgb(image.copy(), exif_rotation)
        else:
            whole = read_whole(Path(image).expanduser(), exif_rotation)
        size, short = self.config.image_size, min(whole.size)
        if self.config.departures and max(whole.size) <= LONGEST_SCALED * short:
            # As torchvision does. Scaling only the centre rounds some pixels the other way.
            scaled = size * whole.width // short, size * whole.height // short
            whole = whole.resize(scaled, Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(central_square(whole, size)))

    def best(self, log_probabilities: Tensor, top: int = 5) -> list[Prediction]:
        found = log_probabilities.topk(min(top, len(self.classes)))
        ids = [self.classes[label] for label in found.indices.tolist()]
        return [
            Prediction(each, class_name(each), probability)
            for each, probability in zip(ids, found.values.exp().tolist(), strict=True)
        ]
