"""Finding a config's pack under `data.cache_dir`, and making it when it is absent or stale."""

import fnmatch
import hashlib
import json
import logging
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple

from alexnet.data.catalogue import Catalogue
from alexnet.data.config import PART_KEYS, SUBSET_KEYS, DataConfig
from alexnet.data.description import describe_plan
from alexnet.data.earlier_packs import check_without_source, has_the_labels_of
from alexnet.data.fingerprint import FileStats, Fingerprint, unchanged
from alexnet.data.locks import exclusive
from alexnet.data.notes import Notes, is_checked
from alexnet.data.origin import Origin
from alexnet.data.pack import FILE_STATS, FORMAT, MANIFEST, DamagedPackError, Manifest, Pack
from alexnet.data.packing import Draft
from alexnet.data.source import Source
from alexnet.data.sources.places import Purpose
from alexnet.data.verify import is_intact, matches_source
from alexnet.errors import UserError, require
from alexnet.files import write_json

logger = logging.getLogger(__name__)

_PURPOSES: tuple[Purpose, ...] = ("training", "validation", "whole")


def find_or_prepare(config: DataConfig, size: int, *, training: bool) -> Pack:
    return Cache(config, size).pack("training" if training else "validation")


class _Planned(NamedTuple):
    source: Source
    catalogue: Catalogue
    notes: Notes
    stats: FileStats

    def write_beside(self, pack: Path) -> None:
        write_json(pack / FILE_STATS, self.stats)
        self.notes.write(pack)


