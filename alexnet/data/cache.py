"""Finding a config's pack under `data.cache_dir`, and making it when it is absent or stale."""

import hashlib
import json
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from alexnet.data import synthetic
from alexnet.data.catalogue import Catalogue
from alexnet.data.config import DataConfig
from alexnet.data.description import describe_plan
from alexnet.data.download import download, download_path
from alexnet.data.earlier_packs import check_without_source, has_the_labels_of
from alexnet.data.locks import exclusive
from alexnet.data.notes import Notes
from alexnet.data.pack import FORMAT, MANIFEST, STAMPS, DamagedPackError, Manifest, Pack
from alexnet.data.packing import Draft
from alexnet.data.source import Source
from alexnet.data.sources.legends import read_class_list
from alexnet.data.sources.listing import Listing
from alexnet.data.sources.places import Purpose, Request
from alexnet.data.sources.plan import Plan, make_plan
from alexnet.data.survey import Survey, unchanged
from alexnet.data.verify import is_intact, matches_source
from alexnet.errors import UserError, require
from alexnet.files import write_json

logger = logging.getLogger(__name__)

SUBSET_KEYS = ("classes", "train_per_class", "val_per_class")
_CONTENT_KEYS = ("name", "storage", "holdout", "subset_seed", "exif_rotation", "max_pixels")
PART_KEYS = ("train", "val", "labels")
_PURPOSES: tuple[Purpose, ...] = ("training", "validation", "whole")


def find_or_prepare(config: DataConfig, size: int, *, training: bool) -> Pack:
    return Cache(config, size).pack("training" if training else "validation")


class _Planned(NamedTuple):
    plan: Plan
    catalogue: Catalogue
    survey: Survey


