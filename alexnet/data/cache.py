"""Finding a config's pack under `data.cache_dir`, and making it when it is absent or stale."""

import hashlib
import json
import logging
import os
import re
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from alexnet.data import synthetic
from alexnet.data.catalogue import Catalogue
from alexnet.data.config import DataConfig
from alexnet.data.download import download, download_path
from alexnet.data.layouts.recognise import recognise
from alexnet.data.locks import exclusive
from alexnet.data.pack import FORMAT, MANIFEST, STAMPS, DamagedPackError, Manifest, Pack
from alexnet.data.packing import Draft
from alexnet.data.survey import Survey, unchanged
from alexnet.data.verify import is_intact, matches_source
from alexnet.errors import UserError, require
from alexnet.files import write_json

logger = logging.getLogger(__name__)

_SUBSET_KEYS = ("classes", "train_per_class", "val_per_class")
_CONTENT_KEYS = ("name", "storage", "holdout", "subset_seed", "exif_rotation", "max_pixels")


def find_or_prepare(config: DataConfig, size: int, *, training: bool) -> Pack:
    cache = _Cache(config, size)
    if cache.root and (cache.root / MANIFEST).is_file():
        return cache.open_named(cache.root, training)
    # A whole pack serves evaluation too.
    for with_train in dict.fromkeys([True, training]):
        if found := cache.ready(with_train):
            return found
    return cache.prepare(training)


class _Cache:
    def __init__(self, config: DataConfig, size: int) -> None:
        self._config, self._size = config, size
        self._folder = Path(config.cache_dir).expanduser().absolute()
        self._downloads = bool(config.url and not config.root)
        self.root: Path | None = None
        if config.root:
            self.root = Path(os.path.normpath(Path(config.root).expanduser().absolute()))
        elif self._downloads:
            self.root = download_path(config)
        require(
            self.root or config.name == "synthetic",
            f"data={config.name} needs data.root=FOLDER: where the images, or their archives, lie.",
        )
        self._roots = [str(self.root), os.path.realpath(self.root)] if self.root else []

    def open_named(self, folder: Path, training: bool) -> Pack:
        """A pack that `data.root` points at."""
        found = self._checked(Pack(folder))
        made = found.manifest.settings
        require(
            made["size"] == self._size,
            f"The pack {folder} holds images of {made['size']} pixels, and the model takes "
            f"{self._size}.\nPrepare one with the same model=... as this command.",
        )
        for key in _SUBSET_KEYS:
            require(
                getattr(self._config, key) in (None, made[key]),
                f"The pack {folder} was made with another data.{key}, and cannot be cut.\n"
                "Leave that key out, or point data.root at the source.",
            )
        require(made["training"] or not training, f"The pack {folder} has no training images.")
        require(
            self._config.name != "imagenet" or made["name"] == "imagenet",
            f"The pack {folder} was not made with data=imagenet. Use data=folder.",
        )
        return found

    def ready(self, training: bool) -> Pack | None:
        """A pack that is usable as it is. This writes nothing, so the cache may be read-only."""
        if self._source_is_absent():
            return self._orphan(training)
        with suppress(DamagedPackError, OSError, ValueError):
            target = self._target(training)
            if not self._config.verify and unchanged(json.loads((target / STAMPS).read_bytes())):
                return Pack(target)
        return None

    def prepare(self, training: bool) -> Pack:
        if self._downloads:
            download(self._config)
        if self._source_is_absent():
            raise UserError(self._explain_absence())
        target = self._target(training)
        with exclusive(target):
            try:
                return self.ready(training) or self._bring_up_to_date(target, training)
            except sqlite3.OperationalError as error:
                raise UserError(
                    f"Cannot keep the list of images in a temporary file: {error}.\n"
                    "Set TMPDIR to a folder with 1 GB free."
                ) from error

    def _bring_up_to_date(self, target: Path, training: bool) -> Pack:
        config, survey = self._config, Survey()
        if self.root:
            source = recognise(self.root.resolve(), survey, imagenet=config.name == "imagenet")
            logger.info(f"Found {source.form} in {self.root}.")
        else:
            source = synthetic.synthetic_source(config)
        with closing(Catalogue(source, config, training=training)) as catalogue:
            listing, stamps = catalogue.fingerprint()
            try:
                old = Pack(target)
                if old.manifest.listing != listing or (
                    config.verify and not matches_source(old, source, catalogue)
                ):
                    logger.warning(f"{self.root} has changed since it was prepared.")
                else:  # only litter came or went
                    write_json(target / STAMPS, survey.stamps | stamps)
                    return self._checked(old)
            except DamagedPackError:
                if target.exists():
                    logger.warning(f"The pack {target} is incomplete or damaged.")
            logger.info(f"Preparing {len(catalogue):,} images in {target}.")
            draft = Draft(Path(f"{target}.partial"), source, catalogue, config, self._size)
            draft.write(listing, self._settings(training), self._roots)
        write_json(draft.folder / STAMPS, survey.stamps | stamps)
        draft.publish(target)
        return Pack(target)

    def _checked(self, found: Pack) -> Pack:
        if self._config.verify and not is_intact(found):
            raise DamagedPackError(found.folder, "its checksums do not match")
        return found

    def _settings(self, training: bool) -> dict[str, Any]:
        config = self._config
        settings = {key: getattr(config, key) for key in _CONTENT_KEYS + _SUBSET_KEYS}
        if config.name == "synthetic":
            settings["generator"] = synthetic.VERSION
        if self._downloads:
            settings["md5"] = config.md5
        return settings | {"size": self._size, "training": training}

    def _target(self, training: bool) -> Path:
        # A download is known by its checksum, so that its pack moves with the cache.
        root = None if self._downloads else self._roots[1:]
        key = json.dumps([FORMAT, root, self._settings(training)], sort_keys=True)
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return self._folder / f"{self._config.name}-{self._size}-{self._config.storage}-{digest}"

    def _source_is_absent(self) -> bool:
        root = self.root  # an empty folder is a mount point without its disk
        return bool(root and (not root.exists() or (root.is_dir() and not any(root.iterdir()))))

    def _packs(self) -> dict[Path, Manifest]:
        found = {}
        for folder in sorted(self._folder.glob(f"{self._config.name}-*")):
            if re.search(r"-[0-9a-f]{12}$", folder.name):  # not a draft or a lock
                with suppress(UserError):
                    found[folder] = Manifest.read(folder)
        return found

    def _orphan(self, training: bool) -> Pack | None:
        """The pack that was made from this root, on a machine that had it."""
        for folder, manifest in self._packs().items():
            same_root = self._downloads or set(self._roots) & set(manifest.roots)
            if same_root and manifest.settings == self._settings(training):
                logger.info(f"{self.root} is not here, so its pack is used as it is.")
                return self._checked(Pack(folder))
        return None

    def _explain_absence(self) -> str:
        assert self.root
        state = "is empty" if self.root.exists() else "does not exist"
        packs = [f"  {folder} (from {made.roots[0]})" for folder, made in self._packs().items()]
        if packs:
            packs = [
                "No pack was made from it with these settings. data.root may name one:",
                *packs,
            ]
        return "\n".join([f"data.root: {self.root} {state}. Check the path.", *packs[:6]])
