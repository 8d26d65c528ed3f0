"""Packs from before labels were cross-checked stay in use, unless their labels are wrong."""

import itertools
import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from alexnet.data.classes import display_name, imagenet_classes
from alexnet.data.notes import Notes
from alexnet.data.pack import Pack
from alexnet.data.sources.ground_truth import known_class
from alexnet.data.sources.names import class_key, other_words, split_in
from alexnet.data.sources.plan import Plan
from alexnet.errors import UserError, require


def has_the_labels_of(pack: Pack, plan: Plan) -> bool:
    """Whether the plan gives each of its images the same class. It may choose other images."""

    def digests(images: Iterable[tuple[str, str]]) -> NDArray[np.int64]:
        pairs = ((class_key(plan.aliases.get(each, each)), name) for each, name in images)
        return np.fromiter(map(hash, pairs), np.int64)

    entries = itertools.chain(plan.source.train or (), plan.source.val or ())
    planned = digests(
        (each.class_id, os.fsencode(each.name).decode(errors="backslashreplace"))
        for each in entries
    )
    packed = digests(
        (pack.manifest.classes[label], images.name(index))
        for images in (pack.val, pack.train)
        for index, label in enumerate(images.labels)
    )
    return bool(np.isin(packed, planned).all())


def check_without_source(pack: Pack) -> None:
    """What the pack shows by itself."""
    if Notes.read(pack.folder):
        return
    classes, again = pack.manifest.classes, "Prepare it anew where its source is."
    families = {tuple(other_words(each)) for each in classes}
    require(
        not (len(families) == 1 and all(map(split_in, classes))),
        f"The pack {pack.folder} has splits for classes: {', '.join(classes[:3])}.\n{again}",
    )
    for index, label in enumerate(pack.val.labels):
        truth = known_class(name := pack.val.name(index))
        if truth not in (None, classes[label]) and classes[label] in imagenet_classes():
            raise UserError(
                f"The pack {pack.folder} has wrong labels: {name} is {display_name(truth or '')} "
                f"in every copy of ImageNet, and {display_name(classes[label])} there.\n{again}"
            )
