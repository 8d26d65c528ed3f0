"""Section 4.1 on the device: from uint8 pixels, N×H×W×3, to what the net reads."""

from collections.abc import Iterator

import torch
from torch import Tensor

from alexnet.data.statistics import Statistics
from alexnet.errors import require_choice
from alexnet.seeds import generator

VIEWS = (1, 10)


def central_mean(mean: Tensor, crop_size: int) -> Tensor:
    """Every crop has the centre of the mean image subtracted, wherever the crop was taken."""
    start = (mean.shape[-1] - crop_size) // 2
    part = mean[None, :, start : start + crop_size, start : start + crop_size]
    return part.contiguous(memory_format=torch.channels_last)


def subtract_mean(pixels: Tensor, mean: Tensor) -> Tensor:
    return pixels.permute(0, 3, 1, 2).to(mean.dtype).sub_(mean)


def crop(pixels: Tensor, corners: Tensor, size: int) -> Tensor:
    """A square of each image. A row of `corners` has its top, its left, and whether to mirror."""
    top, left, mirror = corners[:, :, None].unbind(1)
    along = torch.arange(size, device=pixels.device)
    rows, columns = top + along, left + torch.where(mirror > 0, along.flip(0), along)
    images = torch.arange(len(pixels), device=pixels.device)
    return pixels[images[:, None, None], rows[:, :, None], columns[:, None, :]]


def net_input(pixels: Tensor, mean: Tensor, offsets: Tensor, divisor: Tensor) -> Tensor:
    """Subtract the mean, add the colour noise, and divide by `recipe.colour_divisor`."""
    # Repeat each RGB offset along the image's width, since a CPU adds long rows much faster.
    rows = offsets[:, None, None].repeat(1, 1, pixels.shape[2], 1).permute(0, 3, 1, 2)
    return subtract_mean(pixels, mean).add_(rows).div_(divisor)


def colour_offsets(
    statistics: Statistics, std: float, seed: int, step: int, batch_size: int
) -> Tensor:
    """The second form of augmentation: an RGB offset per image, along the principal components.

    The paper scales each component by its eigenvalue; the 2012 code, by the square root.
    """
    draws = torch.from_numpy(generator(seed, "colour", step).normal(0, std, (batch_size, 3)))
    return (draws * statistics.scales) @ statistics.components.double()


def cut_views(pixels: Tensor, crop_size: int, views: int, mirrors: bool = True) -> Iterator[Tensor]:
    """The centre; or the centre and the four corners, each also mirrored if the net `mirrors`."""
    require_choice("eval.views", views, VIEWS)
    far = pixels.shape[1] - crop_size
    places = [(far // 2, far // 2), (0, 0), (0, far), (far, 0), (far, far)]
    for top, left in places[:views]:
        crop = pixels[:, top : top + crop_size, left : left + crop_size]
        yield crop
        if views > 1 and mirrors:
            yield crop.flip(2)
