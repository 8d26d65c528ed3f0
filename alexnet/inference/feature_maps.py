"""What each convolution makes of one photograph, column by column."""

import math
from pathlib import Path

import torch
from torch import Tensor
from torchvision.utils import make_grid

from alexnet.checkpoint import Checkpoint
from alexnet.data.augment import central_mean, cut_views, subtract_mean
from alexnet.inference.features import activations
from alexnet.reports.plots import new_figure, save_figure

GAP = torch.nan  # drawn as the background


def feature_maps(saved: Checkpoint, crop: Tensor) -> dict[str, Tensor]:
    """Return each convolution's C×H×W activations for a uint8 crop."""
    net = saved.network().float()
    image = subtract_mean(crop[None], central_mean(saved.mean, net.config.crop_size).float())
    return {name: maps[0] for name, maps in activations(net, image, [*net.config.sides]).items()}


def draw_feature_maps(saved: Checkpoint, pixels: Tensor, folder: Path, caption: str) -> None:
    """A picture per convolution: the photograph, and a sheet of maps for each column."""
    model = saved.model_config
    crop = next(cut_views(pixels[None], model.crop_size, views=1))[0]
    for name, maps in feature_maps(saved, crop).items():
        figure = new_figure(2.2 + 5.5 * model.columns, 6.3)
        photograph, *panels = figure.subplots(
            1, 1 + model.columns, width_ratios=[2] + [5] * model.columns
        )
        photograph.imshow(crop.numpy())
        for column, (axes, own) in enumerate(zip(panels, maps.chunk(model.columns), strict=True)):
            axes.imshow(_sheet(own).numpy(), cmap="magma", vmax=1, interpolation="nearest")
            count, height, width = own.shape
            axes.set_title(f"{name}, column {column}: {count} maps of {height}×{width}")
        for axes in figure.axes:
            axes.set_axis_off()
        note = "After the activation function, before any norm or pool; each map to its own peak."
        save_figure(figure, folder / f"{name}.png", f"{note} {caption}")


def _sheet(maps: Tensor) -> Tensor:
    scaled = maps / maps.abs().amax((1, 2), keepdim=True).clamp(min=1e-12)
    per_row = math.ceil(math.sqrt(len(maps)))
    sheet: Tensor = make_grid(scaled[:, None], per_row, padding=1, pad_value=GAP)[0]
    return sheet
