"""Checks for every command's config: each key must be read, and each value be in range."""

import math
from collections.abc import Collection
from difflib import SequenceMatcher
from typing import Any

from alexnet.errors import require
from alexnet.settings import flatten

# The largest value of a key, by any part of its name. These catch slips; they promise no memory.
LIMITS = {
    **dict.fromkeys(("seed", "seeds", "subset_seed", "max_steps", "max_pixels"), 2**64 - 1),
    **dict.fromkeys(("classes", "epochs", "repeats", "train_per_class", "val_per_class"), 10**7),
    **dict.fromkeys(("image_size", "crop_size", "conv1_padding", "columns"), 4096),
    **dict.fromkeys(("world_size", "ranks", "workers", "count"), 1024),
    "widths": 2**17,
}
OTHER_LIMIT = 10**9


def require_sound_values(config: Any) -> None:
    for key, value in flatten(config):
        if isinstance(value, list) and key == "data.classes":
            continue  # these are ids, which may be any numbers
        limit = next((LIMITS[part] for part in key.split(".") if part in LIMITS), OTHER_LIMIT)
        for each in value if isinstance(value, list) else [value]:
            require(each != "", f"{key} is empty. Give it a value, or leave the key out.")
            if isinstance(each, float):
                require(math.isfinite(each), f"{key}={each} must be a finite number.")
            if isinstance(each, int | float):
                require(abs(each) <= limit, f"{key}={each} is too large. The limit is {limit:,}.")


def describe_unknown_key(key: str, known: Collection[str], command: str) -> str:
    def likeness(other: str) -> float:
        pairs = (key, other), (key.rpartition(".")[2], other.rpartition(".")[2])
        return sum(SequenceMatcher(None, *pair).ratio() * n for n, pair in enumerate(pairs, 1))

    best = sorted(sorted(known), key=likeness, reverse=True)[:3]
    nearest = [other for other in best if likeness(other) >= 0.9 * likeness(best[0])]
    return (
        f"alexnet {command} has no key {key}. The nearest is {' or '.join(nearest)}.\n"
        f"alexnet {command} --cfg job lists all of its keys."
    )
