"""From an image to its best classes or its features, with the net's own preprocessing."""

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from alexnet.checkpoint import Checkpoint
from alexnet.data.augment import central_mean, cut_views, subtract_mean
from alexnet.data.classes import class_name
from alexnet.data.decode import central_square, list_images, load_rgb, read_whole
from alexnet.devices import DTYPES, Precision, device_type
from alexnet.errors import require
from alexnet.inference.features import activations, narrowed
from alexnet.inference.weights import load
from alexnet.kernels.acceleration import accelerate
from alexnet.model.nets import net_from_weights
from alexnet.model.tracing import trace_alexnet
from alexnet.parallel.context import ParallelContext
from alexnet.training.metrics import log_probabilities

LONGEST_SCALED = 20  # the aspect ratio beyond which only an image's centre is scaled
BATCH = 32

AnyImage = str | Path | Image.Image
Images = list[Any] | tuple[AnyImage, ...]


@dataclass(frozen=True)
class Prediction:
    """A class, by its id and its readable name, with the probability that the net gives it."""

    id: str
    name: str
    probability: float


class TrainedNet:
    """A rank's part of a checkpoint's net, together with its mean image."""

    def __init__(
        self, saved: Checkpoint, strategy: ParallelContext, precision: Precision, views: int
    ) -> None:
        self._set_up(saved, precision, views)
        net = net_from_weights(self.config, self.classes, saved.model)
        self.net: nn.Module = strategy.parallelize(net, precision.dtype).eval()
        if strategy.plan.trace.takes_channels_last:
            accelerate(self.net, DTYPES[precision.name], trace=strategy.plan.trace)

    def _set_up(self, saved: Checkpoint, precision: Precision, views: int) -> None:
        self.config, self.classes, self.views = saved.model_config, saved.classes, views
        self.precision, self.description = precision, saved.describe()
        mean = central_mean(saved.statistics.mean, self.config.crop_size)
        self.mean = mean.to(precision.device, precision.dtype)

    def log_probabilities(self, pixels: Tensor) -> Tensor:
        """Return the classes' log-probabilities for uncropped uint8 images, N×H×W×3."""
        pixels = pixels.to(self.precision.device)
        return log_probabilities(self.net, pixels, self.mean, self.views, self.precision)


class Classifier(TrainedNet):
    """A checkpoint's net with its preprocessing. `views=10` averages ten crops of each image.

    For the checkpoint of a net of your own, pass that net as `model`. It is copied.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str = "cpu",
        views: int = 1,
        *,
        model: nn.Module | None = None,
    ) -> None:
        where, saved = torch.device(device_type(device)), Checkpoint.load(checkpoint)
        self._saved, precision = saved, Precision("fp32", where)
        if model is None:
            trace = trace_alexnet(saved.model_config, len(saved.classes))
            super().__init__(saved, ParallelContext.alone(trace, where), precision, views)
        else:
            self._set_up(replace(saved, own_net=None), precision, views)
            self.description = type(model).__name__
            self.net = self._plain_net = load(checkpoint, deepcopy(model)).to(where, torch.float32)

    @overload
    def predict(
        self, image: AnyImage, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Prediction]: ...
    @overload
    def predict(
        self, image: Images, top: int = 5, *, exif_rotation: bool = True
    ) -> list[list[Prediction]]: ...
    def predict(
        self, image: AnyImage | Images, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Any]:
        """The `top` most likely classes, best first. A list of images gives a list of those."""
        found = []
        for batch in _batches(image):
            pixels = torch.stack([self.read(each, exif_rotation=exif_rotation) for each in batch])
            found += [self.best(each, top) for each in self.log_probabilities(pixels)]
        return found[0] if _is_one(image) else found

    def transform(self, image: AnyImage, *, exif_rotation: bool = True) -> Tensor:
        """The central crop minus the mean image, 3×H×W on the CPU: what `load`'s net takes."""
        pixels = self.read(image, exif_rotation=exif_rotation)[None]
        crop = next(cut_views(pixels, self.config.crop_size, views=1))
        return subtract_mean(crop, self.mean.cpu())[0].contiguous()

    def features(
        self,
        images: AnyImage | Images | Tensor,
        layers: Sequence[str],
        *,
        column: int | None = None,
        pool: str | None = None,
    ) -> dict[str, Tensor]:
        """Each layer's activations on the central crops, on the CPU, with a row for each image.

        `images` may also be a stack of `transform`'s results. `layers` names modules; conv1 to fc7
        are taken after their activation function. `column` takes one column's share of each.
        `pool`, which is "avg" or "max", reduces each feature map to one value.
        """
        names = [layers] if isinstance(layers, str) else list(layers)
        found: dict[str, list[Tensor]] = {name: [] for name in names}
        for batch in _batches(images):
            inputs = [each if isinstance(each, Tensor) else self.transform(each) for each in batch]
            outputs = activations(self._plain_net, torch.stack(inputs).to(self.mean), names)
            for name, maps in outputs.items():
                found[name].append(narrowed(name, maps, self.config.columns, column, pool).cpu())
        require(all(found.values()), "features needs at least one image.")
        return {name: torch.cat(parts).contiguous() for name, parts in found.items()}

    @cached_property
    def _plain_net(self) -> nn.Module:
        """The fused layers of `net` do not show what lies between them."""
        return self._saved.network().to(self.mean.device, torch.float32)

    def read(self, image: AnyImage, *, exif_rotation: bool = True) -> Tensor:
        """The central square as uint8 pixels, H×W×3. A file and its open image give the same."""
        if isinstance(image, Image.Image):
            whole = load_rgb(image.copy(), exif_rotation)
        else:
            whole = read_whole(Path(image).expanduser(), exif_rotation)
        size, short = self.config.image_size, min(whole.size)
        if self.config.relative_keys and max(whole.size) <= LONGEST_SCALED * short:
            # As torchvision does. Scaling only the centre rounds some pixels the other way.
            scaled = size * whole.width // short, size * whole.height // short
            whole = whole.resize(scaled, Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(central_square(whole, size)))

    def best(self, log_probabilities: Tensor, top: int = 5) -> list[Prediction]:
        """The `top` most likely classes, from one image's logarithms of probabilities."""
        found = log_probabilities[: len(self.classes)].topk(min(top, len(self.classes)))
        ids = [self.classes[label] for label in found.indices.tolist()]
        return [
            Prediction(each, class_name(each), probability)
            for each, probability in zip(ids, found.values.exp().tolist(), strict=True)
        ]


def _is_one(images: object) -> bool:
    if isinstance(images, Tensor):
        return images.dim() == 3
    return isinstance(images, str | os.PathLike | Image.Image)


def _batches(images: Any) -> Iterator[list[Any]]:
    rest = iter([images] if _is_one(images) else images)
    while batch := list(islice(rest, BATCH)):
        yield batch


def find_images(file_or_folder: str) -> list[Path]:
    source = Path(file_or_folder).expanduser()
    require(source.exists(), f"There is no file or folder at {source}.")
    paths = list_images(source) if source.is_dir() else [source]
    require(paths, f"There are no images under {source}.")
    return paths
