"""A rank's share of each step: its images, their labels and its dropout masks, on its device."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alexnet.data.augment import central_mean, centre, colour_offsets, crop, crop_and_centre
from alexnet.data.dataset import Images
from alexnet.data.loader import fill, load_ahead
from alexnet.data.sampling import Sampler, uncropped
from alexnet.data.statistics import Statistics
from alexnet.devices import DTYPES, Precision, to_device
from alexnet.errors import fall_back
from alexnet.model.acceleration import choose_kernels
from alexnet.parallel._placement import Placement
from alexnet.seeds import generator
from alexnet.training._parcel import Parcel
from alexnet.training.config import RunConfig
from alexnet.training.schedule import Schedule


@dataclass
class Batch:
    images: Tensor  # centred, with colour noise
    labels: Tensor
    keep: list[Tensor]  # the dropout masks of fc6 and fc7


class Feed:
    """Threads draw all that a step needs into one buffer, and the device unpacks it."""

    def __init__(
        self,
        config: RunConfig,
        images: Images,
        statistics: Statistics,
        schedule: Schedule,
        strategy: Placement,
        precision: Precision,
    ) -> None:
        self._config, self._images, self._statistics = config, images, statistics
        self._schedule, self._strategy, self._precision = schedule, strategy, precision
        model, recipe, size = config.model, config.recipe, config.train.batch_size
        device, dtype = precision.device, precision.dtype
        self._sampler = Sampler(
            config.seed,
            len(images),
            size,
            images.size,
            model.crop_size,
            recipe.crops,
            recipe.mirrors,
        )
        self._image_rows, self._logit_rows = strategy.image_rows(size), strategy.logit_rows(size)
        self._mean = central_mean(statistics.mean, model.crop_size).to(device, dtype)
        kernels = choose_kernels(config.train.kernels, device.type, dtype)
        self.is_fused = kernels == "triton" and self._kernel_passes()
        # A GPU crops and mirrors for nothing, where the threads would need a third more time.
        self._crops_on_device = self.is_fused or device.type == "cuda"

        rows, labels = len(range(size)[self._image_rows]), len(range(size)[self._logit_rows])
        side = images.size if self._crops_on_device else model.crop_size
        fc6, fc7 = (len(range(n)[strategy.units(n)]) for n in (model.widths.fc6, model.widths.fc7))
        self._parcel = Parcel(
            pixels=(torch.uint8, (rows, side, side, 3)),
            corners=(torch.int32, (rows, 3)),
            offsets=(dtype, (rows, 3)),
            divisor=(dtype, ()),
            labels=(torch.int64, (labels,)),
            fc6=(torch.bool, (labels, fc6)),
            fc7=(torch.bool, (labels, fc7)),
        )

    def parcels(self, steps: range) -> Generator[Tensor, None, None]:
        """Each step's buffer, on the device. Closing this stops the threads."""
        device, workers = self._precision.device, self._config.data.workers
        drawn = load_ahead(self._draw, steps, self._images, workers, pin=device.type == "cuda")
        with closing(drawn):
            for parcel in drawn:
                yield to_device(device, parcel)[0]

    def unpack(self, parcel: Tensor) -> Batch:
        parts = self._parcel.on_device(parcel)
        pixels, corners = parts["pixels"], parts["corners"]
        offsets, divisor = parts["offsets"], parts["divisor"]
        if self.is_fused:
            dtype = DTYPES[self._precision.name]
            images = crop_and_centre(pixels, corners, self._mean, offsets, divisor, dtype)
        else:
            if self._crops_on_device:
                pixels = crop(pixels, corners, self._config.model.crop_size)
            images = centre(pixels, self._mean, offsets, divisor)
        return Batch(images, parts["labels"], [parts["fc6"], parts["fc7"]])

    def _draw(self, step: int) -> Tensor:
        config, recipe = self._config, self._config.recipe
        parcel, parts = self._parcel.on_host(pin=self._precision.device.type == "cuda")
        crops = self._sampler.request(step, self._image_rows)
        whole = uncropped(crops.indices, self._images.size)
        fill(parts["pixels"], self._images, whole if self._crops_on_device else crops)
        parts["corners"][...] = np.stack([crops.top, crops.left, crops.mirror], axis=1)
        parts["offsets"][...], parts["divisor"][...] = 0, 1
        if self._schedule.has_colour_noise(step):
            std, size = recipe.colour_noise, config.train.batch_size
            offsets = colour_offsets(self._statistics, std, config.seed, step, size)
            parts["offsets"][...] = offsets.numpy()[self._image_rows]
            parts["divisor"][...] = recipe.colour_divisor
        parts["labels"][...] = self._images.labels[self._sampler.indices(step)[self._logit_rows]]
        for layer in ("fc6", "fc7"):
            keep = dropout_mask(config, layer, step, self._logit_rows, self._strategy)
            parts[layer][...] = keep.numpy()
        return parcel

    def _kernel_passes(self) -> bool:
        mean, side = self._mean, self._images.size
        size, dtype = mean.shape[-1], DTYPES[self._precision.name]
        draws = generator(0, "input check")
        pixels = torch.from_numpy(draws.integers(0, 256, (2, side, side, 3), np.uint8))
        corners = torch.tensor([[side - size, 0, 0], [0, side - size, 1]], dtype=torch.int32)
        pixels, corners = pixels.to(mean.device), corners.to(mean.device)
        offsets, divisor = mean.new_tensor(draws.normal(0, 20, (2, 3))), mean.new_tensor(1.1)
        with fall_back("the Triton kernel for the input"):
            found = crop_and_centre(pixels, corners, mean, offsets, divisor, dtype)
            expected = centre(crop(pixels, corners, size), mean, offsets, divisor)
            if not torch.allclose(found.float(), expected, rtol=0.01, atol=0.01):
                raise ArithmeticError("the output differs from the plain operations'")
            return True
        return False


def feed(
    config: RunConfig,
    images: Images,
    statistics: Statistics,
    schedule: Schedule,
    strategy: Placement,
    precision: Precision,
    steps: range,
) -> Generator[Batch, None, None]:
    source = Feed(config, images, statistics, schedule, strategy, precision)
    with closing(source.parcels(steps)) as parcels:
        yield from map(source.unpack, parcels)


def dropout_mask(
    config: RunConfig, layer: str, step: int, rows: slice, strategy: Placement
) -> Tensor:
    """Section 4.2: this rank's rows and units of one draw for the whole batch and layer."""
    width = getattr(config.model.widths, layer)
    draws = generator(config.seed, f"dropout in {layer}", step).bit_generator
    # Four 16-bit draws per raw word: drawing floats would take longer than a GPU's whole step.
    words = draws.random_raw((rows.stop, -(-width // 4)))
    own = words.view(np.uint16)[rows, strategy.units(width)]
    return torch.from_numpy(own >= round(config.model.dropout * 2**16))
