"""The published errors on the ILSVRC-2012 validation set, by protocol."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Any

from alexnet.data.classes import imagenet_classes
from alexnet.data.imagenet import IMAGENET_COUNTS
from alexnet.model.config import ModelConfig

FULL_WIDTHS = (96, 256, 384, 384, 256, 0, 4096, 4096)

# (variants, nets, views): the paper's table 2, and the notes in the authors' code.
PUBLISHED = {
    (("plain",), 1, 10): ("AlexNet, 10 views", 40.66, 18.21),
    (("plain",), 1, 1): ("AlexNet, 1 view", 42.34, 19.58),
    (("no normalisation",), 1, 10): ("AlexNet without normalisation, 10 views", 42.03, 19.36),
    (("no overlap",), 1, 10): ("AlexNet with 2×2 pooling, 10 views", 41.06, 18.51),
    (("plain",), 5, 10): ("5 nets averaged, 10 views", 38.1, 16.4),
    (("conv6",), 1, 10): ("conv6, pre-trained on more data, 10 views", 39.0, 16.6),
    (("conv6", "plain"), 7, 10): ("7 nets, 2 of them pre-trained, 10 views", 36.7, 15.4),
}


def published_errors(
    models: Sequence[ModelConfig], views: int, classes: Sequence[str], images: int
) -> dict[str, Any] | None:
    """None for any other data set, however close, and for a protocol that nobody published."""
    if images != IMAGENET_COUNTS["val"] or list(classes) != list(imagenet_classes()):
        return None
    variants = tuple(sorted(set(map(_variant, models))))
    found = PUBLISHED.get((variants, len(models), views))
    return found and dict(zip(("protocol", "top1_error", "top5_error"), found, strict=True))


def _variant(model: ModelConfig) -> str:
    widths = astuple(model.widths)
    frame = (*widths[:5], 0, *widths[6:]), model.columns, model.crop_size, model.activation
    changes = {
        "unpublished": frame != (FULL_WIDTHS, 2, 224, "relu")
        or model.dropout != 0.5
        or model.batch_norm,
        "a relative": bool(model.relative_keys),
        "conv6": model.widths.conv6 > 0,
        "no normalisation": not model.normalisation,
        "no overlap": not model.overlapping_pooling,
    }
    return ", ".join(change for change, made in changes.items() if made) or "plain"
