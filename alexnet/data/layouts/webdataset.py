"""WebDataset shards, as timm publishes them: an image, a .cls and a .json for each sample."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path

from alexnet.data.layouts.numbering import Examples, Numbering
from alexnet.data.layouts.tars import entry_of, members, open_tar, read_member
from alexnet.data.source import Entry, Source
from alexnet.data.survey import has_image_ending
from alexnet.errors import UserError


def webdataset_source(
    train: list[Path], val: list[Path], stated: list[str] | None, imagenet: bool
) -> Source:
    def examples() -> Examples:
        return ((entry.name, number) for entry, number in _samples(train))

    def entries(shards: list[Path]) -> Iterator[Entry]:
        for entry, number in _samples(shards):
            yield entry._replace(class_id=numbering.class_id(number, entry.name, entry.location))

    numbering = Numbering(stated, examples if train else None, imagenet)
    return Source(
        "WebDataset shards", entries(train) if train else None, entries(val) if val else None
    )


def _samples(shards: list[Path]) -> Iterator[tuple[Entry, int]]:
    for shard in shards:
        with open_tar(shard) as archive:
            for key, group in itertools.groupby(
                members(archive), lambda m: m.name.rsplit(".", 1)[0]
            ):
                files = {member.name[len(key) :].lower(): member for member in group}
                try:
                    image = next(files[ending] for ending in files if has_image_ending(ending))
                    notes = (
                        json.loads(read_member(archive, files[".json"])) if ".json" in files else {}
                    )
                    label = (
                        read_member(archive, files[".cls"]) if ".cls" in files else notes["label"]
                    )
                    number, name = int(label), notes.get("filename", image.name)
                except (StopIteration, KeyError, ValueError, TypeError, AttributeError) as error:
                    raise UserError(
                        f"The sample {key} in {shard} needs an image, and a whole number as its "
                        f"label in a .cls or .json file. It has: {', '.join(files)}."
                    ) from error
                yield entry_of(image, "", shard)._replace(name=str(name).rpartition("/")[2]), number