class Cache:
    def __init__(
        self, config: DataConfig, size: int, given: tuple[Source, str] | None = None
    ) -> None:
        self._origin = origin = Origin(config, given)
        self._config, self._size, self._folder = origin.config, size, config.cache_folder
        self.root, self.roots = origin.root, origin.roots

    @property
    def names_a_pack(self) -> bool:
        return bool(self.root and (self.root / MANIFEST).is_file())

    def pack(self, purpose: Purpose) -> Pack:
        if self.root and self.names_a_pack:
            return self.shown(self.open_named(self.root, purpose == "training"))
        # A pack with more in it serves too, if it has the same validation images.
        for other in _PURPOSES[: _PURPOSES.index(purpose)]:
            with suppress(UserError):
                found = self.ready(other)
                if found and (purpose != "whole" or _validates_on_all(found)):
                    return self.shown(found)
        return self.shown(found) if (found := self.ready(purpose)) else self.prepare(purpose)

    def shown(self, pack: Pack) -> Pack:
        """Repeat the plan and the warnings from when it was made."""
        self._show(Notes.read(pack.folder) or Notes())
        return pack

    def _show(self, notes: Notes) -> None:
        for warning in notes.warnings:
            logger.warning(warning)
        if self.root and notes.plan and not self.names_a_pack:
            logger.info("\n  ".join([f"The plan for {self.root}:", *notes.plan]))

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
        if self._origin.is_absent:
            return self._orphan(purpose)
        target = self._target(purpose)
        if self._config.verify or not self.is_current(target):
            return None
        try:
            found = Pack(target)
        except DamagedPackError:
            return None
        if not self.root or is_checked(target):
            return found
        with exclusive(target) if os.access(self._folder, os.W_OK) else nullcontext():
            return found if is_checked(target) or self._adopt(found, purpose) else None

    @staticmethod
    def is_current(folder: Path) -> bool:
        return (stats := _stats_of(folder)) is not None and unchanged(stats)

    def prepare(self, purpose: Purpose) -> Pack:
        self._origin.fetch()
        if self._origin.is_absent:
            raise UserError(self._explain_absence())
        target = self._target(purpose)
        with exclusive(target):
            if not self._config.verify and self.is_current(target) and is_checked(target):
                with suppress(DamagedPackError):
                    return self.shown(Pack(target))  # another process made it meanwhile
            return self._bring_up_to_date(target, purpose)

    @contextmanager
    def planned(self, purpose: Purpose) -> Iterator[_Planned]:
        config, fingerprint = self._config, Fingerprint()
        try:
            with self._origin.planned(purpose, fingerprint) as plan:
                with self._origin.explaining(plan.warnings.copy):
                    catalogue = Catalogue(plan.source, config, training=purpose == "training")
                with closing(catalogue):
                    listing, stats = catalogue.fingerprint()
                    lines = describe_plan(plan, catalogue, config.holdout)
                    is_cut = bool(catalogue.untrained)
                    notes = Notes(lines, plan.aliases, is_cut, listing, plan.warnings)
                    yield _Planned(plan.source, catalogue, notes, fingerprint.stats | stats)
        except sqlite3.OperationalError as error:
            raise UserError(
                f"Cannot keep the list of images in a temporary file: {error}.\n"
                "Set TMPDIR to a folder with 1 GB free."
            ) from error

    def _bring_up_to_date(self, target: Path, purpose: Purpose) -> Pack:
        with self.planned(purpose) as planned:
            source, catalogue, notes, _ = planned
            self._show(notes)
            if self._still_holds(target, planned):  # only files that it does not use have changed
                planned.write_beside(target)
            else:
                logger.info(f"Preparing {len(catalogue):,} images in {target}.")
                draft = Draft(
                    Path(f"{target}.partial"), source, catalogue, self._config, self._size
                )
                draft.write(notes.listing, self._settings(purpose), self.roots)
                planned.write_beside(draft.folder)
                draft.publish(target)
        return Pack(target)

    def _still_holds(self, target: Path, planned: _Planned) -> bool:
        try:
            old = Pack(target)
            if not _was_made_from(old, planned) or (
                self._config.verify and not matches_source(old, planned.source, planned.catalogue)
            ):
                if is_checked(target) or not self.is_current(target):
                    logger.warning(f"{self.root} has changed since it was prepared.")
                return False
            return bool(self._checked(old))
        except DamagedPackError:
            if target.exists():
                logger.warning(f"The pack {target} is incomplete or damaged.")
            return False

    def _adopt(self, old: Pack, purpose: Purpose) -> bool:
        """Check, once, a pack from a version that checked less. Only wrong labels disqualify it."""
        logger.info(f"Checking the labels of {old.folder}, which an earlier version made.")
        made, before = old.manifest, Notes.read(old.folder)
        kept = f"The pack {old.folder} is kept, so that its runs resume."
        try:
            with self.planned(purpose) as planned:
                catalogue, notes = planned.catalogue, planned.notes
        except UserError as error:
            if not before:  # nothing has ever checked its labels
                raise
            logger.warning(f"{kept} A new one would be refused:\n{error}")
            return True
        if notes.listing != made.listing:
            with self._origin.planned(purpose, Fingerprint()) as again:
                if not has_the_labels_of(old, again):
                    logger.warning(f"The pack {old.folder} has wrong labels, and is not used.")
                    return False
            notes.is_cut = bool(before and before.is_cut)
            now = len(catalogue), catalogue.held_out, len(catalogue.classes)
            if (made.listed_images, made.held_out, len(made.classes)) != now:
                notes.warnings.append("\n  ".join([f"{kept} Delete it to get:", *notes.plan]))
                notes.plan = before.plan if before else []
        try:
            planned.write_beside(old.folder)
        except UserError:  # a read-only cache is checked at every start
            self._show(Notes(warnings=notes.warnings))
        return True

    def _checked(self, found: Pack) -> Pack:
        if self._config.verify and not is_intact(found):
            raise DamagedPackError(found.folder, "its checksums do not match")
        return found

    def _settings(self, purpose: Purpose) -> dict[str, Any]:
        whole = {"whole": True} if purpose == "whole" and self.root else {}
        return (
            self._origin.settings()
            | whole
            | {"size": self._size, "training": purpose == "training"}
        )

    def _target(self, purpose: Purpose) -> Path:
        def named_by(paths: list[str]) -> Path:
            # A download is known by its checksum, so that its pack moves with the cache.
            places = None if self._origin.downloads else self.roots[1:] + paths
            key = json.dumps([FORMAT, places, self._settings(purpose)], sort_keys=True)
            digest = hashlib.sha256(key.encode()).hexdigest()[:12]
            return (
                self._folder / f"{self._config.name}-{self._size}-{self._config.storage}-{digest}"
            )

        parts, earlier = self._origin.parts_in_the_current_folder(), named_by([])
        # An earlier release left such parts out of the name, but its pack's file stats show them.
        is_it = all(fnmatch.filter(_stats_of(earlier) or (), part) for part in parts)
        return earlier if is_it else named_by(parts)

    def packs(self, name: str) -> dict[Path, Manifest]:
        found = {}
        for folder in sorted(self._folder.glob(f"{name}-*")):
            if re.search(r"-[0-9a-f]{12}$", folder.name):  # not a draft or a lock
                with suppress(UserError):
                    found[folder] = Manifest.read(folder)
        return found

    def _orphan(self, purpose: Purpose) -> Pack | None:
        """The pack that was made from this root, on a machine that had it."""
        packs, exact = self.packs(self._config.name), self._target(purpose)
        for folder, manifest in sorted(packs.items(), key=lambda pair: pair[0] != exact):
            same_root = self._origin.downloads or set(self.roots) & set(manifest.roots)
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


def _stats_of(pack: Path) -> FileStats | None:
    with suppress(OSError, ValueError):
        return dict(json.loads((pack / FILE_STATS).read_bytes()))
    return None


def _was_made_from(pack: Pack, planned: _Planned) -> bool:
    adopted = Notes.read(pack.folder) or Notes()
    return planned.notes.listing in (pack.manifest.listing, adopted.listing)


def _validates_on_all(pack: Pack) -> bool:
    return not (pack.manifest.held_out or (Notes.read(pack.folder) or Notes()).is_cut)
