"""The `data` keys. Their defaults are in conf/data/folder.yaml."""

from dataclasses import dataclass
from typing import Any

from alexnet.errors import require, require_at_least, require_choice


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

    def __post_init__(self) -> None:
        require_choice(
            "data.name", self.name, ("synthetic", "imagenette", "imagenet", "folder", "given")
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
        require(self.cache_dir, "data.cache_dir is empty. Name a folder for the prepared images.")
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
