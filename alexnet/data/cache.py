"""Finding a config's pack under `data.cache_dir`, and making it when it is absent or stale."""

import functools
import glob
import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from alexnet.data import pack, synthetic
from alexnet.data.catalogue import Catalogue
from alexnet.data.config import LABEL_RULES, PART_KEYS, SUBSET_KEYS, DataConfig, whole_path
from alexnet.data.download import download, download_path
from alexnet.data.earlier_packs import check_without_source, serves_in_place_of
from alexnet.data.files import Document
from alexnet.data.names import is_packed
from alexnet.data.pack import DamagedPackError, Manifest, Notes, Pack
from alexnet.data.packing import Draft, matches_source
from alexnet.data.published import advise_on_published, published_set
from alexnet.data.root import read_root
from alexnet.data.source import Source, file_stat
from alexnet.data.tables import read_class_list
from alexnet.data.torchvision_sets import torchvision_source
from alexnet.errors import UserError, require
from alexnet.files import write_json

logger = logging.getLogger(__name__)

_CONTENT_KEYS = (
    *("name", "storage", "holdout", "subset_seed", "exif_rotation", "max_pixels"),
    *("classes", "train_per_class", "val_per_class"),
)
_PATH_KEYS = ("train", "val", "labels")


class Cache:
    """Without `training`, its pack has only the images that a net from elsewhere is scored on."""

    def __init__(
        self,
        config: DataConfig,
        size: int,
        *,
        training: bool = True,
        given: tuple[Source, str] | None = None,  # a source that no key names, and its digest
    ) -> None:
        self.config = config = _in_one_form(config)
        self._size, self._training, self._given = size, training, given
        self.root, self._downloads = root_of(config), _downloads(config)
        require(
            self.root or given or config.name == "synthetic",
            f"data={config.name} needs data.root=FOLDER: where the images, or their archives, lie.",
        )
        self.roots = [str(self.root), os.path.realpath(self.root)] if self.root else []

    def pack(self) -> Pack:
        if self.root and (self.root / pack.MANIFEST).is_file():
            return self._shown(self._named(self.root))
        if not self._training and not self._given:  # a pack for training may have the same images
            with suppress(UserError):
                found = Cache(self.config, self._size)._ready()
                if found and not (
                    found.manifest.held_out or found.notes.is_cut or found.notes.copies
                ):
                    return self._shown(found)
        if found := self._ready():
            return self._shown(found)
        if self._downloads:
            with _exclusive(download_path(self.config)):
                download(self.config)
        if self._is_absent():
            raise UserError(self._explain_absence())
        if found := self._earlier_pack():
            return self._shown(found)
        with _exclusive(target := self._folder()):
            if found := self._ready():  # another process has made it meanwhile
                return self._shown(found)
            with self.catalogue() as catalogue:
                return self._bring_up_to_date(target, catalogue)

    @contextmanager
    def catalogue(self) -> Iterator[Catalogue]:
        config, root = self.config, self.root
        if root and published_set(config.name):
            with torchvision_source(root, config, training=self._training) as source:
                yield Catalogue(source, config)
        elif root:
            try:
                found = Catalogue(
                    read_root(root.resolve(), config, training=self._training), config
                )
            except UserError as error:
                raise UserError(f"{error}{advise_on_published(root)}") from error
            yield found
        else:
            source = self._given[0] if self._given else synthetic.synthetic_source(config)
            yield Catalogue(source if self._training else replace(source, train=[]), config)

    def _ready(self) -> Pack | None:
        """A pack that is usable as it is. The cache may be read-only."""
        if self._is_absent():
            return self._without_its_source()
        with suppress(DamagedPackError):
            if not self.config.verify and is_current(folder := self._folder()):
                return Pack(folder)
        return None

    def _earlier_pack(self) -> Pack | None:
        """An earlier release's pack is never changed, since its runs resume from it."""
        with suppress(DamagedPackError):
            if not self.config.verify and is_current(folder := self._folder(is_earlier=True)):
                with self.catalogue() as catalogue:
                    if serves_in_place_of(found := Pack(folder), catalogue):
                        found.notes = _notes(catalogue)
                        return found
        return None

    def _bring_up_to_date(self, target: Path, catalogue: Catalogue) -> Pack:
        notes, (listing, stats) = _notes(catalogue), catalogue.fingerprint()
        with suppress(DamagedPackError):  # perhaps only files that it does not use have changed
            found = self._verified(Pack(target))
            is_same = not self.config.verify or matches_source(found.manifest, catalogue)
            if found.manifest.listing == listing and is_same:
                notes.copies = found.notes.copies
                write_json(target / pack.NOTES, asdict(notes))
                write_json(target / pack.FILE_STATS, stats)
                return self._shown(Pack(target))
        show_plan(self.root, notes)
        if target.exists():
            logger.info("The images have changed since they were prepared, or their pack has.")
        logger.info(f"Preparing {len(catalogue):,} images in {target}.")
        draft = Draft(Path(f"{target}.partial"), catalogue, self.config, self._size)
        notes.copies = draft.write(listing, self._settings(), self.roots)
        write_json(draft.folder / pack.NOTES, asdict(notes))
        write_json(draft.folder / pack.FILE_STATS, stats)
        draft.publish(target)
        return self._shown(Pack(target))

    def _shown(self, found: Pack) -> Pack:
        show_plan(self.root, found.notes)
        return found

    def _verified(self, found: Pack) -> Pack:
        if self.config.verify and not found.is_intact():
            raise DamagedPackError(found.folder, "its checksums do not match")
        return found

    def _named(self, folder: Path) -> Pack:
        """A pack that `data.root` points at."""
        found = self._verified(Pack(folder))
        made = found.manifest.settings
        require(
            made["size"] == self._size,
            f"The pack {folder} holds images of {made['size']} pixels, and the model takes "
            f"{self._size}.\nPrepare one with the same model=... as this command.",
        )
        for key in SUBSET_KEYS + PART_KEYS:
            require(
                getattr(self.config, key) in (None, made.get(key)),
                f"The pack {folder} was made with another data.{key}, and cannot be cut.\n"
                "Leave that key out, or point data.root at the source.",
            )
        require(
            len(found.train) or not self._training, f"The pack {folder} has no training images."
        )
        require(
            self.config.name != "imagenet" or made["name"] == "imagenet",
            f"The pack {folder} was not made with data=imagenet. Use data=folder.",
        )
        return self._as_it_is(found)

    def _without_its_source(self) -> Pack | None:
        """The pack that was made from this root, on a machine that had it."""
        packs, exact = packs_in(self.config.cache_folder), self._folder()
        for folder in sorted(packs, key=lambda each: each != exact):
            made = packs[folder]
            same_root = self._downloads or set(self.roots) & set(made.roots)
            if same_root and made.settings == self._settings():
                _say_once(self.root, f"{self.root} is not here, so its pack is used as it is.")
                return self._as_it_is(self._verified(Pack(folder)))
        return None

    def _as_it_is(self, found: Pack) -> Pack:
        if found.notes.version < pack.RULES and (copies := check_without_source(found)).any():
            return with_fewer_val(found, ~copies, self.config.cache_folder, int(copies.sum()))
        return found

    def _is_absent(self) -> bool:
        root = self.root  # an empty folder is a mount point without its disk
        return bool(root and (not root.exists() or (root.is_dir() and not any(root.iterdir()))))

    def _explain_absence(self) -> str:
        state = "is empty" if self.root and self.root.exists() else "does not exist"
        made = packs_in(self.config.cache_folder)
        packs = [f"  {k} (from {made[k].roots[0]})" for k in made if made[k].roots][:5]
        lines = ["No pack was made from it with these settings. data.root may name one:", *packs]
        return "\n".join([f"data.root: {self.root} {state}. Check the path.", *lines * bool(packs)])

    def _settings(self) -> dict[str, Any]:
        """All that decides a pack's content, beside the source's files."""
        config = self.config
        found = {key: getattr(config, key) for key in _CONTENT_KEYS}
        found |= {"size": self._size, "training": self._training}
        if config.name == "synthetic":
            found["generator"] = synthetic.VERSION
        if self._given:
            found["contents"] = self._given[1]
        if self._downloads:
            found["md5"] = config.md5
        if self.root and not self._training:
            found["whole"] = True
        # Only where they are set, so that packs from before these keys are still found.
        later = (*PART_KEYS, "blend", "options", "max_classes")
        return found | {key: getattr(config, key) for key in later if getattr(config, key)}

    def _folder(self, *, is_earlier: bool = False) -> Path:
        # A download is known by its checksum, so that its pack moves with the cache.
        places = None if self._downloads else self.roots[1:] + self._paths_from_here()
        key = [pack.FORMAT, places, self._settings(), *[pack.RULES] * (not is_earlier)]
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:12]
        config = self.config
        return config.cache_folder / f"{config.name}-{self._size}-{config.storage}-{digest}"

    def _paths_from_here(self) -> list[str]:
        """The keys' paths that would name other files from another current folder."""
        found = []
        for text in _paths(self.config).values():
            on_disk = re.sub(r"(\.(zip|tar|tgz|gz|bz2|xz))/.*", r"\1", text)
            in_root, here = (
                glob.glob(on_disk.replace("[", "[[]"), root_dir=start)  # noqa: PTH207 (or absolute)
                for start in (self.root, ".")
            )
            found += [os.path.realpath(on_disk)] if here and not in_root else []
        return found


