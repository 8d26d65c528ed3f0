"""Section 6.1, qualitative evaluations: the paper's figures 3 and 4, and a look into the layers."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.utils import make_grid

from alexnet.data.augment import cut_views
from alexnet.data.classes import match_classes
from alexnet.data.dataset import Dataset
from alexnet.data.loader import in_batches, stacked
from alexnet.data.packs.pack import Images
from alexnet.errors import require
from alexnet.inference.classifier import BATCH, Classifier
from alexnet.inference.features import last_hidden_layer
from alexnet.model.filters import colourfulness, filter_sheets
from alexnet.model.receptive_fields import receptive_fields
from alexnet.model.tracing import trace_alexnet
from alexnet.reports.plots import class_label, new_figure, save_figure

NEIGHBOURS = 6
PATCHES, PATCH_SIDE = 9, 48  # for each unit, and the pixels that each is drawn with
UNITS_PER_ROW = 8


def draw_filters(conv1s: Mapping[str, Tensor], columns: int, path: Path, caption: str) -> None:
    """Figure 3, from conv1's weights by their title. Of several nets, each gets a row."""
    sheets = {
        f"{title}, column {column}: colour share {colourfulness(conv1, columns)[column]:.2f}": sheet
        for title, conv1 in conv1s.items()
        for column, sheet in enumerate(filter_sheets(conv1, columns))
    }
    across = columns if len(conv1s) > 1 else 1
    rows, (height, width, _) = len(sheets) // across, next(iter(sheets.values())).shape
    inches = min(9 / across / width, 0.07)  # for each of a filter's pixels
    figure = new_figure(9, rows * (inches * height + 0.4) + 0.5)
    grid = figure.subplots(rows, across, squeeze=False)
    for axes, (title, sheet) in zip(grid.flat, sheets.items(), strict=True):
        axes.imshow(sheet, interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    save_figure(figure, path, f"Colour share is 0 for grey filters and 0.67 for noise. {caption}")


def draw_feature_maps(
    classifier: Classifier, pixels: Tensor, folder: Path, ending: str, caption: str
) -> None:
    """A picture for each convolution: the photograph, and a sheet of maps for each column."""
    config = classifier.config
    crop = next(cut_views(pixels[None], config.crop_size, views=1))[0]
    per_row = min(config.columns, 4)
    rows, side = math.ceil(config.columns / per_row), 5.5 if per_row <= 2 else 3.2
    for name, maps in classifier.features(classifier.inputs(pixels[None]), [*config.sides]).items():
        figure = new_figure(2.2 + side * per_row, 1 + side * rows)
        grid = figure.subplots(
            rows, 1 + per_row, width_ratios=[2] + [side] * per_row, squeeze=False
        )
        grid[0, 0].imshow(crop.numpy())
        grid[0, 0].set_title("The net's input")
        for column, own in enumerate(maps[0].chunk(config.columns)):
            scaled = own / own.abs().amax((1, 2), keepdim=True).clamp(min=1e-12)
            sheet = make_grid(scaled[:, None], math.ceil(len(own) ** 0.5), 1, pad_value=torch.nan)
            axes = grid[:, 1:].flat[column]
            lowest = -1 if config.activation == "tanh" else 0
            axes.imshow(sheet[0].numpy(), "magma", vmin=lowest, vmax=1, interpolation="nearest")
            axes.set_title(f"Column {column}: {len(own)} maps of {own.shape[1]}×{own.shape[2]}")
        for axes in grid.flat:
            axes.set_axis_off()
        figure.suptitle(f"Where each unit of {name} responds: bright is strong, and black is weak")
        note = "Maps are taken before any norm or pool, and each is scaled to its own peak."
        save_figure(figure, folder / f"{name}.{ending}", f"{note} {caption}")


def draw_patches(
    classifier: Classifier, images: Images, layer: str, path: Path, caption: str
) -> None:
    """For each column a sheet of its units, and for each unit a square of patches."""
    patches, columns = strongest_patches(classifier, images, layer), classifier.config.columns
    units = len(patches) // columns
    per_row = min(units, UNITS_PER_ROW if len(patches) <= 128 else 2 * UNITS_PER_ROW)
    rows, inches = math.ceil(units / per_row), 1.45
    figure = new_figure(max(8, inches * per_row), columns * (1.1 * inches * rows + 0.4) + 1)
    for column, axes in enumerate(figure.subplots(columns, squeeze=False).flat):
        for place in range(units):
            unit, (row, left) = column * units + place, divmod(place, per_row)
            tile = make_grid(patches[unit], math.isqrt(PATCHES), 1, pad_value=0)
            top = 1.1 * row
            axes.imshow(tile.permute(1, 2, 0).numpy(), extent=(left, left + 0.93, top + 0.93, top))
            axes.text(left, top - 0.02, f"unit {unit}", fontsize=8)
        axes.set(xlim=(0, per_row), ylim=(1.1 * rows - 0.1, -0.15))
        axes.set_title(f"Column {column}", fontweight="bold")
        axes.set_axis_off()
    figure.suptitle(f"The {PATCHES} image patches that excite each unit of {layer} most")
    note = (
        "A patch is all that a unit sees at one position. Each is from another of the "
        f"{len(images):,} validation images, the strongest first. Grey lies outside the image. "
        "A unit with fewer patches responds to no more of the images."
    )
    save_figure(figure, path, f"{note} {caption}")


def strongest_patches(classifier: Classifier, images: Images, layer: str) -> Tensor:
    """For each unit, what it sees where it responds most: units × PATCHES × 3×H×W, as uint8."""
    config, seen = classifier.config, 0
    peaks = places = torch.empty(0)  # the best so far; a place is an image and a position in it
    side = config.sides[layer]
    for pixels in in_batches(images, BATCH, "Searching for patches"):
        maps = classifier.features(classifier.inputs(pixels), [layer])[layer]
        values, positions = maps.flatten(2).max(2)
        positions += side**2 * torch.arange(seen, seen + len(pixels))[:, None]
        peaks, kept = torch.cat([peaks, values]).topk(min(PATCHES, seen + len(pixels)), dim=0)
        places, seen = torch.cat([places.long(), positions]).gather(0, kept), seen + len(pixels)

    size, stride, margin = receptive_fields(config, trace_alexnet(config, 2))[layer]
    patches = torch.full((peaks.shape[1], PATCHES, 3, PATCH_SIDE, PATCH_SIDE), 255).byte()
    for rank, unit in (peaks > 0).nonzero().tolist():
        image, row, column = np.unravel_index(int(places[rank, unit]), (len(images), side, side))
        crop = next(cut_views(stacked(images, [int(image)]), config.crop_size, views=1))
        padded = F.pad(crop.permute(0, 3, 1, 2), (margin, size) * 2, value=128)
        patch = padded[..., row * stride :, column * stride :][..., :size, :size]
        patches[unit, rank] = F.interpolate(patch, PATCH_SIDE, mode="bilinear", antialias=True)[0]
    return patches


def draw_mistakes(
    classifier: Classifier, dataset: Dataset, count: int, path: Path, caption: str
) -> None:
    """The validation images with the highest loss. Wrong labels tend to be among them."""
    outputs = match_classes(dataset.classes, classifier.classes, dataset.aliases)
    labels = torch.tensor([-1 if each is None else each for each in outputs])[dataset.val.labels]
    require(
        (labels >= 0).all(),
        "The net does not know all the classes of these images, so they have no loss.\n"
        "Choose the classes with data.classes, or leave mistakes out of figures.",
    )
    batches = zip(
        in_batches(dataset.val, BATCH, "Searching for mistakes"), labels.split(BATCH), strict=True
    )
    losses = torch.cat(
        [F.nll_loss(classifier.log_probabilities(x).cpu(), y, reduction="none") for x, y in batches]
    )
    chosen = losses.topk(min(count, len(losses))).indices.tolist()
    title = f"Of {len(losses):,} images, those with the highest loss"
    draw_top5(classifier, dataset, chosen, path, caption, title)


def draw_top5(
    classifier: Classifier,
    dataset: Dataset,
    chosen: Sequence[int],
    path: Path,
    caption: str,
    title: str = "The five most probable classes",
) -> None:
    """Figure 4, left: images with their five best classes. The true one's bar is red."""
    pixels = stacked(dataset.val, chosen)
    outputs = match_classes(dataset.classes, classifier.classes, dataset.aliases)
    per_row = min(4, len(chosen))
    rows = math.ceil(len(chosen) / per_row)
    figure = new_figure(max(5.5, 2.6 * per_row), 3.8 * rows + 0.8)
    grid = figure.subplots(2 * rows, per_row, height_ratios=[2, 1] * rows, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for place, found in enumerate(classifier.log_probabilities(pixels)):
        row, column = divmod(place, per_row)
        picture, bars = grid[2 * row : 2 * row + 2, column]
        label = dataset.val.labels[chosen[place]]
        picture.imshow(pixels[place].numpy())
        picture.set_title(class_label(dataset.classes[label]), parse_math=False)
        for rank, each in enumerate(classifier.best(found)):
            is_true = classifier.classes.index(each.id) == outputs[label]
            bars.barh(-rank, each.probability, color="lightcoral" if is_true else "lightsteelblue")
            style = {"va": "center", "fontsize": 9, "color": "darkred" if is_true else "black"}
            bars.text(0.01, -rank, class_label(each.id), style, parse_math=False)
            bars.text(0.99, -rank, f"{each.probability:.0%}", style, ha="right")
        bars.set_xlim(0, 1)
    figure.suptitle(title)
    note = "The true class stands above each image. If it is among the five, it is red there."
    save_figure(figure, path, f"{note} {caption}")


def draw_neighbours(
    classifier: Classifier, dataset: Dataset, chosen: Sequence[int], path: Path, caption: str
) -> None:
    """Figure 4, right: images, each with the training images nearest to it in fc7."""
    nearest = nearest_images(classifier, stacked(dataset.val, chosen), dataset.train).tolist()
    figure = new_figure(1.5 * (1 + NEIGHBOURS), 1.75 * len(chosen) + 0.9)
    grid = figure.subplots(len(chosen), 1 + len(nearest[0]), squeeze=False)
    for row, query, neighbours in zip(grid, chosen, nearest, strict=True):
        shown = [(dataset.val, query), *((dataset.train, index) for index in neighbours)]
        for axes, (images, index) in zip(row, shown, strict=True):
            axes.imshow(images.read(index))
            name = class_label(dataset.classes[images.labels[index]])
            weight = "bold" if images is dataset.val else "normal"
            axes.set_title(name, fontsize=8, fontweight=weight, parse_math=False)
            axes.set_axis_off()
    figure.suptitle("Each row: a validation image, then the training images that are most like it")
    note = "Likeness is the Euclidean distance between the activations of the last hidden layer."
    save_figure(figure, path, f"{note} {caption}")


def nearest_images(classifier: Classifier, queries: Tensor, images: Images) -> Tensor:
    """For each query, the indices of the nearest images. Only distances stay in memory."""
    hidden = last_hidden_layer(classifier.config)

    def embed(pixels: Tensor) -> Tensor:
        return classifier.features(classifier.inputs(pixels), [hidden])[hidden].flatten(1)

    targets, batches = embed(queries), in_batches(images, BATCH, "Searching for neighbours")
    distances = torch.cat([torch.cdist(targets, embed(pixels)) for pixels in batches], 1)
    return distances.topk(min(NEIGHBOURS, len(images)), largest=False).indices
