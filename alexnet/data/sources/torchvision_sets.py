"""Reading a published set with torchvision. Nothing is written to its folder."""

import inspect
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from alexnet.data.config import DataConfig
from alexnet.data.published import PublishedSet, published_set
from alexnet.data.sources.map_style import map_style_source
from alexnet.data.sources.source import FileStats, Source, file_stat
from alexnet.errors import UserError, require


@contextmanager
def torchvision_source(root: Path, config: DataConfig, *, training: bool) -> Iterator[Source]:
    """Without `training`, take the split that validates, or else all images."""
    published = published_set(config.name, root)
    assert published
    if not (found := published.find(root)):
        raise UserError(
            f"{root} does not hold {published.name}, which needs "
            f"{', '.join(published.files.split())}.\nPoint data.root at the folder with these, "
            "unpacked, or leave it out to download the set."
        )
    splits = split_names(published, config)
    if not training:
        splits = {"val": splits.get("val", "")}
    with tempfile.TemporaryDirectory(prefix="alexnet-") as scratch:
        try:
            expected = _as_torchvision_expects(published, found, Path(scratch))
            sets = {r: open_split(published, expected, splits[r], config, found) for r in splits}
        except Exception as error:  # torchvision, and the libraries under it, raise many kinds
            raise UserError(
                f"torchvision cannot read {published.name} in {found}: {cause_of(error)}.\nIt "
                "takes only the published files, whole and unchanged. Check them and any "
                "data.train, data.val and data.options, or leave data.root out to download it."
            ) from error
        source, _ = map_style_source(
            "torchvision", sets.get("train"), sets.get("val"), config.exif_rotation
        )
        source.stats = _stats(published, found)
        source.origins = {role: f"of its {splits[role] or 'only'} split" for role in splits}
        source.val_split, variant = splits.get("val", ""), f"{published.name}{config.options or ''}"
        own = {"train": [published.train], "val": [published.val, "test"]}
        source.official = {role: variant for role in splits if splits[role] in own[role]}
        if source.val_split == published.val == "test":
            source.origins["val"] += f", since {published.name} has no validation split"
        yield source


def split_names(published: PublishedSet, config: DataConfig) -> dict[str, str]:
    """Its own names for the splits that train and validate."""
    require(
        published.train or not (config.train or config.val),
        f"{published.name} has no splits. Leave data.train and data.val out.",
    )
    train, val = config.train or published.train or "", config.val or published.val
    return {"train": train} | ({} if val in (None, "holdout") else {"val": val})


def open_split(
    published: PublishedSet, root: Path, split: str, config: DataConfig, found: Path | None
) -> Any:
    """Its files really lie in `found`. Without that, they are downloaded if need be."""
    from torchvision import datasets  # slow to import

    kind = getattr(datasets, published.name)
    takes = inspect.signature(kind).parameters
    arguments = published.options | (config.options or {})
    if "train" in takes or issubclass(kind, datasets.MNIST):
        if split not in ("train", "test"):
            raise ValueError("it has only the splits train and test")
        arguments["train"] = split == "train"
    elif split:
        arguments["split"] = split
    if found and "loader" in takes:  # so that only the chosen images are decoded, on all cores
        arguments["loader"] = lambda path: found / Path(path).relative_to(root / published.folder)
    if "download" in takes or issubclass(kind, datasets.MNIST):  # some take it by **kwargs
        arguments["download"] = not found
    items = kind(str(root), **arguments)
    if hasattr(items, "categories"):  # Caltech's word
        items.classes = items.categories
    return items


def _as_torchvision_expects(published: PublishedSet, found: Path, scratch: Path) -> Path:
    """A root with the files in their expected place, by links and unpacked copies if need be."""
    from torchvision import datasets

    if found.is_file():
        checksum = getattr(datasets, published.name).tgz_md5
        if not datasets.utils.check_integrity(found, checksum):
            raise OSError(f"its MD5 checksum is not {checksum}")
        datasets.utils.extract_archive(found, scratch)
        return scratch
    parts = Path(published.folder).parts
    packed = [each for each in found.glob("*-idx?-*.gz") if not each.with_suffix("").exists()]
    if not packed and found.parts[len(found.parts) - len(parts) :] == parts:
        return Path(*found.parts[: len(found.parts) - len(parts)])
    (place := scratch / published.folder).mkdir(parents=True)
    for each in packed:  # before there are links, through which it could write
        datasets.utils.extract_archive(each, place)
    for each in found.iterdir():
        (place / each.name).symlink_to(each)
    return scratch


def _stats(published: PublishedSet, found: Path) -> FileStats:
    """Of all its files."""
    paths = [str(found)]
    for pattern in published.files.split():
        for top in found.glob(pattern.partition("/")[0]):
            paths += [str(top), *(folder + os.sep for folder, _, _ in os.walk(top))]
    return {path: file_stat(path) for path in paths}


def cause_of(error: Exception) -> str:
    """Without torchvision's advice to pass download=True, which is no key here."""
    return " ".join(str(error).partition(" You can ")[0].split()).rstrip(".")
