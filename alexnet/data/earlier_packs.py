"""When a new run may use a pack of an earlier release, whose readers checked less."""

import os

import numpy as np
from numpy.typing import NDArray

from alexnet.data.catalogue import Catalogue
from alexnet.data.classes import display_name, imagenet_classes
from alexnet.data.imagenet import class_in_name, official_number
from alexnet.data.names import other_words, split_in
from alexnet.data.pack import Pack
from alexnet.data.packing import MOST_COPIES
from alexnet.data.published import published_set
from alexnet.errors import require

_AGAIN = "Prepare it anew where its source is. The runs that it has served still resume."


def serves_in_place_of(pack: Pack, catalogue: Catalogue) -> bool:
    """Whether a new pack would have the same images. A JPEG pack's validation images differ."""
    made = pack.manifest
    if made.settings["storage"] != "raw" or made.classes != catalogue.classes:
        return False
    for images, entries in ((pack.train, catalogue.train), (pack.val, catalogue.val)):
        packed = [(made.classes[label], images.name(n)) for n, label in enumerate(images.labels)]
        names = (os.fsencode(each.name).decode(errors="backslashreplace") for each in entries)
        if packed != list(zip((each.class_id for each in entries), names, strict=True)):
            return False
    is_black = pack.val.read(0).max() < 64  # as 16-bit images of a low range were
    return not is_black and (catalogue.source.is_official or not pack.copies_of(pack).any())


def check_without_source(pack: Pack) -> NDArray[np.bool_]:
    """Refuse what the pack itself shows to be wrong. Return which validation images are copies."""
    classes = pack.manifest.classes
    if not pack.notes.version:  # nothing has ever checked its labels
        require(
            len(set(map(other_words, classes))) > 1 or not all(map(split_in, classes)),
            f"The pack {pack.folder} has splits for classes: {', '.join(classes[:3])}.\n{_AGAIN}",
        )
        for index, label in enumerate(pack.val.labels):
            truth, stated = class_in_name(file := pack.val.name(index)), classes[label]
            require(
                not official_number(file) or truth == stated or stated not in imagenet_classes(),
                f"The pack {pack.folder} has wrong labels: {file} is {display_name(truth or '')} "
                f"in every copy of ImageNet, and {display_name(stated)} there.\n{_AGAIN}",
            )
    copies = copies_within(pack)
    require(
        copies.sum() <= max(1, MOST_COPIES * len(copies)) and not copies.all(),
        f"In the pack {pack.folder}, {copies.sum():,} of the {len(copies):,} validation images "
        f"are copies of training images.\n{_AGAIN}",
    )
    return copies


def copies_within(pack: Pack) -> NDArray[np.bool_]:
    """Which validation images copy a training image. An official pair stays as it is published."""
    is_official = official_number(pack.val.name(0)) or published_set(pack.manifest.settings["name"])
    return np.asarray(pack.copies_of(pack) & (pack.manifest.held_out or not is_official))
