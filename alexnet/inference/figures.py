"""Section 6.1, qualitative evaluations: the paper's figures 3 and 4."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from alexnet.console import one_line, progress
from alexnet.data.augment import cut_views, subtract_mean
from alexnet.data.classes import class_name
from alexnet.data.dataset import Dataset, Images
from alexnet.inference.classifier import Classifier
from alexnet.inference.features import activations
from alexnet.model.filters import colourfulness, filter_sheets
from alexnet.reports.plots import new_figure, save_figure

NEIGHBOURS = 6
BATCH = 64


def draw_filters(conv1: Tensor, columns: int, path: Path, caption: str) -> list[float]:
    """Figure 3. Return how coloured each column is."""
    sheets, shares = filter_sheets(conv1, columns), colourfulness(conv1, columns)
    height, width = sheets[0].shape[:2]
    figure = new_figure(9, columns * (9 * height / width + 0.4) + 0.5)
    for column, axes in enumerate(figure.subplots(columns, squeeze=False).flat):
        axes.imshow(sheets[column], interpolation="nearest")
        axes.set_title(f"conv1, column {column}: colour share {shares[column]:.2f}")
        axes.set_axis_off()
    save_figure(figure, path, f"Colour share is 0 for grey filters and 0.67 for noise. {caption}")
    return shares


def draw_top5(
    classifier: Classifier, dataset: Dataset, chosen: NDArray[np.int64], path: Path, caption: str
) -> None:
    """Figure 4, left: images with their five best classes. The true one's bar is red."""
    pixels = _read(dataset.val, chosen)
    per_row = min(4, len(chosen))
    rows = -(-len(chosen) // per_row)
    figure = new_figure(2.6 * per_row, 3.8 * rows + 0.4)
    grid = figure.subplots(2 * rows, per_row, height_ratios=[2, 1] * rows, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for place, found in enumerate(classifier.log_probabilities(pixels)):
        row, column = divmod(place, per_row)
        picture, bars = grid[2 * row : 2 * row + 2, column]
        true_id = dataset.classes[dataset.val.labels[chosen[place]]]
        picture.imshow(pixels[place].numpy())
        picture.set_title(_label(true_id), parse_math=False)
        for rank, each in enumerate(classifier.best(found)):
            colour = "lightcoral" if each.id == true_id else "lightsteelblue"
            bars.barh(-rank, each.probability, color=colour)
            bars.text(0.01, -rank, _label(each.id), va="center", fontsize=9, parse_math=False)
            bars.text(0.99, -rank, f"{each.probability:.2f}", va="center", ha="right", fontsize=9)
        bars.set_xlim(0, 1)
    save_figure(figure, path, f"The true class is above each image, and its bar is red. {caption}")


def draw_neighbours(
    classifier: Classifier, dataset: Dataset, chosen: NDArray[np.int64], path: Path, caption: str
) -> None:
    """Figure 4, right: images, each with the training images nearest to it in fc7."""
    pixels = _read(dataset.val, chosen)
    nearest = nearest_images(classifier, pixels, dataset.train).tolist()
    figure = new_figure(1.5 * (1 + len(nearest[0])), 1.75 * len(chosen) + 0.5)
    grid = figure.subplots(len(chosen), 1 + len(nearest[0]), squeeze=False)
    for row, query, neighbours in zip(grid, chosen, nearest, strict=True):
        shown = [(dataset.val, query), *((dataset.train, index) for index in neighbours)]
        for axes, (images, index) in zip(row, shown, strict=True):
            axes.imshow(images.read(index))
            name = _label(dataset.classes[images.labels[index]], "\n")
            weight = "bold" if images is dataset.val else "normal"
            axes.set_title(name, fontsize=8, fontweight=weight, parse_math=False)
            axes.set_axis_off()
    save_figure(figure, path, f"Left: validation images. Right: their neighbours. {caption}")


def nearest_images(classifier: Classifier, queries: Tensor, images: Images) -> Tensor:
    """Per query, the indices at the least Euclidean distance. Only distances stay in memory."""
    targets, distances = _embed(classifier, queries), []
    with progress("Searching", len(images)) as bar:
        for start in range(0, len(images), BATCH):
            batch = _read(images, np.arange(start, min(start + BATCH, len(images))))
            distances.append(torch.cdist(targets, _embed(classifier, batch)).cpu())
            bar.advance(len(batch))
    return torch.cat(distances, 1).topk(min(NEIGHBOURS, len(images)), largest=False).indices


def _embed(classifier: Classifier, pixels: Tensor) -> Tensor:
    centre = next(cut_views(pixels, classifier.config.crop_size, views=1))
    images = subtract_mean(centre.to(classifier.mean.device), classifier.mean)
    *_, hidden, _ = classifier.config.layers or ("fc7", "fc8")
    return activations(classifier.net, images, [hidden])[hidden].flatten(1)


def _read(images: Images, indices: NDArray[np.int64]) -> Tensor:
    return torch.from_numpy(np.stack([images.read(index) for index in indices.tolist()]))


def _label(class_id: str, separator: str = " ") -> str:
    name = class_name(class_id)
    return one_line(name)[:26] if name == class_id else f"{name[:18]}{separator}({class_id})"
