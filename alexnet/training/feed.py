"""A rank's share of each step: its images, their labels and its dropout masks, on its device."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from alexnet.data.augment import central_mean, colour_offsets, subtract_mean
from alexnet.data.dataset import Images
from alexnet.data.loader import load_batches
from alexnet.data.sampling import Sampler
from alexnet.data.statistics import Statistics
from alexnet.devices import Precision, to_device
from alexnet.parallel.single import Single
from alexnet.seeds import generator
from alexnet.training.config import RunConfig
from alexnet.training.schedule import Schedule


@dataclass
class Batch:
    images: Tensor  # centred, with colour noise
    labels: Tensor
    keep: list[Tensor]  # the dropout masks of fc6 and fc7


def feed(
    config: RunConfig,
    images: Images,
    statistics: Statistics,
    schedule: Schedule,
    strategy: Single,
    precision: Precision,
    steps: range,
) -> Generator[Batch, None, None]:
    model, recipe, size = config.model, config.recipe, config.train.batch_size
    sampler = Sampler(
        config.seed, len(images), size, images.size, model.crop_size, recipe.crops, recipe.mirrors
    )
    image_rows, logit_rows = strategy.image_rows(size), strategy.logit_rows(size)
    device, dtype = precision.device, precision.dtype
    mean = central_mean(statistics.mean, model.crop_size).to(device, dtype)
    requests = (sampler.request(step, image_rows) for step in steps)
    workers = config.data.workers

    with closing(load_batches(images, requests, workers, pin=device.type == "cuda")) as loaded:
        for step, crops in zip(steps, loaded, strict=True):
            offsets = colour_offsets(statistics, recipe.colour_noise, config.seed, step, size)
            pixels, offsets, labels, *keep = to_device(
                device,
                crops,
                offsets[image_rows].to(dtype),
                torch.from_numpy(images.labels[sampler.indices(step)[logit_rows]]),
                *(
                    dropout_mask(config, layer, step, logit_rows, strategy)
                    for layer in ("fc6", "fc7")
                ),
            )
            centred = subtract_mean(pixels, mean)
            if schedule.has_colour_noise(step):
                # A whole row of offsets, since a CPU adds slowly three values at a time.
                rows = offsets[:, None, None].repeat(1, 1, model.crop_size, 1).permute(0, 3, 1, 2)
                centred.add_(rows).div_(recipe.colour_divisor)
            yield Batch(centred, labels, keep)


def dropout_mask(config: RunConfig, layer: str, step: int, rows: slice, strategy: Single) -> Tensor:
    """Section 4.2: this rank's rows and units of one draw for the whole batch and layer."""
    width = getattr(config.model.widths, layer)
    draws = generator(config.seed, f"dropout in {layer}", step).bit_generator
    # Four 16-bit draws per raw word: drawing floats would take longer than a GPU's whole step.
    words = draws.random_raw((rows.stop, -(-width // 4)))
    own = words.view(np.uint16)[rows, strategy.units(width)]
    return torch.from_numpy(own >= round(config.model.dropout * 2**16))
