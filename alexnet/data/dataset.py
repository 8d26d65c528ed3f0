"""A data set, ready to train or evaluate on."""

import functools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from alexnet.data.cache import Cache, is_current, packs_in, root_of, show_plan
from alexnet.data.config import PART_KEYS, SUBSET_KEYS, DataConfig
from alexnet.data.map_style import MapStyle, map_style_source
from alexnet.data.names import is_a_test_split
from alexnet.data.pack import MANIFEST, RULES, SKIPPED, Images, Notes, Pack
from alexnet.data.packing import check_skipped
from alexnet.data.published import published_set
from alexnet.data.record import DataRecord
from alexnet.data.statistics import Statistics
from alexnet.errors import UserError

__all__ = [
    *("Dataset", "Images", "dataset_of", "find_pack", "keys_for_given"),
    *("open_dataset", "open_pack", "pack_datasets", "reopen_dataset"),
]

logger = logging.getLogger(__name__)

# With the same values of these, a resumed run means the images that it began with.
_IMAGE_KEYS = (
    *("name", "root", "url", "options", "blend", "storage", "holdout", "subset_seed", "max_pixels"),
    *SUBSET_KEYS,
    *PART_KEYS,
)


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
    held_out: bool = False  # this and the next two are explained in `DataRecord`
    is_cut: bool = False
    images_crc: int = 0
    copies: int = 0  # of training images, which were left out of validation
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
            listed_images=len(self.train) + len(self.val) + len(self.skipped) + self.copies,
            images_crc=self.images_crc,
            per_class={"training": per_class(self.train), "validation": per_class(self.val)},
        )


def open_dataset(config: DataConfig, image_size: int, *, training: bool = True) -> Dataset:
    """Open the pack for this config, preparing it first if need be.

    Many processes may call this at once. Without `training`, the images are those that a net from
    elsewhere is scored on, so `train` may be empty and `statistics` zero.
    """
    return dataset_of(Cache(config, image_size, training=training).pack(), config, training)


def reopen_dataset(config: DataConfig, image_size: int, saved: Mapping[str, Any]) -> Dataset:
    """Open the data of a run that resumes. `saved` has its checkpoint's `config` and `data`.

    With the run's own keys, its pack serves whatever the readers would now say. Only if the source
    now reads as other images does the caller get those, to refuse them.
    """
    if not (own := _own_pack(config, image_size, saved)):
        return open_dataset(config, image_size)
    root = root_of(config)
    if own.notes.version == RULES and root != own.folder and not is_current(own.folder):
        with suppress(UserError):
            return open_dataset(config, image_size)
    show_plan(root, own.notes)
    return dataset_of(own, config, training=True)


def _own_pack(config: DataConfig, image_size: int, saved: Mapping[str, Any]) -> Pack | None:
    """The run's pack, if the keys are still the run's own or name that pack."""
    folder = None if config.verify else find_pack(config, image_size, saved["data"])
    keys = {"blend": 0.0} | saved["config"].get("data", {})
    is_same = all(getattr(config, key) == keys.get(key) for key in _IMAGE_KEYS)
    return Pack(folder) if folder and (is_same or folder == root_of(config)) else None


def find_pack(config: DataConfig, image_size: int, stored: Mapping[str, Any]) -> Path | None:
    """Find a run's pack, by the identity in its checkpoint's `data`."""
    record, packs = DataRecord.read(stored), list(packs_in(config.cache_folder).items())
    if (root := root_of(config)) and (root / MANIFEST).is_file():
        packs.insert(0, (root, Pack(root).manifest))
    wanted = record.identity.partition("*")[0], record.storage, image_size, config.exif_rotation
    found = [
        # Packs of the same images may differ in their pixels, by the rules that made them.
        (made.images_crc != record.images_crc, Notes.read(folder).version, folder != root, folder)
        for folder, made in packs
        if (made.identity, *map(made.settings.get, ("storage", "size", "exif_rotation"))) == wanted
    ]
    for *_, folder in sorted(found):
        with suppress(UserError):
            return Pack(folder).folder
    return None


