"""A resumed run must be the same experiment."""

from dataclasses import MISSING, asdict, fields
from itertools import zip_longest

from alexnet.checkpoint import Checkpoint
from alexnet.data.config import PART_KEYS, SUBSET_KEYS
from alexnet.data.dataset import Dataset
from alexnet.data.record import DataRecord, differences
from alexnet.errors import require
from alexnet.settings import flatten
from alexnet.training.config import RunConfig

# The rest may change: how long it runs, where, in which precision, and how it is scored.
DEFINING_KEYS = ("model.", "recipe.", "seed", "train.batch_size", "data.exif_rotation")
# These may change too, as long as they give the same images.
_CHOOSING = ("name", "root", "storage", "holdout", "subset_seed", "max_pixels", "blend", "repeats")
IMAGE_KEYS = tuple(f"data.{key}" for key in (*_CHOOSING, *SUBSET_KEYS, *PART_KEYS, "options"))


def check_same_settings(config: RunConfig, checkpoint: Checkpoint) -> None:
    _refuse(config, _differences(config, checkpoint, DEFINING_KEYS))


def check_same_net(config: RunConfig, checkpoint: Checkpoint, own_net: str | None) -> None:
    was, now = ((each or "built-in").splitlines() for each in (checkpoint.own_net, own_net))
    pairs = zip_longest(was, now, fillvalue="no further layer")
    _refuse(config, [f"  the net: was {a}, now {b}" for a, b in pairs if a != b][:1])


def check_same_data(config: RunConfig, checkpoint: Checkpoint, dataset: Dataset) -> None:
    """The images decide and not the keys, so a data set may move."""
    saved, now = DataRecord.read(checkpoint.data), dataset.record
    if (saved.identity, saved.storage) != (now.identity, now.storage):
        images = differences(saved, now, checkpoint.classes, dataset.classes)
        lines = [*_differences(config, checkpoint, IMAGE_KEYS), *(f"  {each}" for each in images)]
        remedy = "Restore the images and the keys"
        _refuse(config, lines or [f"  the pack: was {saved.storage}, now {now.storage}"], remedy)


def _differences(config: RunConfig, checkpoint: Checkpoint, keys: tuple[str, ...]) -> list[str]:
    now = dict(flatten(asdict(config)))
    later_keys = {  # a run from before a key ran at its default
        f"{group}.{key.name}": key.default
        for group in ("model", "recipe", "data")
        for key in fields(getattr(config, group))
        if key.default is not MISSING
    }
    return [
        f"  {key}: was {was}, now {now[key]}"
        for key, was in (later_keys | dict(flatten(checkpoint.config))).items()
        if key.startswith(keys) and now.get(key, was) != was
    ]


def _refuse(config: RunConfig, found: list[str], remedy: str = "Use the old values") -> None:
    lines = [
        f"{config.run_dir} holds another experiment, so it cannot be resumed:",
        *found,
        f"{remedy}, or use a new run_dir (train.init_from=FILE starts from saved weights).",
    ]
    require(not found, "\n".join(lines))
