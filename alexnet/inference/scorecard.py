"""Errors in detail: their intervals, each class's own, and the pairs that are confused most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alexnet.console import one_line
from alexnet.data.classes import class_name, display_name
from alexnet.reports.tables import describe_views, plain_table

SHOWN = 10


def interval(errors: int, images: int) -> list[float]:
    """Wilson's 95% interval in percent. It covers the choice of images, not of seeds."""
    from scipy.stats import binomtest  # slow to import

    bounds = binomtest(errors, images).proportion_ci(0.95, method="wilson")
    return [100 * float(bounds.low), 100 * float(bounds.high)]


def scorecard(
    classes: Sequence[str], totals: NDArray[np.float64], confusion: Any
) -> dict[str, Any]:
    """`totals` has a row per class: images, top-1 errors, top-5 errors and summed loss.

    `confusion` counts each true class's predictions, as a dense or a sparse array.
    """
    from scipy.sparse import coo_array

    images, top1, top5 = (int(column.sum()) for column in totals.T[:3])
    pairs = coo_array(confusion)
    pairs.sum_duplicates()
    mistakes = np.stack([pairs.row, pairs.col, pairs.data], 1)[pairs.row != pairs.col]
    worst = mistakes[np.argsort(-mistakes[:, 2], kind="stable")[:SHOWN]]
    return {
        "top1_interval": interval(top1, images),
        "top5_interval": interval(top5, images),
        "per_class": [
            {
                "id": class_id,
                "name": class_name(class_id),
                "images": int(count),
                "top1_error": 100 * wrong1 / count,
                "top5_error": 100 * wrong5 / count,
            }
            for class_id, (count, wrong1, wrong5, _) in zip(classes, totals.tolist(), strict=True)
            if count
        ],
        "confused": [
            {"true": classes[true], "predicted": classes[taken], "images": count}
            for true, taken, count in worst.astype(int).tolist()
        ],
    }


def describe_scorecard(metrics: dict[str, Any]) -> str:
    nets = "1 net" if metrics["nets"] == 1 else f"{metrics['nets']} nets averaged"
    lines = [f"{nets}, {describe_views(metrics['views'])}, on {metrics['data']}"]
    if "net" in metrics:
        lines.append(f"Net: {one_line(metrics['net'])}")
    if metrics.get("only_data_classes"):
        lines.append("Only the data's classes compete.")
    published = metrics["published"]
    for key, title in (("top1", "Top-1"), ("top5", "Top-5")):
        low, high = metrics[f"{key}_interval"]
        line = f"{title} error {metrics[f'{key}_error']:.2f}% (95% interval {low:.2f}–{high:.2f})"
        if published:
            line += f"; published for {published['protocol']}: {published[f'{key}_error']}%"
        lines.append(line)
    hardest = [
        {
            "Hardest classes": display_name(each["id"]),
            "Images": each["images"],
            "Top-1 error %": f"{each['top1_error']:.1f}",
            "Top-5 error %": f"{each['top5_error']:.1f}",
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
    return "\n\n".join(["\n".join(lines), *map(plain_table, filter(None, [hardest, pairs]))])
