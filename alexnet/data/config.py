"""The `data` keys. Their defaults are in conf/data/folder.yaml."""

import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from alexnet.data.published import PUBLISHED, published_set
from alexnet.errors import UserError, require, require_at_least, require_choice

SUBSET_KEYS = ("classes", "train_per_class", "val_per_class")
PART_KEYS = ("train", "val", "labels")
LABEL_RULES = ("folders", "file_names")  # the values of data.labels that are no paths

_OWN_NAMES = ("synthetic", "imagenette", "imagenet", "folder", "given")
_LIMITS = {"workers": 1024, "train_per_class": 10**9, "val_per_class": 10**9, "repeats": 10**6}


def whole_path(text: str) -> Path:
    try:
        return Path(os.path.normpath(Path(text).expanduser().absolute()))
    except RuntimeError:
        raise UserError(
            f"There is no home folder for the ~ in {text}.\nGive a whole path. For the cache, that "
            "is data.cache_dir=FOLDER, or the variable ALEXNET_CACHE."
        ) from None


@dataclass
class DataConfig:
    name: str
    root: str | None
    cache_dir: str
    storage: str
    workers: int | None
    classes: Any  # a count, a list of ids, a file of ids, or None; OmegaConf has no such union
    train_per_class: int | None
    val_per_class: int | None
    holdout: float
    subset_seed: int
    exif_rotation: bool | None
    max_pixels: int
    max_unreadable: float
    skip_unreadable_val: bool
    verify: bool
    url: str | None
    md5: str | None
    train: str | None = None
    val: str | None = None
    labels: str | None = None
    blend: float = 0.0
    repeats: int = 1
    options: dict[str, Any] | None = None

    @property
    def cache_folder(self) -> Path:
        return whole_path(self.cache_dir)

    def __post_init__(self) -> None:
        for key, value in ((each.name, getattr(self, each.name)) for each in fields(self)):
            require(
                not isinstance(value, str) or value.strip(),
                f"data.{key} is empty. Give it a value, or leave it out.",
            )
            if key in _LIMITS:
                limit = _LIMITS[key]
                require((value or 0) <= limit, f"data.{key}={value} must be at most {limit:,}.")
        is_published = bool(published_set(self.name))
        require(
            is_published or self.name in _OWN_NAMES,
            f"data.name={self.name} is no data set. With data=torchvision, set data.name to one "
            f"of: {', '.join(dict.fromkeys(each.name for each in PUBLISHED))}.\n"
            "For other images, use data=imagenet, data=imagenette or data=folder.",
        )
        require(is_published or not self.options, "data.options is for data=torchvision.")
        require(
            not (is_published and (self.labels or self.url)),
            f"torchvision has the labels and the address of {self.name}. Leave data.labels and "
            "data.url out, or use data=folder.",
        )
        require_choice("data.storage", self.storage, ("raw", "jpeg"))
        require_at_least(0, {"data.workers": self.workers, "data.subset_seed": self.subset_seed})
        self._check_classes()
        require_at_least(
            1,
            {
                "data.train_per_class": self.train_per_class,
                "data.val_per_class": self.val_per_class,
                "data.max_pixels": self.max_pixels,
                "data.repeats": self.repeats,
            },
        )
        require(0 < self.holdout < 1, f"data.holdout={self.holdout} must be between 0 and 1.")
        require(
            0 <= self.max_unreadable <= 1,
            f"data.max_unreadable={self.max_unreadable} must be a share, from 0 to 1.",
        )
        require(
            self.name != "synthetic" or not (self.root or self.train or self.val or self.labels),
            "data=synthetic reads no files. For data.root, add data=folder or data=imagenet.",
        )
        require(0 <= self.blend <= 1, f"data.blend={self.blend} must be a share, from 0 to 1.")
        require(self.name == "synthetic" or not self.blend, "data.blend is for data=synthetic.")
        require(
            self.name == "synthetic" or self.repeats == 1, "data.repeats is for data=synthetic."
        )
        require(not self.url or self.md5, "data.url needs data.md5, the archive's checksum.")

    def _check_classes(self) -> None:
        if isinstance(self.classes, str) and self.classes.isdecimal():
            self.classes = int(self.classes)
        if isinstance(self.classes, list | tuple):
            self.classes = [str(each) for each in self.classes]
            require(len(set(self.classes)) > 1, f"data.classes={self.classes} needs two classes.")
        elif isinstance(self.classes, int):
            require_at_least(2, {"data.classes": self.classes})
        else:
            require(
                isinstance(self.classes, str | None),
                f"data.classes={self.classes} must be a count, a list of ids, or a file of ids.",
            )