def open_pack(folder: Path, config: DataConfig) -> Dataset:
    """Open `Dataset.folder` again, in a rank of the process that has opened and checked it."""
    return _dataset(pack := Pack(folder), config, training=len(pack.train) > 0)


def pack_datasets(
    train: MapStyle,
    val: MapStyle | None,
    config: DataConfig,
    image_size: int,
    saved: Mapping[str, Any] | None = None,
) -> Dataset:
    """Pack map-style data sets, whose items are pairs or dictionaries of an image and its label.

    Every item is read at each call, and a pack is reused only if it has the same contents. Labels
    keep their numbers, unless `data.classes` picks some. Without `val`, a share is held out.
    `saved` is as for `reopen_dataset`.
    """
    config = keys_for_given(config)
    given = map_style_source("map-style data sets", train, val, config.exif_rotation)
    own = _own_pack(config, image_size, saved) if saved else None
    if not own or own.manifest.settings.get("contents") != given[1]:
        own = Cache(config, image_size, given=given).pack()
    found = dataset_of(own, config, training=True)
    return replace(found, is_test_split=given[0].val_split == "test")


def keys_for_given(config: DataConfig) -> DataConfig:
    """The `data` keys without those that name another source than the given data sets."""
    unset: dict[str, Any] = dict.fromkeys(("root", "url", "options", "drawn_per_class", *PART_KEYS))
    return replace(config, name="given", blend=0.0, repeats=1, **unset)


def dataset_of(pack: Pack, config: DataConfig, training: bool) -> Dataset:
    """Stop if the pack lacks more unreadable images than the config allows."""
    made = pack.manifest
    lost_train = made.skipped_train if training or made.held_out else []
    total = made.train_images + len(lost_train) + (made.val_images if made.held_out else 0)
    check_skipped(config, lost_train, made.skipped_val, total, pack.folder)
    if lost_train or made.skipped_val:
        logger.info(
            f"Skipped as unreadable: {len(lost_train):,} training and {len(made.skipped_val):,} "
            f"validation images. They are listed in {pack.folder / SKIPPED}."
        )
    return _dataset(pack, config, training)


def _dataset(pack: Pack, config: DataConfig, training: bool) -> Dataset:
    made, notes = pack.manifest, pack.notes
    dataset = Dataset(
        classes=made.classes,
        train=pack.train,
        val=pack.val,
        statistics=pack.sums.statistics(),
        description=_describe(pack, training),
        storage=made.settings["storage"],
        identity=made.identity,
        skipped=made.skipped_val + made.skipped_train * (training or made.held_out),
        folder=pack.folder,
        aliases=notes.aliases,
        held_out=made.held_out,
        is_cut=notes.is_cut,
        images_crc=made.images_crc,
        copies=notes.copies,
        is_test_split=_validates_on_test(pack),
    )
    if not training or (times := config.repeats) == 1:
        return dataset
    return replace(
        dataset,
        train=dataset.train.repeated(times),
        description=f"{dataset.description}, each training image {times:,} times an epoch",
        identity=f"{dataset.identity}*{times}",  # the epochs differ, so a resume must notice
    )


def _validates_on_test(pack: Pack) -> bool:
    """The earlier releases' packs show it only by their settings."""
    settings = pack.manifest.settings
    published = published_set(settings["name"])
    named = settings.get("val") or (published and published.val) or ""
    return pack.notes.val_split == "test" or is_a_test_split(named)


def _describe(pack: Pack, training: bool) -> str:
    made, settings = pack.manifest, pack.manifest.settings
    train = f"{made.train_images:,} training and " if training else ""
    share = f"{100 * settings['holdout']:g}%" if settings["holdout"] else "a part"
    held_out = f" ({share} of each class held out)" if made.held_out else ""
    cut = " (cut to the training classes)" if pack.notes.is_cut else ""
    skipped = len(made.skipped_val) + (len(made.skipped_train) if training else 0)
    return (
        f"{settings['name']} ({made.form}): {len(made.classes):,} classes, "
        f"{train}{made.val_images:,} validation images{held_out}{cut}, "
        + (f"{skipped:,} unreadable skipped, " if skipped else "")
        + f"{settings['storage']} pack at {settings['size']} pixels"
    )
