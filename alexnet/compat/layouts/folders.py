"""A folder, or a tar, for each class."""

import logging
from collections.abc import Iterator
from pathlib import Path

from alexnet.compat.layouts.survey import Survey, is_image
from alexnet.compat.layouts.tars import images_in
from alexnet.data.classes import WORDNET_ID, display_name
from alexnet.data.source import Entry
from alexnet.errors import require

logger = logging.getLogger(__name__)


def class_holders(folder: Path, survey: Survey) -> dict[str, Path]:
    """Where a class has both, its tar counts: the folder may be half unpacked."""
    children = survey.children(folder)
    tars = [each for each in children if each.suffix == ".tar" and WORDNET_ID.fullmatch(each.stem)]
    # A link that leads nowhere may be a class, and losing one would shift the labels.
    folders = [each for each in children if each.is_dir() or not (each.exists() or is_image(each))]
    return {each.name: each for each in folders} | {each.stem: each for each in tars}


def loose_images(folder: Path, survey: Survey) -> list[Path]:
    return [each for each in survey.children(folder) if is_image(each) and not each.is_dir()]


def class_entries(folder: Path, survey: Survey, *, may_be_empty: bool) -> Iterator[Entry]:
    if loose := loose_images(folder, survey):
        logger.warning(f"Left out {len(loose):,} images in no class folder, such as {loose[0]}.")
    for class_id, holder in class_holders(folder, survey).items():
        require(holder.exists(), f"The link {holder} leads nowhere. Mend it or remove it.")
        if holder.is_file():
            yield from images_in(holder, class_id)
            continue
        found = False
        for path in survey.images(holder):
            found = True
            yield Entry.of_file(class_id, path)
        require(
            found or may_be_empty,
            f"The class {display_name(class_id)} is empty: {holder} holds no images.\n"
            "Add some or remove the folder. If it is no class at all, check data.root.",
        )