def root_of(config: DataConfig) -> Path | None:
    """`data.root`, or else the download, or else the folder of the first split that is named."""
    if config.root:
        return whole_path(config.root)
    if _downloads(config):
        return download_path(_in_one_form(config))
    if part := config.train or config.val:
        path = whole_path(re.sub(r"[^/\\]*\*.*", "", part))
        return path.parent if path.is_file() and not is_packed(path.name) else path
    return None


def packs_in(cache_folder: Path) -> dict[Path, Manifest]:
    found = {}
    for folder in sorted(cache_folder.glob("*-" + "[0-9a-f]" * 12)):  # and not the drafts
        with suppress(UserError, OSError):
            found[folder] = Manifest.read(folder)
    return found


def is_current(folder: Path) -> bool:
    """Whether the files that a pack was made from are unchanged."""
    try:
        stats = dict(json.loads((folder / pack.FILE_STATS).read_bytes()))
    except (OSError, ValueError):
        return False
    pairs = ((before, file_stat(path)) for path, before in stats.items())
    # The first releases did not say where a link led.
    return all(before in (now, now.partition(" -> ")[0]) for before, now in pairs)


def with_fewer_val(whole: Pack, keep: NDArray[np.bool_], cache_folder: Path, copies: int) -> Pack:
    """A pack that shares the images of `whole`, and validates on only some of them."""
    made = whole.manifest
    digest = hashlib.sha256(f"{made.images_crc} {made.index_crc}".encode() + keep.tobytes())
    folder = cache_folder / f"part-{made.settings['size']}-{digest.hexdigest()[:12]}"
    with _exclusive(folder):
        with suppress(DamagedPackError):
            return Pack(folder)
        shutil.rmtree(folder, ignore_errors=True)
        digests = whole.digests()[np.concatenate([np.ones(len(whole.train), bool), keep])]
        rows = whole.train.rows, whole.val.rows[keep]
        made = replace(made, roots=[], **pack.write_index(folder, made.classes, *rows, digests))
        shutil.copy(whole.folder / pack.SUMS, folder)
        try:
            (folder / pack.IMAGES).hardlink_to(whole.folder / pack.IMAGES)
        except OSError:  # it lies on another disk
            (folder / pack.IMAGES).symlink_to(whole.folder / pack.IMAGES)
        write_json(folder / pack.NOTES, asdict(replace(whole.notes, plan=[], copies=copies)))
        write_json(folder / pack.MANIFEST, asdict(made))
    return Pack(folder)


