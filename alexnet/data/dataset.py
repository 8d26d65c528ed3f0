"""A data set, ready to train or evaluate on."""

import functools
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from alexnet.data.config import IMAGE_KEYS, PART_KEYS, DataConfig
from alexnet.data.names import is_a_test_split
from alexnet.data.packs.cache import Cache, packs_in, root_of, show_plan
from alexnet.data.packs.pack import SKIPPED, Images, Notes, Pack, identity_of
from alexnet.data.packs.packing import check_skipped
from alexnet.data.published import published_set
from alexnet.data.record import DataRecord
from alexnet.data.sources.map_style import MapStyle, map_style_source
from alexnet.data.statistics import Statistics
from alexnet.errors import UserError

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
    pack: Pack
    is_test_split: bool  # `val` is a test split, so nothing may be chosen on it
    copies: int  # the validation images that were left out, since they are trained on
    left_out: list[int] = field(default_factory=list)  # the places in the pack that `val` lacks
    is_certain: bool = True  # that the net has not trained on the others

    @property
    def folder(self) -> Path:
        return self.pack.folder

    @property
    def aliases(self) -> dict[str, str]:
        """WordNet's ids, for other class names."""
        return self.pack.notes.aliases

    @property
    def val_identity(self) -> str:
        """Errors can be ranked against each other only if this is the same."""
        return identity_of(self.classes, self.val.rows[:0], self.val.rows)

    @property
    def val_paths(self) -> list[str]:
        """From `data.root`. An older pack knows only the files' names."""
        places = np.delete(np.arange(len(self.pack.val)), self.left_out).tolist()
        paths = self.pack.notes.val_paths
        return [
            os.fsencode(paths[n]).decode(errors="backslashreplace")
            if paths
            else self.pack.val.name(n)
            for n in places
        ]

    @functools.cached_property
    def record(self) -> DataRecord:
        def per_class(images: Images) -> list[list[int]]:
            weights = (None, images.source_crcs)
            sums = [np.bincount(images.labels, each, len(self.classes)) for each in weights]
            return list(np.stack(sums, 1).astype(np.int64).tolist())

        made = self.pack.manifest
        splits = {"training": per_class(self.train), "validation": per_class(self.pack.val)}
        return DataRecord(
            self.identity,
            self.storage,
            self.description,
            made.held_out,
            made.images_crc,
            splits,
            self.left_out,
            self.is_certain,
            bool(made.settings.get("draft")) or self.pack.notes.version < 4,
        )

    def without(
        self, trained_on: Sequence[int], is_certain: bool, unwanted: Sequence[int] = ()
    ) -> Self:
        """Leave out the validation images at these places in the pack."""
        left_out = sorted({*trained_on, *unwanted})
        val = self.pack.val.select(np.delete(np.arange(len(self.pack.val)), left_out))
        counted = f"{len(val):,} validation images"
        if trained_on:
            counted += f" (without {len(trained_on):,} that the net trained on)"
        if not is_certain:
            counted += " (it cannot be told whether the net trained on some of them)"
        description = self.description.replace(f"{len(self.val):,} validation images", counted)
        copies = self.copies + len(trained_on)
        return replace(
            self,
            val=val,
            description=description,
            copies=copies,
            left_out=left_out,
            is_certain=is_certain,
        )


def open_dataset(config: DataConfig, image_size: int, *, training: bool = True) -> Dataset:
    """Open the pack for this config, preparing it first if need be.

    Many processes may call this at once. Without `training`, the images are those that a net from
    elsewhere is scored on, so `train` may be empty and `statistics` zero.
    """
    return dataset_of(Cache(config, image_size, training=training).pack(), config, training)


def reopen_dataset(config: DataConfig, image_size: int, saved: Mapping[str, Any]) -> Dataset:
    """Open the data of a run that resumes. `saved` has its checkpoint's `config` and `data`.

    With the run's own keys, its pack serves whatever has become of the source.
    """
    if not (own := _own_pack(config, image_size, saved)):
        draft = DataRecord.read(saved["data"]).has_drafts and bool(root_of(config))
        return dataset_of(Cache(config, image_size, draft=draft).pack(), config, training=True)
    show_plan(root_of(config), own.notes)
    return dataset_of(own, config, training=True)


def _own_pack(config: DataConfig, image_size: int, saved: Mapping[str, Any]) -> Pack | None:
    """The run's pack, if the keys are still the run's own or name that pack."""
    root, keys = root_of(config), {"blend": 0.0} | saved["config"].get("data", {})
    places = [*filter(None, [root]), config.cache_folder]
    own = find_pack(places, image_size, keys, saved["data"])
    is_same = all(getattr(config, key) == keys.get(key) for key in IMAGE_KEYS)
    if own and (is_same or own.folder == root) and (not config.verify or own.is_intact()):
        return own
    return None


def find_pack(
    places: Sequence[Path], image_size: int, keys: Mapping[str, Any], stored: Mapping[str, Any]
) -> Pack | None:
    """Find a run's pack among these packs and caches, by its `data` keys and its `DataRecord`."""
    record = DataRecord.read(stored)
    wanted = (
        record.identity.partition("*")[0],
        record.storage,
        image_size,
        keys.get("exif_rotation"),
    )
    found = [
        # Packs of the same images may differ in their pixels, by the rules that made them.
        (made.images_crc != record.images_crc, number, Notes.read(folder).version, folder)
        for number, place in enumerate(dict.fromkeys(places))
        for folder, made in packs_in(place).items()
        if (made.identity, *map(made.settings.get, ("storage", "size", "exif_rotation"))) == wanted
    ]
    for *_, folder in sorted(found):
        with suppress(UserError):
            return Pack(folder)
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
        draft = saved is not None and DataRecord.read(saved["data"]).has_drafts
        own = Cache(config, image_size, given=given, draft=draft).pack()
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
    made = pack.manifest
    dataset = Dataset(
        classes=made.classes,
        train=pack.train,
        val=pack.val,
        statistics=pack.sums.statistics(),
        description=_describe(pack, training),
        storage=made.settings["storage"],
        identity=made.identity,
        skipped=made.skipped_val + made.skipped_train * (training or made.held_out),
        pack=pack,
        copies=pack.notes.copies,
        is_test_split=_validates_on_test(pack),
    )
    if not training or (times := config.repeats) == 1:
        return dataset
    return replace(
        dataset,
        train=dataset.train.select(np.tile(np.arange(len(dataset.train)), times)),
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
