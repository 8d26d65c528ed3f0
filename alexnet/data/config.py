"""The `data` keys. Their defaults are in conf/data/folder.yaml."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from alexnet.data.published import PUBLISHED, published_set
from alexnet.errors import UserError, require
from alexnet.settings.fields import (
    Integer,
    NonNegativeInt,
    Number,
    PathText,
    PositiveInt,
    Seed,
    settings,
)
from alexnet.settings.roles import ChoosesImages, Defining, Incidental, Role, keys_with

SUBSET_KEYS = ("classes", "max_classes", "train_per_class", "val_per_class")
NARROWING_KEYS = ("classes", "val_per_class")  # in scoring, they also choose within a pack
PART_KEYS = ("train", "val", "labels", "exclude")
LABEL_RULES = ("folders", "file_names", "stored")  # the values of data.labels that are no paths
DEFAULT_HOLDOUT = 0.1
IMAGENET100 = "imagenet100"  # a value of data.classes

_OWN_NAMES = ("synthetic", "imagenette", "imagenet", "folder", "given")


def whole_path(text: str) -> Path:
    try:
        return Path(os.path.normpath(Path(text).expanduser().absolute()))
    except RuntimeError:
        raise UserError(
            f"There is no home folder for the ~ in {text}.\nGive a whole path. For the cache, that "
            "is data.cache_dir=FOLDER, or the variable ALEXNET_CACHE."
        ) from None


def _checked_classes(value: Any) -> Any:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value
    if isinstance(value, list | tuple):
        value = [str(each) for each in value]
    count = len(set(value)) if isinstance(value, list) else value
    is_file = isinstance(value, str | Path) and str(value).strip()
    if not (value is None or is_file or (isinstance(count, int) and count > 1)):
        raise ValueError("it takes two classes or more: a count, a list of ids, or a file of ids")
    return str(value) if is_file else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) or value is None else [value]


UpToAll = Annotated[Number, Field(ge=0, le=1)]


@settings
class DataConfig:
    name: ChoosesImages[str]
    root: ChoosesImages[PathText | None]
    cache_dir: Incidental[PathText]
    storage: ChoosesImages[Literal["auto", "raw", "jpeg"]]
    workers: Incidental[Annotated[NonNegativeInt, Field(le=1024)] | None]
    classes: ChoosesImages[Annotated[Any, BeforeValidator(_checked_classes)]]
    train_per_class: ChoosesImages[PositiveInt | None]
    val_per_class: ChoosesImages[PositiveInt | None]
    holdout: ChoosesImages[Annotated[Number, Field(gt=0, lt=1)] | None]
    subset_seed: ChoosesImages[Seed]
    exif_rotation: Defining[bool | None]
    max_pixels: ChoosesImages[Annotated[Integer, Field(ge=1)]]
    max_unreadable: UpToAll
    skip_unreadable_val: bool
    verify: Incidental[bool]
    url: ChoosesImages[str | None]
    md5: str | None
    # A stored run that lacks one of these keys ran at its default.
    train: ChoosesImages[PathText | None] = None
    val: ChoosesImages[PathText | None] = None
    labels: ChoosesImages[PathText | None] = None
    exclude: ChoosesImages[Annotated[list[str] | None, BeforeValidator(_as_list)]] = None
    blend: ChoosesImages[UpToAll] = 0.0
    repeats: Defining[Annotated[PositiveInt, Field(le=10**6)]] = 1
    options: ChoosesImages[dict[str, Any] | None] = None
    max_classes: ChoosesImages[Annotated[PositiveInt, Field(ge=2)] | None] = None
    drawn_per_class: Annotated[list[PositiveInt], Field(min_length=2, max_length=2)] | None = None

    @property
    def cache_folder(self) -> Path:
        return whole_path(self.cache_dir)

    def __post_init__(self) -> None:
        if self.storage == "auto":
            self.storage = "jpeg" if self.classes == IMAGENET100 else "raw"
        is_published, is_synthetic = bool(published_set(self.name)), self.name == "synthetic"
        require(
            is_published or self.name in _OWN_NAMES,
            f"data.name={self.name} is no data set. With data=torchvision, set data.name to one "
            f"of: {', '.join(dict.fromkeys(each.name for each in PUBLISHED))}.\n"
            "For other images, use data=imagenet, data=imagenette or data=folder.",
        )
        require(is_published or not self.options, "data.options is for data=torchvision.")
        require(
            not (is_published and (self.labels or self.url or self.exclude)),
            f"torchvision has the images, the labels and the address of {self.name}. Leave "
            "data.labels, data.exclude and data.url out, or use data=folder.",
        )
        require(
            not is_synthetic or not any(getattr(self, key) for key in ("root", "url", *PART_KEYS)),
            "The generated images need no files. For data.root, add data=folder or data=imagenet, "
            "or experiment=subset for a first try.",
        )
        require(is_synthetic or not self.blend, "data.blend is for data=synthetic.")
        require(is_synthetic or self.repeats == 1, "data.repeats is for data=synthetic.")
        require(not self.url or self.md5, "data.url needs data.md5, the archive's checksum.")


def with_default_counts(config: DataConfig) -> DataConfig:
    """For generated images. Their presets leave the counts null, or `fit(data=…)` would be cut."""
    train, val = config.drawn_per_class or (128, 32)  # runs from before that key had these
    return replace(
        config,
        classes=config.classes or config.max_classes or 10,
        train_per_class=config.train_per_class or train,
        val_per_class=config.val_per_class or val,
        drawn_per_class=None,
    )


IMAGE_KEYS = keys_with(Role.CHOOSES_IMAGES, DataConfig)
