"""Finding a config's pack under `data.cache_dir`, and making it when there is none.

A pack is named by its content, and never changes. Beside the packs, a pointer for each source and
its keys says which pack it last gave, and what the sizes and times of its files were then.
"""

import functools
import glob
import hashlib
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import MISSING, asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm import tqdm

from alexnet.data.config import (
    IMAGE_KEYS,
    IMAGENET100,
    LABEL_RULES,
    NARROWING_KEYS,
    PART_KEYS,
    SUBSET_KEYS,
    DataConfig,
    whole_path,
    with_default_counts,
)
from alexnet.data.names import is_packed
from alexnet.data.packs import pack
from alexnet.data.packs.catalogue import Catalogue
from alexnet.data.packs.earlier_packs import check_labels
from alexnet.data.packs.pack import DamagedPackError, Manifest, Notes, Pack
from alexnet.data.packs.packing import Draft, matches_source
from alexnet.data.published import advise_on_published, published_set
from alexnet.data.sources import synthetic
from alexnet.data.sources.download import download, download_path
from alexnet.data.sources.folder.root import read_root
from alexnet.data.sources.folder.tables import read_class_list
from alexnet.data.sources.folder.tree import Document
from alexnet.data.sources.imagenet import imagenet100_classes
from alexnet.data.sources.source import FileStats, Source, file_stat
from alexnet.data.sources.torchvision_sets import torchvision_source
from alexnet.errors import UserError, require
from alexnet.system.files import write_json

logger = logging.getLogger(__name__)

_NEWER_KEYS = {each.name for each in fields(DataConfig) if each.default is not MISSING}
_PATH_KEYS = ("train", "val", "labels")


@dataclass
class Pointer:
    pack: str  # its folder's name
    listing: str  # this and the next are from `Catalogue.fingerprint`
    stats: FileStats
    plan: list[str]  # which may name other unused files than the pack's own does


class Cache:
    """Without `training`, its pack has only the images that a net from elsewhere is scored on."""

    def __init__(
        self,
        config: DataConfig,
        size: int,
        *,
        training: bool = True,
        given: tuple[Source, str] | None = None,  # a source that no key names, and its digest
        draft: bool = False,  # scale the images in version 0.1.0's quicker, rougher way
    ) -> None:
        self.config = config = _in_one_form(config)
        self._size, self._training, self._given, self._draft = size, training, given, draft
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
        with _exclusive(self._path()):
            if found := self._ready():  # another process has made it meanwhile
                return self._shown(found)
            with self.catalogue() as catalogue:
                return self._shown(self._bring_up_to_date(catalogue))

    def is_untouched(self, made: Pack) -> bool:
        """Whether no file has been written since it gave this pack. This reads no image."""
        if self.root == made.folder or self._is_absent():
            return True
        pointer = self._pointer()
        if pointer and pointer.pack == made.folder.name:
            return _are_current(pointer.stats)
        with suppress(OSError, ValueError):
            return _are_current(json.loads((made.folder / pack.FILE_STATS).read_bytes()))
        return False

    def still_gives(self, made: Pack) -> bool:
        """Whether the source has this pack's images and labels. This writes nothing."""
        if self.is_untouched(made):
            return True
        with self.catalogue() as catalogue:
            return matches_source(made, catalogue)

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

    def _pointer(self) -> Pointer | None:
        with suppress(OSError, ValueError, TypeError):
            return Pointer(**json.loads(Path(f"{self._path()}.json").read_bytes()))
        return None

    def _pointed_at(self, pointer: Pointer) -> Pack:
        found = self._verified(Pack(self.config.cache_folder / pointer.pack))
        found.notes.plan = pointer.plan
        return found

    def _ready(self) -> Pack | None:
        """A pack that is usable as it is. The cache may be read-only."""
        if self._is_absent():
            return self._without_its_source()
        pointer = self._pointer()
        with suppress(DamagedPackError):
            if pointer and not self.config.verify and _are_current(pointer.stats):
                return self._pointed_at(pointer)
        return None

    def _bring_up_to_date(self, catalogue: Catalogue) -> Pack:
        before, (listing, stats) = self._pointer(), catalogue.fingerprint()
        show_plan(self.root, catalogue.notes())
        name = None
        with suppress(DamagedPackError):  # perhaps only files that it does not use have changed
            if before and before.listing == listing:
                found = self._pointed_at(before)
                is_same = not self.config.verify or matches_source(found, catalogue)
                name = before.pack if is_same else None
        pointer = Pointer(
            name or self._make(catalogue, listing), listing, stats, catalogue.describe()
        )
        write_json(Path(f"{self._path()}.json"), asdict(pointer))
        if before and before.pack != pointer.pack:
            _tell_of_earlier_pack(*(self.config.cache_folder / e.pack for e in (before, pointer)))
        return self._pointed_at(pointer)

    def _make(self, catalogue: Catalogue, listing: str) -> str:
        """Return the name of the pack's folder."""
        logger.info(f"Preparing {len(catalogue):,} images in {self.config.cache_folder}.")
        draft = Draft(Path(f"{self._path()}.partial"), catalogue, self.config, self._size)
        made = draft.write(listing, self._settings(), self.roots)
        content = asdict(replace(made.manifest, listing="", roots=[]))
        target = self._path(content, asdict(replace(made.notes, plan=[])))
        del made  # Windows cannot rename the folder of a mapped file
        draft.publish(target)
        return target.name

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
            if key in NARROWING_KEYS and not self._training:
                continue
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
        return check_labels(found)

    def _without_its_source(self) -> Pack | None:
        """The pack that was made from this root, on a machine that had it."""
        packs, pointer = packs_in(self.config.cache_folder), self._pointer()
        newest_first = sorted(packs, key=lambda each: -(each / pack.MANIFEST).stat().st_mtime)
        for folder in sorted(newest_first, key=lambda e: not (pointer and pointer.pack == e.name)):
            made = packs[folder]
            same_root = self._downloads or set(self.roots) & set(made.roots)
            if same_root and made.settings == self._settings():
                _say_once(self.root, f"{self.root} is not here, so its pack is used as it is.")
                return check_labels(self._verified(Pack(folder)))
        return None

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
        # A newer key counts only if it is set, so that the packs from before it are still found.
        found = {
            key: value
            for key in (*IMAGE_KEYS, "exif_rotation")
            if ((value := getattr(config, key)) or key not in _NEWER_KEYS)
            and key not in ("root", "url")
        }
        found |= {"size": self._size, "training": self._training}
        if config.name == "synthetic":
            found["generator"] = synthetic.VERSION
        if self._draft:
            found["draft"] = True
        if self._given:
            found["contents"] = self._given[1]
        if self._downloads:
            found["md5"] = config.md5
        if self.root and not self._training:
            found["whole"] = True
        return found

    def _path(self, *content: object) -> Path:
        """Of the pack with this content. Without any, the stem of the pointer, lock and draft."""
        # A download is known by its checksum, so that its pack moves with the cache.
        places = None if self._downloads else self.roots[1:] + self._paths_from_here()
        key = [pack.FORMAT, places, self._settings(), pack.RULES, *content]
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