class Cache:
    def __init__(
        self, config: DataConfig, size: int, given: tuple[Source, str] | None = None
    ) -> None:
        """`given` is a source that no key names, with a digest of its contents."""
        self._given = given
        if config.name == "synthetic":
            config = synthetic.with_default_counts(config)
        if config.classes and not isinstance(config.classes, int):
            listed = config.classes
            listed = read_class_list(listed, config.root) if isinstance(listed, str) else listed
            config = replace(config, classes=sorted(set(listed)))
        self._config, self._size = config, size
        self._folder = Path(config.cache_dir).expanduser().absolute()
        self._downloads = bool(config.url and not (config.root or config.train or config.val))
        self.root: Path | None = None
        if not config.root and (part := config.train or config.val):
            self._config = config = _with_whole_paths(config)
            self.root = _whole_path(re.sub(r"[^/\\]*\*.*", "", part))
        elif config.root:
            self.root = _whole_path(config.root)
        elif self._downloads:
            self.root = download_path(config)
        require(
            self.root or given or config.name == "synthetic",
            f"data={config.name} needs data.root=FOLDER: where the images, or their archives, lie.",
        )
        self.roots = [str(self.root), os.path.realpath(self.root)] if self.root else []

    @property
    def names_a_pack(self) -> bool:
        return bool(self.root and (self.root / MANIFEST).is_file())

    def pack(self, purpose: Purpose) -> Pack:
        if self.root and self.names_a_pack:
            return self.open_named(self.root, purpose == "training")
        # A pack with more in it serves too, if it has the same validation images.
        for other in _PURPOSES[: _PURPOSES.index(purpose)]:
            with suppress(UserError):
                found = self.ready(other)
                if found and (purpose != "whole" or _validates_on_all(found)):
                    return found
        if not (found := self.ready(purpose)):
            return self.prepare(purpose)
        self._show((Notes.read(found.folder) or Notes()).plan)
        return found

    def _show(self, plan: list[str]) -> None:
        if self.root and plan:
            logger.info("\n  ".join([f"The plan for {self.root}:", *plan]))

    def open_named(self, folder: Path, training: bool) -> Pack:
        """A pack that `data.root` points at."""
        found = self._checked(Pack(folder))
        made = found.manifest.settings
        require(
            made["size"] == self._size,
            f"The pack {folder} holds images of {made['size']} pixels, and the model takes "
            f"{self._size}.\nPrepare one with the same model=... as this command.",
        )
        for key in SUBSET_KEYS + PART_KEYS:
            require(
                getattr(self._config, key) in (None, made.get(key)),
                f"The pack {folder} was made with another data.{key}, and cannot be cut.\n"
                "Leave that key out, or point data.root at the source.",
            )
        require(made["training"] or not training, f"The pack {folder} has no training images.")
        require(
            self._config.name != "imagenet" or made["name"] == "imagenet",
            f"The pack {folder} was not made with data=imagenet. Use data=folder.",
        )
        check_without_source(found)
        return found

    def ready(self, purpose: Purpose) -> Pack | None:
        """A pack that is usable as it is. The cache may be read-only."""
        if self._source_is_absent():
            return self._orphan(purpose)
        target = self._target(purpose)
        if self._config.verify or not self.is_current(target):
            return None
        try:
            found = Pack(target)
        except DamagedPackError:
            return None
        if not self.root or Notes.read(target):
            return found
        with exclusive(target) if os.access(self._folder, os.W_OK) else nullcontext():
            return found if Notes.read(target) or self._adopt(found, purpose) else None

    @staticmethod
    def is_current(folder: Path) -> bool:
        with suppress(OSError, ValueError):
            return unchanged(json.loads((folder / STAMPS).read_bytes()))
        return False

    def prepare(self, purpose: Purpose) -> Pack:
        if self._downloads:
            download(self._config)
        if self._source_is_absent():
            raise UserError(self._explain_absence())
        target = self._target(purpose)
        with exclusive(target):
            if not self._config.verify and self.is_current(target) and Notes.read(target):
                with suppress(DamagedPackError):
                    return Pack(target)  # another process made it meanwhile
            return self._bring_up_to_date(target, purpose)

    @contextmanager
    def planned(self, purpose: Purpose) -> Iterator[_Planned]:
        config, survey = self._config, Survey()
        try:
            with closing(Listing(survey, str(self._folder))) as listing:
                plan = self._plan(listing, purpose)
                training = purpose == "training"
                with closing(Catalogue(plan.source, config, training=training)) as catalogue:
                    yield _Planned(plan, catalogue, survey)
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Cannot keep the list of images in a temporary file: {error}.\n"
                "Set TMPDIR to a folder with 1 GB free."
            ) from error

    def _plan(self, listing: Listing, purpose: Purpose) -> Plan:
        config = self._config
        if not self.root:
            return Plan(self._given[0] if self._given else synthetic.synthetic_source(config))
        request = Request(
            self.root.resolve(),
            purpose,
            imagenet=config.name == "imagenet",
            counts_classes=isinstance(config.classes, int),
            **{key: getattr(config, key) for key in PART_KEYS},
        )
        return make_plan(listing, request)

    def _bring_up_to_date(self, target: Path, purpose: Purpose) -> Pack:
        with self.planned(purpose) as (plan, catalogue, survey):
            lines = describe_plan(plan, catalogue, self._config.holdout)
            self._show(lines)
            listing, stamps = catalogue.fingerprint()
            notes = Notes(lines, plan.aliases, bool(catalogue.untrained), listing)
            if not self._still_holds(target, listing, plan, catalogue):
                logger.info(f"Preparing {len(catalogue):,} images in {target}.")
                folder = Path(f"{target}.partial")
                draft = Draft(folder, plan.source, catalogue, self._config, self._size)
                draft.write(listing, self._settings(purpose), self.roots)
                write_json(folder / STAMPS, survey.stamps | stamps)
                notes.write(folder)
                draft.publish(target)
            else:  # only litter came or went
                write_json(target / STAMPS, survey.stamps | stamps)
                notes.write(target)
        return Pack(target)

    def _still_holds(self, target: Path, listing: str, plan: Plan, catalogue: Catalogue) -> bool:
        try:
            old, verify = Pack(target), self._config.verify
            if listing not in (old.manifest.listing, (Notes.read(target) or Notes()).listing) or (
                verify and not matches_source(old, plan.source, catalogue)
            ):
                if Notes.read(target) or not self.is_current(target):
                    logger.warning(f"{self.root} has changed since it was prepared.")
                return False
            return bool(self._checked(old))
        except DamagedPackError:
            if target.exists():
                logger.warning(f"The pack {target} is incomplete or damaged.")
            return False

    def _adopt(self, old: Pack, purpose: Purpose) -> bool:
        """Check, once, a pack from a version that did not check its labels."""
        logger.info(f"Checking the labels of {old.folder}, which an earlier version made.")
        with self.planned(purpose) as (plan, catalogue, survey):
            listing, stamps = catalogue.fingerprint()
            lines = describe_plan(plan, catalogue, self._config.holdout)
            notes = Notes(lines, plan.aliases, bool(catalogue.untrained), listing)
        if listing != old.manifest.listing:
            with closing(Listing(Survey(), str(self._folder))) as again:
                if not has_the_labels_of(old, self._plan(again, purpose)):
                    logger.warning(f"The pack {old.folder} has wrong labels, and is not used.")
                    return False
            notes.is_cut = False
            made = old.manifest
            if (listed_images(made), made.held_out) != (len(catalogue), catalogue.held_out):
                logger.warning(
                    f"The pack {old.folder} is kept, so that its runs resume. Delete it to get:\n  "
                    + "\n  ".join(lines)
                )
        with suppress(UserError):  # a read-only cache is checked at every start
            write_json(old.folder / STAMPS, survey.stamps | stamps)
            notes.write(old.folder)
        return True

    def _checked(self, found: Pack) -> Pack:
        if self._config.verify and not is_intact(found):
            raise DamagedPackError(found.folder, "its checksums do not match")
        return found

    def _settings(self, purpose: Purpose) -> dict[str, Any]:
        config = self._config
        settings = {key: getattr(config, key) for key in _CONTENT_KEYS + SUBSET_KEYS}
        if config.name == "synthetic":
            settings["generator"] = synthetic.VERSION
        if self._given:
            settings["contents"] = self._given[1]
        if self._downloads:
            settings["md5"] = config.md5
        # Only where they are set, so that packs from before these keys keep their names.
        later = (*PART_KEYS, "blend")
        settings |= {key: getattr(config, key) for key in later if getattr(config, key)}
        if purpose == "whole" and self.root:
            settings["whole"] = True
        return settings | {"size": self._size, "training": purpose == "training"}

    def _target(self, purpose: Purpose) -> Path:
        # A download is known by its checksum, so that its pack moves with the cache.
        root = None if self._downloads else self.roots[1:]
        key = json.dumps([FORMAT, root, self._settings(purpose)], sort_keys=True)
        digest = hashlib.sha256(key.encode()).hexdigest()[:12]
        return self._folder / f"{self._config.name}-{self._size}-{self._config.storage}-{digest}"

    def _source_is_absent(self) -> bool:
        root = self.root  # an empty folder is a mount point without its disk
        return bool(root and (not root.exists() or (root.is_dir() and not any(root.iterdir()))))

    def packs(self, name: str) -> dict[Path, Manifest]:
        found = {}
        for folder in sorted(self._folder.glob(f"{name}-*")):
            if re.search(r"-[0-9a-f]{12}$", folder.name):  # not a draft or a lock
                with suppress(UserError):
                    found[folder] = Manifest.read(folder)
        return found

    def _orphan(self, purpose: Purpose) -> Pack | None:
        """The pack that was made from this root, on a machine that had it."""
        for folder, manifest in self.packs(self._config.name).items():
            same_root = self._downloads or set(self.roots) & set(manifest.roots)
            if same_root and manifest.settings == self._settings(purpose):
                logger.info(f"{self.root} is not here, so its pack is used as it is.")
                check_without_source(found := self._checked(Pack(folder)))
                return found
        return None

    def _explain_absence(self) -> str:
        assert self.root
        state = "is empty" if self.root.exists() else "does not exist"
        made = self.packs(self._config.name)
        packs = [f"  {folder} (from {made[folder].roots[0]})" for folder in made]
        if packs:
            packs = [
                "No pack was made from it with these settings. data.root may name one:",
                *packs,
            ]
        return "\n".join([f"data.root: {self.root} {state}. Check the path.", *packs[:6]])


def _whole_path(path: str) -> Path:
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


def _with_whole_paths(config: DataConfig) -> DataConfig:
    """Without a root, the parts start from the current folder."""
    paths: dict[str, Any] = {key: getattr(config, key) for key in PART_KEYS}
    for key, path in paths.items():
        paths[key] = path if path in (None, "", "folders") else str(_whole_path(path))
    return replace(config, **paths)


def _validates_on_all(pack: Pack) -> bool:
    return not (pack.manifest.held_out or (Notes.read(pack.folder) or Notes()).is_cut)


def listed_images(made: Manifest) -> int:
    return made.train_images + made.val_images + len(made.skipped_train) + len(made.skipped_val)
