"""From an image to its best classes or its features, with the net's own preprocessing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor, nn

from alexnet.custom.cloning import Cloner
from alexnet.custom.fingerprints import differing_parts, transform_fingerprints
from alexnet.custom.parts import Transform, transformed
from alexnet.data.augment import central_mean, cut_views, subtract_mean
from alexnet.data.classes import class_name
from alexnet.errors import require, require_choice
from alexnet.inference.features import activations, narrowed
from alexnet.inference.images import AnyImage, is_one_image, read_square
from alexnet.inference.weights import copy_of, load
from alexnet.kernels.acceleration import accelerate
from alexnet.model.precision import Precision
from alexnet.runs.checkpoint import Checkpoint
from alexnet.system.devices import device_type, without_tf32
from alexnet.training.metrics import log_probabilities

BATCH = 32

ImageList = list[Any] | tuple[AnyImage, ...]


@dataclass(frozen=True)
class Prediction:
    """A class, by its id and its readable name, with the probability that the net gives it."""

    id: str
    name: str
    probability: float


class Classifier:
    """A checkpoint's net with its preprocessing. `views=10` averages ten crops of each image.

    Pass the `model` and the `transform` that you passed to `fit`, if any. The weights go into a
    copy of `model`. An image is a path, an open file, a PIL image or a uint8 array.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        device: str = "cpu",
        views: int = 1,
        *,
        model: nn.Module | None = None,
        transform: Transform | None = None,
    ) -> None:
        require_choice("views", views, (1, 10))
        where, saved = torch.device(device_type(device)), Checkpoint.load(checkpoint)
        self._saved, self.classes, self.views = saved, saved.classes, views
        self.config = replace(saved, own_net=None).model_config
        self._is_own_net = model is not None
        if model is None:
            self.description, self._precision = saved.describe(), Precision("fp32", where)
            self.net: nn.Module = accelerate(saved.network().to(where, torch.float32))
        else:
            require(isinstance(model, nn.Module), f"model must be an nn.Module, not {model!r}.")
            is_double = any(each.dtype == torch.float64 for each in model.parameters())
            self.description = type(model).__name__
            self._precision = Precision("fp64" if is_double else "fp32", where)
            self.net = load(checkpoint, copy_of(model)).to(where, self._precision.dtype)
            self._unfused_net = self.net
        self._mean = central_mean(saved.mean, self.config.crop_size).to(
            where, self._precision.dtype, copy=True
        )
        self._transform = self._checked(transform)

    def _checked(self, transform: Transform | None) -> Transform | None:
        """Refuse any transform but the one that the net was trained with."""
        if transform is None:
            self._saved.require_no_transform()
            return None
        require(
            self._saved.has_transform,
            "This net was trained without a transform. Leave the argument out.",
        )
        device, dtype = self._mean.device, self._mean.dtype
        if isinstance(transform, nn.Module):
            transform = copy_of(transform).to(device, dtype)
        found = transform_fingerprints(Cloner(transform)(), self.config.crop_size, device, dtype)
        # Older checkpoints have fewer fingerprints, or none.
        stored = found | {k: each for k, each in self._saved.fingerprints.items() if k in found}
        require(
            not differing_parts(stored, found),
            "This net was trained with another transform. Pass the one that you passed to fit.",
        )
        return transform

    @overload
    def predict(
        self, image: AnyImage, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Prediction]: ...
    @overload
    def predict(
        self, image: ImageList, top: int = 5, *, exif_rotation: bool = True
    ) -> list[list[Prediction]]: ...
    def predict(
        self, image: AnyImage | ImageList, top: int = 5, *, exif_rotation: bool = True
    ) -> list[Any]:
        """The `top` most likely classes, best first. A list of images gives a list of those."""
        require(top >= 1, f"top={top} must be at least 1.")
        found = []
        for batch in _batches(image):
            pixels = torch.stack([self.read(each, exif_rotation=exif_rotation) for each in batch])
            found += [self.best(each, top) for each in self.log_probabilities(pixels)]
        return found[0] if is_one_image(image) else found

    def transform(self, image: AnyImage, *, exif_rotation: bool = True) -> Tensor:
        """What `load`'s net takes, 3×H×W on the CPU: the central crop minus the mean image.

        It has also been through the `transform` that this classifier was given, if any.
        """
        return (
            self.inputs(self.read(image, exif_rotation=exif_rotation)[None])[0].cpu().contiguous()
        )

    @without_tf32()
    def features(
        self,
        images: AnyImage | ImageList,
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
            inputs = [each if _is_an_input(each) else self.transform(each) for each in batch]
            outputs = activations(self._unfused_net, torch.stack(inputs).to(self._mean), names)
            for name, maps in narrowed(outputs, self.config, column, pool).items():
                found[name].append(maps.cpu())
        require(all(found.values()), "features needs at least one image.")
        return {name: torch.cat(parts).contiguous() for name, parts in found.items()}

    @cached_property
    def _unfused_net(self) -> nn.Module:
        """The fused layers of `net` do not show what lies between them."""
        return accelerate(
            self._saved.network().to(self._mean.device, torch.float32), kernels="plain"
        )

    def read(self, image: AnyImage, *, exif_rotation: bool = True) -> Tensor:
        """The central square as uint8 pixels, H×W×3."""
        return read_square(image, self.config, exif_rotation)

    def inputs(self, pixels: Tensor) -> Tensor:
        """The net's input for the central crops of `read`'s pixels, N×H×W×3."""
        crops = next(cut_views(pixels.to(self._mean.device), self.config.crop_size, views=1))
        return self._finish_inputs(subtract_mean(crops, self._mean))

    @without_tf32()
    def log_probabilities(self, pixels: Tensor) -> Tensor:
        """The classes' log-probabilities for `read`'s pixels, averaged over the views."""
        pixels, mean = pixels.to(self._mean.device), self._mean
        return log_probabilities(
            self.net,
            pixels,
            mean,
            self.views,
            self._saved.mirrors,
            self._precision,
            self._finish_inputs,
        )

    @torch.no_grad()
    def _finish_inputs(self, images: Tensor) -> Tensor:
        """A user's code gets PyTorch's usual memory format, on which `.view` works."""
        if self._transform is not None:
            images = transformed(self._transform, images.contiguous(), self._saved.step)
        return images.contiguous() if self._is_own_net else images

    def best(self, log_probabilities: Tensor, top: int = 5) -> list[Prediction]:
        """The `top` most likely classes, from one image's logarithms of probabilities."""
        found = log_probabilities[: len(self.classes)].topk(min(top, len(self.classes)))
        ids = [self.classes[label] for label in found.indices.tolist()]
        return [
            Prediction(each, class_name(each), probability)
            for each, probability in zip(ids, found.values.exp().tolist(), strict=True)
        ]


def _is_an_input(image: object) -> bool:
    return isinstance(image, Tensor) and image.is_floating_point()


def _batches(images: Any) -> Iterator[list[Any]]:
    rest = iter([images] if is_one_image(images) else images)
    while batch := list(islice(rest, BATCH)):
        yield batch
