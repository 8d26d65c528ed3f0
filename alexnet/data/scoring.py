"""The images that a net is scored on: those that its run held out, or all of a set it never saw."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from alexnet.data.cache import Cache
from alexnet.data.config import PART_KEYS, SUBSET_KEYS, DataConfig, whole_path
from alexnet.data.dataset import Dataset, dataset_of
from alexnet.data.notes import is_checked
from alexnet.data.pack import MANIFEST, Pack
from alexnet.data.record import DataRecord
from alexnet.data.sources.names import split_in
from alexnet.errors import UserError

logger = logging.getLogger(__name__)

_DRAWING_KEYS = ("holdout", "subset_seed", *SUBSET_KEYS)
_READING_KEYS = ("storage", "exif_rotation", "max_pixels", "max_unreadable", "skip_unreadable_val")


def open_whole(config: DataConfig, size: int) -> Dataset:
    """The validation split, or else the test split, or else all images."""
    return dataset_of(Cache(config, size).pack("whole"), config, training=False)


def open_scored(
    config: DataConfig,
    size: int,
    run_config: Mapping[str, Any],
    run_data: Mapping[str, Any],
    classes: list[str],
) -> Dataset:
    """The last three are a checkpoint's `config`, `data` and `classes`."""
    run = _Run(config, size, run_config.get("data") or {}, DataRecord.read(run_data), classes)
    if pack := run.own_pack():
        logger.info(
            "The net was trained on this data set, so its run's validation images are scored."
        )
        narrower = {key: getattr(config, key) for key in ("classes", "val_per_class")}
        narrower = {k: v for k, v in narrower.items() if v not in (None, run.keys.get(k))}
        if narrower:
            pack = Cache(replace(run.config, **narrower), size).pack("validation")
        return dataset_of(pack, run.config, training=False)
    dataset = open_whole(config, size)
    run.warn_if_it_trained_on(dataset)
    return dataset


def naming_its_pack(config: DataConfig, dataset: Dataset) -> DataConfig:
    """For other processes, which then need not find out again which images are meant."""
    unset: dict[str, Any] = dict.fromkeys((*SUBSET_KEYS, *PART_KEYS, "options"))
    lenient = replace(config, max_unreadable=1.0, skip_unreadable_val=True)
    return replace(lenient, name="folder", root=str(dataset.folder), **unset)


def have_the_same_images(first: Dataset, second: Dataset) -> bool:
    return np.array_equal(first.val.source_crcs, second.val.source_crcs)


class _Run:
    """A checkpoint's training run, as seen from the data that `evaluate` was given."""

    def __init__(
        self,
        given: DataConfig,
        size: int,
        keys: Mapping[str, Any],
        data: DataRecord,
        classes: list[str],
    ) -> None:
        self.keys, self.config = keys, given
        self._given, self._size, self._data, self._classes = given, size, data, classes
        self._cache = Cache(given, size)
        self._pack = self._find_pack()

    def own_pack(self) -> Pack | None:
        """None if the data are other than the run's, or if the run took their whole split."""
        given, keys, held_out = self._given, self.keys, self._data.held_out
        chose = held_out or self._data.is_cut or any(map(keys.get, SUBSET_KEYS + PART_KEYS))
        if not chose or "synthetic" in (given.name, keys.get("name")) or self._cache.names_a_pack:
            return None
        if given.val not in (None, keys.get("val")):
            return None
        taken = {key: keys[key] for key in _DRAWING_KEYS + _READING_KEYS if key in keys}
        taken |= {key: getattr(given, key) or keys.get(key) for key in PART_KEYS}
        if isinstance(taken.get("classes"), str):  # its file may be gone
            taken["classes"] = self._classes
        if self._pack and keys.get("root") and Path(keys["root"], MANIFEST).is_file():
            taken |= {key: self._pack.manifest.settings[key] for key in _DRAWING_KEYS}
        self.config = replace(given, **taken)

        is_in_place, is_same = self._is_in_place(), given.labels in (None, keys.get("labels"))
        own = self._pack if is_in_place and is_same and not given.verify else None
        if own and is_checked(own.folder) and self._cache.is_current(own.folder):
            return self._cache.shown(own)
        cache = Cache(self.config, self._size)
        has_its_classes, has_its_size = self._resembles(cache)
        if not held_out:
            is_own = has_its_classes and (has_its_size or is_in_place)
            return cache.pack("validation") if is_own else None
        if (
            has_its_size
            and (pack := cache.pack("training")).manifest.identity == self._data.identity
        ):
            return pack
        return self._after_a_change() if is_in_place and has_its_classes else None

    def warn_if_it_trained_on(self, dataset: Dataset) -> None:
        if self._pack:
            sums = dataset.val.source_crcs
            seen = int(np.isin(sums, self._pack.train.source_crcs).sum())
            if seen > 0.01 * len(sums):  # fewer are chance, or the set's own duplicates
                logger.warning(
                    f"The net trained on {seen:,} of these {len(sums):,} images, so the error will "
                    "be too low. Name the run's own data.root to score the images that it held out."
                )
        elif root := self._cache.root:
            # Without the run's pack, a changed copy of its data looks like any set of its classes.
            held_out = self._data.held_out
            if split_in(root.name) == "train" or (held_out and dataset.classes == self._classes):
                logger.warning(f"If the net trained on {root}, the error will be too low.")

    def _find_pack(self) -> Pack | None:
        """The one that it trained on, if that is still in the cache."""
        wanted = self._data.identity, self._data.storage, self._size
        found = [
            (not set(made.roots) & set(self._cache.roots), folder)
            for folder, made in self._cache.packs("*").items()
            if (made.identity, made.settings["storage"], made.settings["size"]) == wanted
            and made.settings["exif_rotation"] == self.keys.get("exif_rotation")
        ]
        for _, folder in sorted(found):
            with suppress(UserError):
                return Pack(folder)
        return None

    def _is_in_place(self) -> bool:
        if self._pack:
            return bool(set(self._pack.manifest.roots) & set(self._cache.roots))
        root = self.keys.get("root") or self.keys.get("train")
        return bool(root) and os.path.realpath(whole_path(str(root))) in self._cache.roots

    def _resembles(self, cache: Cache) -> tuple[bool, bool]:
        """Whether the run's keys give its classes here, and also as many images as it had."""
        with suppress(UserError, OSError):
            if ready := cache.ready("training"):
                found = ready.manifest.classes, ready.manifest.listed_images
            else:
                with cache.planned("training") as (_, catalogue, *_):
                    found = catalogue.classes, len(catalogue)
            return found[0] == self._classes, found == (self._classes, self._data.listed_images)
        return False, False

    def _after_a_change(self) -> Pack:
        changed = f"{self._cache.root} has changed since the net trained on it"
        remedy = "To score all the images that are there now, name their folder as data.val."
        if not self._pack:
            raise UserError(f"{changed}, so the images that it held out are not known.\n{remedy}")
        logger.warning(f"{changed}. The images that it held out come from its pack. {remedy}")
        return self._pack
