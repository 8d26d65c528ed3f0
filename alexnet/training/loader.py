"""A rank's share of each step: its images, their labels and its dropout masks, on its device."""

from collections.abc import Generator
from contextlib import closing
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from alexnet.custom.parts import NO_PARTS, Parts, transformed
from alexnet.data.augment import central_mean, colour_offsets, crop, net_input
from alexnet.data.loader import fill, load_ahead
from alexnet.data.packs.pack import Images
from alexnet.data.sampling import Sampler, uncropped
from alexnet.data.statistics import Statistics
from alexnet.kernels.acceleration import choose_kernels
from alexnet.kernels.fused_input import cropped_net_input, input_kernel_works
from alexnet.model.precision import DTYPES, Precision
from alexnet.parallel.context import ParallelContext
from alexnet.seeds import generator, seed_globals, seeded_globals
from alexnet.system.devices import to_device
from alexnet.training.config import RunConfig
from alexnet.training.decoding import SharedDecoding
from alexnet.training.schedule import Schedule
from alexnet.training.step import Batch

ALIGNMENT = 16  # bytes; a GPU's widest load
IMAGE_PARTS = {"augment", "transform"}


class StagingLayout:
    """Several tensors in one block of memory, which reach the device in one copy."""

    def __init__(self, **fields: tuple[torch.dtype, tuple[int, ...]]) -> None:
        self._fields, self.size = {}, 0
        for name, (dtype, shape) in fields.items():
            length = prod(shape) * dtype.itemsize
            self._fields[name] = slice(self.size, self.size + length), dtype, shape
            self.size += length + -length % ALIGNMENT

    def arrays(self, buffer: Tensor) -> dict[str, NDArray[Any]]:
        content = buffer.numpy()  # each call of torch's would hand the GIL over
        return {
            name: content[span].view(str(dtype).removeprefix("torch.")).reshape(shape)
            for name, (span, dtype, shape) in self._fields.items()
        }

    def tensors(self, buffer: Tensor) -> dict[str, Tensor]:
        return {
            name: buffer[span].view(dtype).view(shape)
            for name, (span, dtype, shape) in self._fields.items()
        }


def mixup_partners(batch_size: int) -> NDArray[np.int64]:
    """The batch is shuffled, so neighbours are random pairs. A row left over pairs with itself."""
    return (np.arange(batch_size) ^ 1).clip(max=batch_size - 1)


