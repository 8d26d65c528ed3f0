"""The formulas, transcribed slowly and literally: a column, a position and a channel at a time.

It shares no code and no constants with the package, and calls no convolution or pooling routine.
"""

import math

import torch


def convolve(x, weight, bias, stride=1, padding=0):
    """The output size is rounded up; what a window covers outside the image counts as zero."""
    size, side = weight.shape[-1], x.shape[-1]
    count = math.ceil((side + 2 * padding - size) / stride) + 1

    def at(row, column):
        top, left = row * stride - padding, column * stride - padding
        window = x[:, :, max(top, 0) : top + size, max(left, 0) : left + size]
        kernel = weight[:, :, max(-top, 0) : side - top, max(-left, 0) : side - left]
        return window.flatten(1) @ kernel.flatten(1).T + bias

    return grid(at, count)


def grid(at, count):
    rows = [torch.stack([at(row, column) for column in range(count)], -1) for row in range(count)]
    return torch.stack(rows, -2)


def pool(x, size):
    def at(row, column):
        return x[:, :, 2 * row : 2 * row + size, 2 * column : 2 * column + size].amax((2, 3))

    return grid(at, (x.shape[-1] - size) // 2 + 1)


def lrn(x, alpha):
    channels = [
        x[:, i] / (2 + alpha * (x[:, max(0, i - 2) : i + 3] ** 2).sum(1)) ** 0.75
        for i in range(x.shape[1])
    ]
    return torch.stack(channels, 1)


def spatial_norm(x):
    def at(row, column):
        window = x[:, :, max(0, row - 2) : row + 3, max(0, column - 2) : column + 3]
        return x[:, :, row, column] / (1 + 0.001 / 25 * (window**2).sum((2, 3))) ** 0.75

    return grid(at, x.shape[-1])


def logits(weights, images, preset, keep=None, columns=2, f=torch.relu, norm=True, window=3):
    """`keep` holds the masks of fc6 and fc7 in training, and is None in evaluation."""

    def own(layer, column):
        return [weights[f"{layer}.{kind}"].chunk(columns)[column] for kind in ("weight", "bias")]

    def lower(column):
        x = convolve(images, *own("conv1", column), stride=4)
        if not norm:
            x = pool(f(x), window)
            return pool(f(convolve(x, *own("conv2", column), padding=2)), window)
        if preset == "paper":
            x = pool(lrn(f(x), 1e-4), window)
            return pool(lrn(f(convolve(x, *own("conv2", column), padding=2)), 1e-4), window)
        x = f(pool(lrn(x, 1e-4 / 5), window))
        x = lrn(f(convolve(x, *own("conv2", column), padding=2)), 1e-4 / 5)
        return pool(spatial_norm(x), window)

    def upper(column, both):
        x = f(convolve(both, *own("conv3", column), padding=1))
        x = f(convolve(x, *own("conv4", column), padding=1))
        return pool(f(convolve(x, *own("conv5", column), padding=1)), window)

    def sixth(column, both):
        return f(convolve(both, *own("conv6", column), padding=1))

    def hidden(column, both, layer, mask):
        weight, bias = own(layer, column)
        return f(both @ weight.T + bias) * (0.5 if mask is None else mask.chunk(columns, 1)[column])

    def across(layers, *arguments):
        return torch.cat([layers(column, *arguments) for column in range(columns)], 1)

    x = across(upper, across(lower))
    if "conv6.weight" in weights:
        x = across(sixth, x)
    x = across(hidden, x.flatten(1), "fc6", keep and keep[0])
    x = across(hidden, x, "fc7", keep and keep[1])
    return x @ weights["fc8.weight"].T + weights["fc8.bias"]
