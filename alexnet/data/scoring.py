"""The images that a net is scored on: its run's validation images, or others that it never saw."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alexnet.data.cache import Cache, is_current, with_fewer_val
from alexnet.data.catalogue import draw
from alexnet.data.classes import match_classes, wordnet_id_in
from alexnet.data.config import PART_KEYS, SUBSET_KEYS, DataConfig, whole_path
from alexnet.data.dataset import Dataset, dataset_of, find_pack, open_dataset
from alexnet.data.earlier_packs import copies_within
from alexnet.data.files import setting
from alexnet.data.imagenet import official_number
from alexnet.data.pack import RULES, Pack
from alexnet.data.published import published_set
from alexnet.data.record import DataRecord
from alexnet.errors import UserError, require

logger = logging.getLogger(__name__)

_DRAWING_KEYS = ("holdout", "subset_seed", *SUBSET_KEYS)
_READING_KEYS = ("storage", "exif_rotation", "max_pixels", "max_unreadable", "skip_unreadable_val")


def open_scored(
    config: DataConfig,
    size: int,
    run_config: Mapping[str, Any],
    run_data: Mapping[str, Any],
    classes: list[str],
) -> Dataset:
    """The last three are a checkpoint's `config`, `data` and `classes`."""
    keys, record = run_config.get("data") or {}, DataRecord.read(run_data)
    is_asked = config.val not in (None, keys.get("val"))
    if is_asked or "synthetic" in (config.name, keys.get("name", "synthetic")):
        return open_dataset(config, size, training=False)
    taken = {key: keys[key] for key in _DRAWING_KEYS + _READING_KEYS if key in keys}
    if bool(published_set(config.name)) == bool(published_set(keys["name"])):
        taken |= {key: getattr(config, key) or keys.get(key) for key in PART_KEYS}
    if isinstance(taken.get("classes"), str):  # a file, which may be gone
        taken["classes"] = classes
    as_the_run = replace(config, **taken)
    trained = _its_pack(as_the_run, size, keys, run_data)
    cache = Cache(config, size, training=False)
    is_in_place = _is_in_place(cache, keys, trained)
    own = trained if trained and is_in_place and _still_serves(trained, record) else None
    if own := own or _prepared_again(as_the_run, size, record, classes, is_in_place):
        logger.info("The net trained on this data set, so its run's validation images are scored.")
        if own.notes.version < RULES:
            own = _without(own, copies_within(own), cache)
        return dataset_of(_narrowed(own, config, keys), as_the_run, training=False)
    return dataset_of(_unseen(cache, trained, keys), config, training=False)


def have_the_same_images(first: Dataset, second: Dataset) -> bool:
    return np.array_equal(first.val.source_crcs, second.val.source_crcs)


def _its_pack(
    config: DataConfig, size: int, keys: Mapping[str, Any], run_data: Mapping[str, Any]
) -> Pack | None:
    """The pack that the run trained on, in this command's cache or in the run's own."""
    folder = find_pack(config, size, run_data)
    if not folder and (cache_dir := keys.get("cache_dir")):
        started_in = "" if cache_dir.startswith("~") else run_data.get("working_dir", "")
        there = replace(config, cache_dir=str(Path(started_in, cache_dir)))
        folder = find_pack(there, size, run_data)
    return Pack(folder) if folder else None


def _is_in_place(cache: Cache, keys: Mapping[str, Any], trained: Pack | None) -> bool:
    """Whether the config names the source that the run read, and reads it as the run did."""
    if any(
        getattr(cache.config, key) not in (None, keys.get(key)) for key in ("labels", "exclude")
    ):
        return False
    if cache.config.options != keys.get("options") and published_set(cache.config.name):
        return False
    roots = [str(trained.folder), *trained.manifest.roots] if trained else []
    if root := keys.get("root") or keys.get("train"):
        roots.append(os.path.realpath(whole_path(str(root))))
    return bool(set(roots) & set(cache.roots))


def _still_serves(trained: Pack, record: DataRecord) -> bool:
    """A validation split that has changed is read again. Held-out images stay those of the run."""
    if record.held_out or trained.notes.version < RULES or not trained.manifest.roots:
        return True
    return is_current(trained.folder) or not Path(trained.manifest.roots[0]).exists()


