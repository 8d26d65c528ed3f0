"""What a checkpoint keeps about the images that its run trained and validated on."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self, TypedDict

from torch import Tensor

from alexnet.data.classes import display_some


@dataclass(frozen=True)
class DataRecord:
    identity: str = ""
    storage: str = ""
    description: str = ""
    held_out: bool = False  # the source had no validation split, so a share of training validated
    images_crc: int = 0  # of its pack, to tell packs of the same images apart
    # For "training" and "validation": each class's number of images, and the sum of their CRCs.
    per_class: dict[str, list[list[int]]] | None = None
    # The places of the pack's validation images that had trained the net which the run began with.
    left_out: list[int] = field(default_factory=list)
    is_certain: bool = True  # that no others had
    has_drafts: bool = True  # see `Cache`; a pack that is made again must have the same pixels

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        """From a checkpoint's `data`. Earlier releases kept `held_out` only in the description."""
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        migrated: dict[str, Any] = {"held_out": "held out" in known.get("description", "")}
        return cls(**migrated | known)


def differences(
    before: DataRecord, now: DataRecord, classes_before: list[str], classes: list[str]
) -> Iterator[str]:
    """A line for each thing that differs."""
    if before.identity == now.identity:
        return
    if gone := set(classes_before) - set(classes):
        yield f"classes that are gone: {display_some(gone)}"
    if new := set(classes) - set(classes_before):
        yield f"new classes: {display_some(new)}"
    if not (before.per_class and now.per_class):
        is_alike = before.description == now.description
        yield f"the images: were {before.description}, now " + (
            "as many, with other contents, labels or names" if is_alike else now.description
        )
        return
    if _totals(*before.per_class.values()) == _totals(*now.per_class.values()):
        yield "the same image files, with other labels, in other splits or in another order"
    for split, rows in now.per_class.items():
        old = dict(zip(classes_before, before.per_class[split], strict=False))
        pairs = zip(classes, rows, strict=True)
        if changed := [each for each, row in pairs if old.get(each, row) != row]:
            counts = _totals(before.per_class[split])[0], _totals(rows)[0]
            yield (
                f"the {split} images of {display_some(changed)} "
                f"(the split had {counts[0]:,} images, and has {counts[1]:,})"
            )


def _totals(*splits: list[list[int]]) -> list[int]:
    return [sum(row[column] for rows in splits for row in rows) for column in (0, 1)]


class TrainingSet(TypedDict):
    """The training images of one run in a net's history, as a checkpoint keeps them."""

    digests: Tensor | None  # an int64 for each image; None if they are not known
    official: str  # the published set whose training split they are from, if any
    pack: str  # the folder with their pixels, which may be gone
    identity: str  # of that pack
