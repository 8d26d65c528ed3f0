"""From each image's prediction to the errors, their tables and the confusion matrix."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alexnet.custom.fingerprints import differing_parts
from alexnet.data.classes import class_name, describe_imbalance, display_name, imagenet_classes
from alexnet.data.sources.imagenet import IMAGENET_COUNTS
from alexnet.model.config import ModelConfig
from alexnet.model.presets import configure_model
from alexnet.reports.tables import describe_views, says_something, table
from alexnet.runs.checkpoint import Checkpoint
from alexnet.settings.fields import flatten
from alexnet.system.console import one_line

SHOWN = 10  # of the hardest classes, and of the most confused pairs

# The paper's table 2, and the notes in the authors' code. Each entry is found by the number of
# nets, the views, and the `model` keys in which any of the nets differs from the 2012 net.
PUBLISHED_ERRORS = {
    (1, 10, ""): ("AlexNet, 10 views", 40.66, 18.21),
    (1, 1, ""): ("AlexNet, 1 view", 42.34, 19.58),
    (1, 10, "normalisation"): ("AlexNet without normalisation, 10 views", 42.03, 19.36),
    (1, 10, "overlapping_pooling"): ("AlexNet with 2×2 pooling, 10 views", 41.06, 18.51),
    (5, 10, ""): ("5 nets averaged, 10 views", 38.1, 16.4),
    (1, 10, "widths.conv6"): ("conv6, pre-trained on more data, 10 views", 39.0, 16.6),
    (7, 10, "widths.conv6"): ("7 nets, 2 of them pre-trained, 10 views", 36.7, 15.4),
}
# The paper and the authors' code differ in these keys, so either's value counts as the 2012 net's.
UNSETTLED_KEYS = ("name", "init.", "conv1_activation_last", "lrn_alpha", "spatial_alpha")


@dataclass(frozen=True)
class Predictions:
    """What a net made of each validation image. A class is its position in `classes`."""

    classes: Sequence[str]
    images: Sequence[str]  # their names in the data set
    true: NDArray[np.int64]
    predicted: NDArray[np.int64]
    probability: NDArray[np.float64]  # of the predicted class
    in_top5: NDArray[np.bool_]  # whether the true class is among the best five
    true_probability: NDArray[np.float64]
    paths: Sequence[str]  # from `data.root`

    @cached_property
    def confusion(self) -> Counter[tuple[int, int]]:
        """The images of each (true, predicted) pair that occurs.

        The whole matrix of ImageNet-21k's 21,841 classes would take 3.8 GB.
        """
        return Counter(sorted(zip(self.true.tolist(), self.predicted.tolist(), strict=True)))

    @property
    def mistakes(self) -> list[tuple[int, int]]:
        """The (true, predicted) pairs of different classes, the most frequent first."""
        return [pair for pair, _ in self.confusion.most_common() if pair[0] != pair[1]]

    def matrix(self, limit: int) -> tuple[list[int], list[int], NDArray[np.int64]]:
        """The true classes, the predicted ones, and the counts, for up to `limit` classes.

        Both lists start alike, so correct predictions lie on the diagonal. If some predictions are
        of classes past the limit, a last column sums them up.
        """
        occurring = set(self.true.tolist())
        confused = [label for pair in self.mistakes for label in pair]
        ranked = [*occurring, *confused] if len(occurring) <= limit else [*confused, *occurring]
        chosen = set(list(dict.fromkeys(ranked))[:limit])
        true = sorted(chosen & occurring)
        predicted = true + sorted(chosen - occurring)
        counts = np.array([[self.confusion[row, each] for each in predicted] for row in true])
        others = np.bincount(self.true)[true] - counts.sum(1)
        return true, predicted, np.column_stack([counts, others]) if others.any() else counts

    def metrics(self) -> dict[str, Any]:
        total, images = len(self.true), np.bincount(self.true)
        misses = {"top1": self.predicted != self.true, "top5": ~self.in_top5}
        metrics: dict[str, Any] = {"val_images": total, "classes": len(self.classes)}
        per_class = {
            label: {**self._named(label), "images": int(images[label])}
            for label in images.nonzero()[0].tolist()
        }
        for top, is_miss in misses.items():
            metrics[f"{top}_error"] = 100 * int(is_miss.sum()) / total
            metrics[f"{top}_interval"] = interval(int(is_miss.sum()), total)
            errors = np.bincount(self.true, is_miss)
            for label, row in per_class.items():
                row[f"{top}_error"] = float(100 * errors[label] / images[label])
        metrics["mean_class_error"] = fmean(row["top1_error"] for row in per_class.values())
        confused = [
            {
                "true": self.classes[true],
                "predicted": self.classes[predicted],
                "images": self.confusion[true, predicted],
            }
            for true, predicted in self.mistakes[:SHOWN]
        ]
        return metrics | {"per_class": list(per_class.values()), "confused": confused}

    def rows_by_image(self) -> list[dict[str, Any]]:
        return [
            {
                "image": name,
                **self._named(self.true[index], "true_"),
                **self._named(self.predicted[index], "predicted_"),
                "probability": round(float(self.probability[index]), 6),
                "in_top5": int(self.in_top5[index]),
                "true_probability": float(f"{self.true_probability[index]:.6g}"),
                "path": self.paths[index],
            }
            for index, name in enumerate(self.images)
        ]

    def rows_by_pair(self) -> list[dict[str, Any]]:
        return [
            {**self._named(true, "true_"), **self._named(predicted, "predicted_"), "images": count}
            for (true, predicted), count in self.confusion.items()
        ]

    def _named(self, label: int, prefix: str = "") -> dict[str, Any]:
        return {
            f"{prefix}id": self.classes[label],
            f"{prefix}name": class_name(self.classes[label]),
        }


def interval(errors: int, images: int) -> list[float]:
    """Wilson's 95% interval in percent. It covers the choice of images, not of seeds."""
    z = NormalDist().inv_cdf(0.975)
    middle = errors + z**2 / 2
    reach = z * math.sqrt(errors * (images - errors) / images + z**2 / 4)
    bounds = np.array([middle - reach, middle + reach]) / (images + z**2)
    return [100 * float(each) for each in bounds.clip(0, 1)]