def packs_in(place: Path) -> dict[Path, Manifest]:
    """The packs in a cache, without its drafts; or `place` itself, if it is a pack."""
    found = {}
    for folder in (place, *sorted(place.glob("*-" + "[0-9a-f]" * 12))):
        with suppress(UserError, OSError):
            found[folder] = Manifest.read(folder)
    return found


def _are_current(stats: FileStats) -> bool:
    pairs = ((before, file_stat(path)) for path, before in stats.items())
    # The first releases did not say where a link led.
    return all(before in (now, now.partition(" -> ")[0]) for before, now in pairs)


def _tell_of_earlier_pack(earlier: Path, new: Path) -> None:
    with suppress(DamagedPackError):
        size = tqdm.format_sizeof(Manifest.read(earlier).images_bytes, "B")
        logger.info(
            f"The images have changed. Their earlier pack, {earlier}, takes {size}: delete it once "
            f"you no longer resume or score its runs.\nThe new one is {new}."
        )


def show_plan(root: Path | None, notes: Notes) -> None:
    if root and notes.plan:
        _say_once(root, "\n  ".join([f"The plan for {root}:", *notes.plan]))
    if notes.copies:
        _say_once(root, f"Left out of validation: {notes.copies:,} copies of training images.")


@functools.cache
def _say_once(root: Path | None, message: str) -> None:
    """A sweep or a comparison opens the same data for each of its runs."""
    logger.info(message)


def _downloads(config: DataConfig) -> bool:
    is_placed = config.root or (config.url and (config.train or config.val))
    return bool(config.url or published_set(config.name)) and not is_placed


def _paths(config: DataConfig) -> dict[str, str]:
    given = {} if published_set(config.name) else {key: getattr(config, key) for key in _PATH_KEYS}
    return {key: text for key, text in given.items() if text and text not in LABEL_RULES}


def _in_one_form(config: DataConfig) -> DataConfig:
    """So that the same images, asked for in other words, share a pack."""
    if config.classes == IMAGENET100:  # the copy need not be whole, as data=imagenet would demand
        name = "folder" if config.name == "imagenet" else config.name
        config = replace(config, name=name, classes=imagenet100_classes())
    if isinstance(config.classes, str):
        config = replace(config, classes=_read_classes(config.classes, config.root))
    if isinstance(config.classes, list):
        config = replace(config, classes=sorted(set(config.classes)))
    if published := published_set(config.name):
        return replace(config, name=published.name)
    if config.name == "synthetic":
        return with_default_counts(config)
    paths: dict[str, Any] = {key: str(whole_path(text)) for key, text in _paths(config).items()}
    return config if config.root else replace(config, **paths)


def _read_classes(path: str, root: str | None) -> list[str]:
    """The file that `data.classes` names, from the current folder or else from the root."""
    for file in filter(Path.is_file, (whole_path(path), whole_path(root or ".") / path)):
        listed = read_class_list(Document(str(file), file.stat().st_size, file.read_bytes))
        require(listed, f"data.classes={path} must list two classes or more, each on its own line.")
        return [each.class_id for each in listed]
    raise UserError(
        f"data.classes={path} is no count, no list such as [cat,dog], no file, and not imagenet100."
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
