"""Each image's split and class, decided from the listing alone."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from alexnet.data.config import LABEL_RULES
from alexnet.data.source import Entry, Source
from alexnet.data.sources.aliases import imagenet_ids
from alexnet.data.sources.containers.listing import Listing
from alexnet.data.sources.containers.tree import Folder
from alexnet.data.sources.omissions import find_omissions
from alexnet.data.sources.parts import Part, Parts
from alexnet.data.sources.places import Places, Request
from alexnet.data.sources.wording import form_of, origin_of, unused
from alexnet.errors import require


@dataclass
class Plan:
    source: Source
    lines: dict[str, str] = field(default_factory=dict)  # where each split and its labels are from
    unused: list[str] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)  # from other names to WordNet ids
    warnings: list[str] = field(default_factory=list)


def make_plan(listing: Listing, request: Request) -> Plan:
    places, is_whole = Places(listing, request), request.purpose == "whole"
    reader = Parts(places)
    name = "test" if is_whole and not places.tops("val") else "val"
    skips_training = is_whole or (request.purpose == "validation" and request.imagenet)
    parts: dict[str, Part] = {}
    if not (places.tops(name) and skips_training) or request.counts_classes:
        parts |= reader.training()
    if places.tops(name):
        parts["val"] = reader.validation(name)
    elif is_whole and parts:
        parts = {"val": parts.get("val") or parts.get("test") or parts["train"]}
    _require_named_labels_used(places, list(parts.values()))
    require(parts.keys() - {"test"}, _explain_nothing(places.root))
    omissions = list(find_omissions(places, parts))
    parts.pop("test", None)
    splits = list(dict.fromkeys(part.split for part in parts.values()))

    forms = dict.fromkeys(form_of(part) for part in parts.values())
    train, val = (_entries(places, parts[s]) if s in parts else None for s in ("train", "val"))
    known = [(code, id_) for each in splits for code, id_, _ in each.known(each.labels.classes)]
    return Plan(
        Source(", and ".join(forms), train, val, listing.fetch),
        {role: origin_of(places, part) for role, part in parts.items()},
        list(unused(places, list(parts.values()))),
        imagenet_ids(places.vocabulary, known, [top.path for each in splits for top in each.tops]),
        [*listing.warnings(), *(e for each in splits for e in each.labels.warnings), *omissions],
    )


def _require_named_labels_used(places: Places, parts: list[Part]) -> None:
    require(
        places.request.labels in (None, *LABEL_RULES)
        or places.request.purpose != "training"
        or any(part.split.has_named_table for part in parts)
        or places.named_class_maps(),
        f"data.labels={places.request.labels} names none of these images, and is no list of "
        "classes.\nA table needs a column of the images' names, and one of their classes.",
    )


def _entries(places: Places, part: Part) -> Iterator[Entry]:
    for start in range(0, len(part.positions), 100_000):  # in blocks, to spare memory
        block = part.positions[start : start + 100_000]
        classes = map(
            places.vocabulary.names.__getitem__, part.split.labels.classes[block].tolist()
        )
        yield from places.listing.entries(part.split.images[block], classes)


def _explain_nothing(root: Folder) -> str:
    names = [*root.contents.folders, *root.contents.other_names]
    return (
        f"Found no images in {root.path}, which holds {', '.join(names[:5]) or 'nothing'}"
        f"{', ...' * (len(names) > 5)}.\nPoint data.root at a folder or an archive with the "
        "images, or name the parts with data.train and data.val. docs/data.md has the rules."
    )