class TrainLoader:
    """Threads draw all that a step needs into one staging buffer, and the device unpacks it."""

    def __init__(
        self,
        config: RunConfig,
        images: Images,
        statistics: Statistics,
        schedule: Schedule,
        context: ParallelContext,
        precision: Precision,
        parts: Parts = NO_PARTS,
    ) -> None:
        self._config, self._images, self._statistics = config, images, statistics
        self._schedule, self.precision, self._parts = schedule, precision, parts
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
        own, self._logit_rows = range(size)[context.image_rows(size)], context.logit_rows(size)
        first, end = own.start, own.stop
        if own and recipe.mixup:  # a rank also loads its images' partners
            first, end = first - first % 2, min(end + end % 2, size)
        self._image_rows = slice(first, end)
        self._own_rows = slice(own.start - first, own.stop - first)
        self._partners = mixup_partners(size)
        self._loaded_partners = torch.from_numpy(self._partners[first:end] - first).to(device)
        self._masks = {f"mask{i}": each for i, each in enumerate(context.dropout_masks(size))}
        self._mean = central_mean(statistics.mean, model.crop_size).to(device, dtype)
        kernels = choose_kernels(config.train.kernels, device.type, dtype)
        # The kernel writes half precision, which the user's code may not take.
        is_ours = context.plan.trace.is_built_in and not parts.functions.keys() & IMAGE_PARTS
        self.is_fused = is_ours and kernels == "triton"
        if self.is_fused:
            self.is_fused = input_kernel_works(self._mean, images.size, DTYPES[precision.name])
        # Cropping and mirroring cost a GPU almost nothing, and the threads a third more time.
        self._crops_on_device = self.is_fused or (device.type == "cuda" and parts.augment is None)

        rows, labels = len(range(size)[self._image_rows]), len(range(size)[self._logit_rows])
        # The user's `augment` runs on the host, and sees all of a rank's images.
        self._decoding = SharedDecoding(images, context, config.data.workers, parts.augment is None)
        decoded = self._decoding.part_size(rows)
        side = images.size if self._crops_on_device else model.crop_size
        self.pixel_bytes_sent = (self._decoding.ranks.size - 1) * decoded * side * side * 3
        self._layout = StagingLayout(
            pixels=(torch.uint8, (decoded, side, side, 3)),
            corners=(torch.int32, (rows, 3)),
            offsets=(dtype, (rows, 3)),
            divisor=(dtype, ()),
            labels=(torch.int64, (labels, 2 if recipe.mixup else 1)),
            mixup_weight=(dtype, ()),
            **{name: (torch.bool, mask.shape) for name, mask in self._masks.items()},
        )

    def buffers(self, steps: range) -> Generator[Tensor, None, None]:
        """Each step's buffer, on the device. Closing this stops the threads."""
        device, workers = self.precision.device, self._decoding.workers
        drawn = load_ahead(self._draw, steps, self._images, workers, pin=device.type == "cuda")
        with closing(drawn):
            for step, buffer in zip(steps, drawn, strict=True):
                if self._parts.augment is not None:
                    self._augment(self._layout.tensors(buffer)["pixels"], step)
                yield to_device(device, buffer)[0]

    def unpack(self, buffer: Tensor, step: int = 1) -> Batch:
        """`step` counts from 1, and is for the user's transform."""
        fields = self._layout.tensors(buffer)
        corners = fields["corners"]
        pixels = self._decoding.join(fields["pixels"], len(corners))
        offsets, divisor = fields["offsets"], fields["divisor"]
        if self.is_fused:
            dtype = DTYPES[self.precision.name]
            images = cropped_net_input(pixels, corners, self._mean, offsets, divisor, dtype)
        else:
            if self._crops_on_device:
                pixels = crop(pixels, corners, self._config.model.crop_size)
            images = net_input(pixels, self._mean, offsets, divisor)
        images = transformed(self._parts.transform, images, step)
        weight = fields["mixup_weight"] if self._config.recipe.mixup else None
        if weight is not None:
            images = images.lerp_(images[self._loaded_partners], (1 - weight).to(images.dtype))
        masks = [fields[name] for name in self._masks]
        return Batch(images[self._own_rows], fields["labels"], masks, weight)

    def _draw(self, step: int) -> Tensor:
        config, recipe = self._config, self._config.recipe
        pin = self.precision.device.type == "cuda"
        buffer = torch.empty(self._layout.size, dtype=torch.uint8, device="cpu", pin_memory=pin)
        fields = self._layout.arrays(buffer)
        crops = self._sampler.request(step, self._image_rows)
        whole = uncropped(crops.indices, self._images.size)
        wanted = whole if self._crops_on_device else crops
        fill(fields["pixels"], self._images, self._decoding.own_part(wanted))
        fields["corners"][...] = np.stack([crops.top, crops.left, crops.mirror], axis=1)
        fields["offsets"][...], fields["divisor"][...] = 0, 1
        if self._schedule.has_colour_noise(step):
            std, size = recipe.colour_noise, config.train.batch_size
            offsets = colour_offsets(self._statistics, std, config.seed, step, size)
            fields["offsets"][...] = offsets.numpy()[self._image_rows]
            fields["divisor"][...] = recipe.colour_divisor
        labels = self._images.labels[self._sampler.indices(step), None]
        if recipe.mixup:
            weight = generator(config.seed, "mixup", step).beta(recipe.mixup, recipe.mixup)
            fields["mixup_weight"][...] = max(weight, 1 - weight)
            labels = np.hstack([labels, labels[self._partners]])
        fields["labels"][...] = labels[self._logit_rows]
        for name, mask in self._masks.items():
            fields[name][...] = mask.draw(config.seed, step)
        return buffer

    def _augment(self, pixels: Tensor, step: int) -> None:
        """This runs on the training thread, since all threads share the global generators."""
        seed = self._config.seed
        with seeded_globals(generator(seed, "augment"), pixels.device):
            for place, image in enumerate(pixels.permute(0, 3, 1, 2), self._image_rows.start):
                seed_globals(generator(seed, "augment", step, place), pixels.device)
                image.copy_(self._parts.augmented(image.contiguous()))
