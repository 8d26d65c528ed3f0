"""A data set, ready to train or evaluate on."""

import functools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from alexnet.data.cache import Cache, find_or_prepare
from alexnet.data.config import PART_KEYS, DataConfig
from alexnet.data.map_style import MapStyle, map_style_source
from alexnet.data.notes import Notes
from alexnet.data.pack import SKIPPED, Images, Manifest, Pack
from alexnet.data.packing import check_skipped
from alexnet.data.record import DataRecord
from alexnet.data.statistics import Statistics
from alexnet.errors import UserError

__all__ = ["Dataset", "Images", "find_pack", "open_dataset", "pack_datasets"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    classes: list[str]  # ids, in label order
    train: Images
    val: Images
    statistics: Statistics  # of the training images
    description: str
    storage: str
    identity: str  # of the images' bytes, labels and order; not of their path, times or form
    skipped: list[str]  # a line per unreadable image
    folder: Path  # of the pack
    aliases: dict[str, str] = field(default_factory=dict)  # WordNet's ids, for other class names
    held_out: bool = False  # this and the next are explained in `DataRecord`
    is_cut: bool = False
    is_test_split: bool = False  # `val` is a test split, so nothing may be chosen on it

    @functools.cached_property
    def record(self) -> DataRecord:
        def per_class(images: Images) -> list[list[int]]:
            weights = (None, images.source_crcs)
            sums = [np.bincount(images.labels, each, len(self.classes)) for each in weights]
            return list(np.stack(sums, 1).astype(np.int64).tolist())

        return DataRecord(
            self.identity,
            self.storage,
            self.description,
            self.held_out,
            self.is_cut,
            listed_images=len(self.train) + len(self.val) + len(self.skipped),
            per_class={"training": per_class(self.train), "validation": per_class(self.val)},
        )


def find_pack(config: DataConfig, image_size: int, stored: Mapping[str, Any]) -> Path | None:
    """Find a run's pack in the cache, by the identity in its checkpoint's `data`."""
    for folder in sorted(config.cache_folder.glob("*-" + "[0-9a-f]" * 12)):  # and not the drafts
        with suppress(UserError, OSError):
            made = Manifest.read(folder)
            if (made.identity, made.settings["size"]) == (stored.get("identity"), image_size):
                return folder
    return None


def open_dataset(config: DataConfig, image_size: int, *, training: bool = True) -> Dataset:
    """Open the pack for this config, preparing it first if need be.

    Many processes may call this at once. Without `training`, only validation images are prepared,
    so `train` may be empty and `statistics` zero.
    """
    dataset = dataset_of(find_or_prepare(config, image_size, training=training), config, training)
    return _repeated(dataset, config.repeats) if training and config.repeats > 1 else dataset


def reopen_dataset(config: DataConfig, image_size: int, saved: Mapping[str, Any]) -> Dataset:
    """Open the data of a run that resumes. `saved` has its checkpoint's `config` and `data`."""
    return open_dataset(config, image_size)


def open_pack(folder: Path, config: DataConfig) -> Dataset:
    """Open `Dataset.folder` again, in a rank of the process that has opened and checked it."""
    dataset = dataset_of(Pack(folder), config, training=True)
    return _repeated(dataset, config.repeats) if config.repeats > 1 else dataset


def pack_datasets(
    train: MapStyle, val: MapStyle | None, config: DataConfig, image_size: int
) -> Dataset:
    """Pack map-style data sets of (PIL image or uint8 C×H×W tensor, label).

    Every item is read at each call, and a pack is reused only if it has the same contents. Labels
    keep their numbers, unless `data.classes` picks some. Without `val`, a share is held out.
    """
    config = keys_for_given(config)
    given = map_style_source("map-style data sets", train, val)
    return dataset_of(Cache(config, image_size, given).pack("training"), config, training=True)


def keys_for_given(config: DataConfig) -> DataConfig:
    """The `data` keys without those that name another source than the given data sets."""
    unset: dict[str, Any] = dict.fromkeys(("root", "url", "options", *PART_KEYS))
    return replace(config, name="given", blend=0.0, repeats=1, **unset)


def _repeated(dataset: Dataset, times: int) -> Dataset:
    return replace(
        dataset,
        train=dataset.train.repeated(times),
        description=f"{dataset.description}, each training image {times:,} times an epoch",
        identity=f"{dataset.identity}*{times}",  # the epochs differ, so a resume must notice
    )


def dataset_of(pack: Pack, config: DataConfig, training: bool) -> Dataset:
    made, notes = pack.manifest, Notes.read(pack.folder) or Notes()
    lost_train = made.skipped_train if training or made.held_out else []
    total = made.train_images + len(lost_train) + (made.val_images if made.held_out else 0)
    check_skipped(config, lost_train, made.skipped_val, total, pack.folder)
    if skipped := made.skipped_val + lost_train:
        logger.warning(
            f"Skipped as unreadable: {len(lost_train):,} training and {len(made.skipped_val):,} "
            f"validation images. They are listed in {pack.folder / SKIPPED}."
        )
    return Dataset(
        classes=made.classes,
        train=pack.train,
        val=pack.val,
        statistics=pack.sums.statistics(),
        description=_describe(made, notes, training),
        storage=made.settings["storage"],
        identity=made.identity,
        skipped=skipped,
        folder=pack.folder,
        aliases=notes.aliases,
        held_out=made.held_out,
        is_cut=notes.is_cut,
    )


def _describe(made: Manifest, notes: Notes, training: bool) -> str:
    settings = made.settings
    train = f"{made.train_images:,} training and " if training else ""
    held_out = f" ({100 * settings['holdout']:g}% of each class held out)" if made.held_out else ""
    cut = " (cut to the training classes)" if notes.is_cut else ""
    skipped = len(made.skipped_val) + (len(made.skipped_train) if training else 0)
    return (
        f"{settings['name']} ({made.form}): {len(made.classes):,} classes, "
        f"{train}{made.val_images:,} validation images{held_out}{cut}, "
        + (f"{skipped:,} unreadable skipped, " if skipped else "")
        + f"{settings['storage']} pack at {settings['size']} pixels"
    )