def published_errors(
    models: Sequence[ModelConfig], views: int, classes: Sequence[str], images: int
) -> dict[str, Any] | None:
    """None for any data but ILSVRC-2012's, however close, and for what nobody has published."""
    if images != IMAGENET_COUNTS["val"] or list(classes) != list(imagenet_classes()):
        return None
    keys = _differing_keys([asdict(each) for each in (configure_model("original"), *models)])
    changed = " ".join(key for key in keys if not key.startswith(UNSETTLED_KEYS))
    found = PUBLISHED_ERRORS.get((len(models), views, changed))
    return found and dict(zip(("protocol", "top1_error", "top5_error"), found, strict=True))


def differences(checkpoints: Sequence[Checkpoint]) -> list[str]:
    """What makes an ensemble's nets unlike, as far as their files say. Seeds do not."""
    settings = [
        {
            "model": each.config["model"],
            "recipe": each.config.get("recipe", {}),
            "train": {
                key: value
                for key, value in each.config.get("train", {}).items()
                if key in ("epochs", "max_steps", "batch_size", "init_from")
            },
            "the training data": each.data.get("identity", each.data["description"]),
            "the parts passed to fit": sorted(each.own_parts.items()),
        }
        for each in checkpoints
    ]
    first = checkpoints[0].fingerprints
    parts = {part for each in checkpoints for part in differing_parts(first, each.fingerprints)}
    return _differing_keys(settings) + [f"the {part}" for part in sorted(parts)]


def _differing_keys(configs: Sequence[dict[str, Any]]) -> list[str]:
    """The dotted keys that have several values among the configs that have them."""
    values: dict[str, set[str]] = {}
    for config in configs:
        for key, value in flatten(config):
            values.setdefault(key, set()).add(str(value))
    return [key for key, found in values.items() if len(found) > 1]


def describe_protocol(metrics: dict[str, Any]) -> list[str]:
    """Lines that say what was scored, and how."""
    unlike = metrics["nets_differ_in"]
    nets = f"{metrics['nets']} {'unlike ' * bool(unlike)}nets averaged"
    lines = [
        f"{nets if metrics['nets'] > 1 else '1 net'}, {describe_views(metrics)}, "
        f"on {metrics['data']}.",
        f"Net: {metrics['net']}.",
    ]
    if unlike:
        more = f" and {len(unlike) - SHOWN} more" if len(unlike) > SHOWN else ""
        lines.append(f"The nets differ in {', '.join(unlike[:SHOWN])}{more}.")
    if count := metrics["training_images"]:
        lines.append(f"{count:,} of these are training images, so the errors are too low.")
    if metrics["column"] is not None:
        lines.append(f"Only column {metrics['column']} is active. All other units are silenced.")
    if metrics["only_data_classes"]:
        lines.append("Only the data's classes compete.")
    return list(map(one_line, lines))


def describe_scorecard(metrics: dict[str, Any]) -> str:
    lines, published = describe_protocol(metrics), metrics["published"]
    titles = {"top1": "Top-1", "top5": "Top-5"}
    titles = {key: title for key, title in titles.items() if says_something(key, [metrics])}
    for key, title in titles.items():
        low, high = metrics[f"{key}_interval"]
        line = f"{title} error {metrics[f'{key}_error']:.2f}% (95% interval {low:.2f}–{high:.2f})"
        if published:
            line += f"; published for {published['protocol']}: {published[f'{key}_error']}%"
        lines.append(line)
    if imbalance := describe_imbalance(
        {each["id"]: each["images"] for each in metrics["per_class"]}
    ):
        lines.append(
            f"Top-1 error as the mean over the classes {metrics['mean_class_error']:.2f}%. "
            f"They are unbalanced, with {one_line(imbalance)}"
        )
    hardest = [
        {
            "Hardest classes": display_name(each["id"]),
            "Images": each["images"],
            **{f"{titles[key]} error %": f"{each[f'{key}_error']:.1f}" for key in titles},
        }
        for each in sorted(metrics["per_class"], key=lambda each: -each["top1_error"])[:SHOWN]
    ]
    pairs = [
        {
            "Class": display_name(each["true"]),
            "Taken for": display_name(each["predicted"]),
            "Images": each["images"],
        }
        for each in metrics["confused"]
    ]
    return "\n\n".join(["\n".join(lines), *map(table, filter(None, [hardest, pairs]))])
