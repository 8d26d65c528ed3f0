"""The images that nets are scored on: the data's validation images that none of them trained on."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from alexnet.data.classes import match_classes
from alexnet.data.config import DataConfig
from alexnet.data.dataset import Dataset, dataset_of
from alexnet.data.packs.cache import Cache
from alexnet.data.packs.catalogue import draw
from alexnet.data.packs.pack import Pack
from alexnet.data.seen import find_seen, training_sets
from alexnet.errors import require
from alexnet.runs.checkpoint import Checkpoint


def open_scored(config: DataConfig, nets: Sequence[Checkpoint]) -> Dataset:
    whole, seen, is_certain, unwanted = _open(config, nets)
    require(
        len(seen) + len(unwanted) < len(whole.val),
        f"{'These nets have' if len(nets) > 1 else 'The net has'} trained on all {len(seen):,} of "
        "these images.\nName others with data.root=FOLDER. To score these all the same, give "
        "evaluate training_images=true.",
    )
    return whole.without(seen, is_certain, unwanted)


def open_with_training_images(
    config: DataConfig, nets: Sequence[Checkpoint]
) -> tuple[Dataset, int]:
    """Also return how many of the images trained a net."""
    whole, seen, is_certain, unwanted = _open(config, nets)
    return whole.without([], is_certain, unwanted), len(seen)


def _open(
    config: DataConfig, nets: Sequence[Checkpoint]
) -> tuple[Dataset, list[int], bool, list[int]]:
    """The whole data set; the wanted images that are trained on, if that is certain; the others."""
    cache = Cache(config, nets[0].model_config.image_size, training=False)
    pack, folder = cache.pack(), config.cache_folder
    sets = {
        (each["identity"], each["official"]): each
        for net in nets
        for each in training_sets(net, folder)
    }
    is_seen, is_certain = find_seen(pack, list(sets.values()), folder)
    is_wanted = _wanted(pack, cache.config) if pack.folder == cache.root else is_seen | True
    seen, unwanted = (np.flatnonzero(each).tolist() for each in (is_seen & is_wanted, ~is_wanted))
    return dataset_of(pack, config, training=False), seen, is_certain, unwanted


def _wanted(pack: Pack, config: DataConfig) -> NDArray[np.bool_]:
    """`data.classes` and `data.val_per_class` choose within a pack as they would in its source."""
    classes, seed, val = pack.manifest.classes, pack.manifest.settings["subset_seed"], pack.val
    labels: Sequence[int | None] = sorted(range(len(classes)), key=lambda n: draw(seed, classes[n]))
    if isinstance(config.classes, list):
        labels = match_classes(config.classes, classes, pack.notes.aliases)
        require(None not in labels, f"data.classes names classes that {pack.folder} lacks.")
    else:
        labels = labels[: config.classes]
    is_wanted = np.zeros(len(val), bool)
    for label in labels:
        indices = np.flatnonzero(val.labels == label).tolist()
        if config.val_per_class:
            indices.sort(key=lambda n: draw(seed, val.name(n).rsplit(".", 1)[0]))
        is_wanted[indices[: config.val_per_class]] = True
    return is_wanted