def show_plan(root: Path | None, notes: Notes) -> None:
    if root and notes.plan:
        _say_once(root, "\n  ".join([f"The plan for {root}:", *notes.plan]))
    if notes.copies:
        _say_once(root, f"Left out of validation: {notes.copies:,} copies of training images.")


@functools.cache
def _say_once(root: Path | None, message: str) -> None:
    """A sweep or a comparison opens the same data for each of its runs."""
    logger.info(message)


def _notes(catalogue: Catalogue) -> Notes:
    source, is_cut = catalogue.source, bool(catalogue.untrained)
    return Notes(catalogue.describe(), source.aliases, is_cut, source.val_split, version=pack.RULES)


def _downloads(config: DataConfig) -> bool:
    is_placed = config.root or (config.url and (config.train or config.val))
    return bool(config.url or published_set(config.name)) and not is_placed


def _paths(config: DataConfig) -> dict[str, str]:
    given = {} if published_set(config.name) else {key: getattr(config, key) for key in _PATH_KEYS}
    return {key: text for key, text in given.items() if text and text not in LABEL_RULES}


def _in_one_form(config: DataConfig) -> DataConfig:
    """So that the same images, asked for in other words, share a pack."""
    if isinstance(config.classes, str):
        config = replace(config, classes=_read_classes(config.classes, config.root))
    if isinstance(config.classes, list):
        config = replace(config, classes=sorted(set(config.classes)))
    if published := published_set(config.name):
        return replace(config, name=published.name)
    if config.name == "synthetic":
        return synthetic.with_default_counts(config)
    paths: dict[str, Any] = {key: str(whole_path(text)) for key, text in _paths(config).items()}
    return config if config.root else replace(config, **paths)


def _read_classes(path: str, root: str | None) -> list[str]:
    """The file that `data.classes` names, from the current folder or else from the root."""
    for file in filter(Path.is_file, (whole_path(path), whole_path(root or ".") / path)):
        listed = read_class_list(Document(str(file), file.stat().st_size, file.read_bytes))
        require(listed, f"data.classes={path} must list two classes or more, each on its own line.")
        return [each.class_id for each in listed]
    raise UserError(
        f"data.classes={path} is no count, no list such as [cat,dog], and no file. Check it."
    )


@contextmanager
def _exclusive(target: Path) -> Iterator[None]:
    """One writer at a time. The system releases the lock of a process that is killed."""
    lock = FileLock(f"{target}.lock")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        logger.info(f"Waiting for another process, which is preparing {target}.")
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"Cannot write to {target.parent}: {error.strerror or error}.\n"
            "Set data.cache_dir, or the variable ALEXNET_CACHE, to a folder that you can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()
