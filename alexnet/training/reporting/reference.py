"""A curve to hold a run on ImageNet against. No log of the 2012 run survives, so a relative's."""

import csv
import functools
from importlib import resources
from typing import TYPE_CHECKING

import numpy as np

from alexnet.data.sources.imagenet import IMAGENET_COUNTS

if TYPE_CHECKING:
    from alexnet.training.reporting.events import Events

NAME = "CaffeNet (a relative, on another schedule)"
CREDIT = (
    "The reference curve is CaffeNet's, from Dmytro Mishkin's caffenet-benchmark. It is a relative "
    "of this net on another schedule: batch 256, and the rate ÷ 10 every 20 epochs."
)
EPOCHS_PER_RATE = 20
CHANCE = 99.9
MARGIN = 5  # points of top-1 error


@functools.cache
def reference_curve() -> dict[str, list[float]]:
    """The columns `epoch`, `top1_error`, `top5_error` and `loss`."""
    text = resources.files(__package__).joinpath("caffenet-validation.csv").read_text()
    rows = list(csv.DictReader(line for line in text.splitlines() if not line.startswith("#")))
    return {key: [float(row[key]) for row in rows] for key in rows[0]}


def plot(events: "Events", steps_per_epoch: int) -> None:
    """Give the curve to TensorBoard, under the tags of a run's own."""
    curve = reference_curve()
    events.add("text", "reference", CREDIT, 0)
    for key in curve.keys() - {"epoch"}:
        for epoch, value in zip(curve["epoch"], curve[key], strict=True):
            events.add("scalar", f"val/{key}", value, round(epoch * steps_per_epoch))


def is_whole_imagenet(train_images: float, val_images: int) -> bool:
    """An epoch drops its last partial batch, and a copy may lack a few unreadable images."""
    shares = train_images / IMAGENET_COUNTS["train"], val_images / IMAGENET_COUNTS["val"]
    return all(0.99 <= share <= 1 for share in shares)


def reference_error(epoch: float) -> float:
    """Top-1, in straight lines from chance through each epoch's, and level after the last."""
    curve = reference_curve()
    return float(np.interp(epoch, [0, *curve["epoch"]], [CHANCE, *curve["top1_error"]]))


def describe_lag(epoch: float, top1_error: float, rate_drops: int) -> str | None:
    """A warning, if the run is well behind where the reference was in half the time.

    A drop of the rate gains up to 7 points at once, so a run is not held to one yet to come.
    """
    then = min(epoch / 2, EPOCHS_PER_RATE * (rate_drops + 1))
    if top1_error <= reference_error(then) + MARGIN:
        return None
    return (
        f"The run is far behind the reference: its top-1 error is {top1_error:.1f}%, and {NAME} "
        f"was at about {reference_error(then):.0f}% by epoch {round(then, 2):g}. Unless this "
        "net is meant to be weaker, check the labels, the rate and the initialisation."
    )