def _prepared_again(
    config: DataConfig, size: int, record: DataRecord, classes: list[str], is_in_place: bool
) -> Pack | None:
    """The run's validation images, if the run's keys give them here. Its data may have moved."""
    packed = sum(count for rows in (record.per_class or {}).values() for count, _ in rows)
    depends_on_training = record.held_out or 0 < packed < record.listed_images
    chose = record.is_cut or any(getattr(config, key) for key in SUBSET_KEYS + PART_KEYS)
    if not (depends_on_training or chose):
        return None  # the run took the whole validation split, as any net does
    cache = Cache(config, size)
    try:
        with cache.catalogue() as found:
            has_its_classes, has_its_size = (
                found.classes == classes,
                len(found) == record.listed_images,
            )
    except UserError:
        return None
    if has_its_classes and (has_its_size or is_in_place) and not depends_on_training:
        subset = classes if record.is_cut or config.classes else None
        with suppress(UserError):
            return Cache(replace(config, classes=subset), size, training=False).pack()
    if has_its_classes and (has_its_size or is_in_place):
        pack = cache.pack()
        if pack.manifest.identity == record.identity or (is_in_place and not record.held_out):
            return pack
    return None


def _narrowed(own: Pack, config: DataConfig, keys: Mapping[str, Any]) -> Pack:
    """The command's own `data.classes` and `data.val_per_class` choose among the run's images."""
    wanted, limit = (
        None if getattr(config, key) == keys.get(key) else getattr(config, key)
        for key in ("classes", "val_per_class")
    )
    if not (wanted or limit):
        return own
    classes, seed, val = own.manifest.classes, own.manifest.settings["subset_seed"], own.val
    labels: list[Any] = sorted(range(len(classes)), key=lambda label: draw(seed, classes[label]))
    if isinstance(wanted, int):
        labels = labels[:wanted]
    elif wanted:
        listed = Cache(config, val.size, training=False).config.classes
        labels = match_classes(listed, classes, own.notes.aliases)
        require(None not in labels, "data.classes names classes that the net's run did not have.")
    keep = np.zeros(len(val), bool)
    for label in labels:
        indices = np.flatnonzero(val.labels == label).tolist()
        keep[sorted(indices, key=lambda n: draw(seed, val.name(n).rsplit(".", 1)[0]))[:limit]] = (
            True
        )
    return own if keep.all() else with_fewer_val(own, keep, config.cache_folder, own.notes.copies)


def _unseen(cache: Cache, trained: Pack | None, keys: Mapping[str, Any]) -> Pack:
    """The data set's validation or test split, or else all of it, without the training images."""
    pack, name = cache.pack(), keys["name"]
    is_a_split = pack.notes.val_split not in ("", "train")
    if official_number(pack.val.name(0)) and name == "imagenet":
        return pack
    if is_a_split and published_set(cache.config.name):
        return pack
    if name == "given" or not trained:  # `fit` gets pixels, which a file may give otherwise
        is_other_set = name == "imagenet" and not wordnet_id_in(pack.val.name(0))
        is_other_set |= bool(published_set(name)) and pack.notes.val_split != "train"
        require(
            is_a_split or is_other_set,
            f"The net may have trained on images in {cache.root}, which has no validation split, "
            f"and it cannot be told which.\nWithout data and data.root, the run's own validation "
            f"images are scored. {_asking_for_all(cache)}",
        )
    return _without(pack, pack.copies_of(trained), cache) if trained else pack


def _without(pack: Pack, trained_on: NDArray[np.bool_], cache: Cache) -> Pack:
    if not (count := int(trained_on.sum())):
        return pack
    require(
        count < len(trained_on),
        f"The net trained on all the images of {cache.root}.\n{_asking_for_all(cache)}",
    )
    logger.info(f"Left out: {count:,} of the {len(trained_on):,} images, which the net trained on.")
    return with_fewer_val(pack, ~trained_on, cache.config.cache_folder, count)


def _asking_for_all(cache: Cache) -> str:
    return f"To score these all the same, add {setting('val', str(cache.root))}."
