"""Writing a pack: on all cores, in bounded memory, and going on from where a kill left it."""

import io
import itertools
import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from alexnet.data.classes import are_wordnet_ids, display_some
from alexnet.data.config import DataConfig
from alexnet.data.decode import Pixels, UnreadableImageError, central_square, decode, scaled_centre
from alexnet.data.packs import copies, pack
from alexnet.data.packs.catalogue import Catalogue
from alexnet.data.sources.cifar10 import is_of_cifar10
from alexnet.data.sources.source import Entry
from alexnet.data.statistics import Sums
from alexnet.errors import UserError, require
from alexnet.system.console import progress
from alexnet.system.files import atomic_write, flush_to_disk, write_json, write_text
from alexnet.system.machine import usable_cores
from alexnet.system.threads import map_ahead

logger = logging.getLogger(__name__)

T = TypeVar("T")

# Halving the colour resolution changes some of a trained net's guesses, so validation keeps it.
JPEG_OPTIONS: dict[str, Any] = {"train": {"quality": 95}, "val": {"quality": 100, "subsampling": 0}}
JPEG_BYTES_PER_PIXEL = {"train": 0.5, "val": 1.7}  # generous means, for the check of free space
MOST_COPIES = 0.1  # of the validation images
IMAGES_PER_TASK = 16
SECONDS_BETWEEN_SAVES = 5.0

_ROWS = "rows.bin"  # the index, digests and signatures, still with the gaps of unreadable images
_DRAFT_ROW = np.dtype([("row", pack.ROW), ("digest", "<u8"), ("signature", pack.SIGNATURE)])
_STATE = "state.npz"


@dataclass
class _State:
    """How far a draft has come. Whatever its files hold beyond this is written again."""

    listing: str
    done: int = 0
    images_bytes: int = 0
    images_crc: int = 0
    source_crc: int = 0
    skipped_train: list[str] = field(default_factory=list)
    skipped_val: list[str] = field(default_factory=list)


class _Record(NamedTuple):
    entry: Entry
    position: int
    source_crc: int
    stored: bytes | UnreadableImageError
    marks: bytes = b""  # its digest and its signature


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, IMAGES_PER_TASK)):
        yield chunk


def _chain_crc(crc: int, so_far: int) -> int:
    return zlib.crc32(crc.to_bytes(4, "little"), so_far)


def matches_source(made: pack.Pack, catalogue: Catalogue) -> bool:
    """Whether the source still has the files and labels from which the pack was made."""
    total, entries, labelled = 0, catalogue.entries, set()
    with progress("Verifying the source", len(entries)) as bar:
        for entry, fetched in zip(entries, catalogue.source.fetch(entries), strict=True):
            content = b""
            with suppress(UnreadableImageError):
                content = entry.read(fetched)
            total = _chain_crc(crc := zlib.crc32(content), total)
            labelled.add((entry.class_id, crc))
            bar.advance()
    return total == made.manifest.source_crc and all(
        (made.manifest.classes[label], crc) in labelled
        for images in (made.train, made.val)
        for label, crc in zip(images.labels.tolist(), images.source_crcs.tolist(), strict=True)
    )


def check_skipped(
    config: DataConfig, train: list[str], val: list[str], total: int, folder: Path
) -> None:
    """Stop when more images are lost than the config allows. `total` counts training images."""

    def some(lines: list[str]) -> str:
        return "".join(f"\n  {line}" for line in lines[:5]) + f"\nSee {folder / pack.SKIPPED}.\n"

    if val and not config.skip_unreadable_val:
        raise UserError(
            f"{len(val):,} of the validation images cannot be read:{some(val)}"
            "Replace or remove them, or evaluate without them: data.skip_unreadable_val=true."
        )
    if len(train) > config.max_unreadable * total:
        raise UserError(
            f"At least {len(train):,} of {total:,} training images cannot be read, which is more "
            f"than data.max_unreadable={config.max_unreadable} allows:{some(train)}"
            "Replace or remove them, or raise that share."
        )


class Draft:
    """A pack being written, in a folder of its own. The caller holds the pack's lock."""

    def __init__(self, folder: Path, catalogue: Catalogue, config: DataConfig, size: int) -> None:
        self.folder, self._catalogue, self._config, self._size = folder, catalogue, config, size
        self._source, self._train_count = catalogue.source, len(catalogue.train)
        self._labels = {class_id: label for label, class_id in enumerate(catalogue.classes)}
        rotate = config.exif_rotation
        self._rotate = not are_wordnet_ids(catalogue.classes) if rotate is None else rotate

    def write(self, listing: str, settings: dict[str, Any], roots: list[str]) -> pack.Pack:
        self._settings = settings
        self._state, self._sums = self._resume(listing) or self._start(listing)
        self._check_free_space()
        try:
            with self._open(pack.IMAGES) as images, self._open(_ROWS) as rows:
                images.truncate(images.seek(self._state.images_bytes))
                self._fill(images, rows)
            return self._finish(roots)
        except OSError as error:
            raise UserError(
                f"Cannot write the pack in {self.folder}: {error.strerror or error}.\n"
                "Free some space and run again to go on, or choose another data.cache_dir."
            ) from error

    def _open(self, name: str) -> BinaryIO:
        (self.folder / name).touch()
        return (self.folder / name).open("r+b")

    def _resume(self, listing: str) -> tuple[_State, Sums] | None:
        with suppress(FileNotFoundError), np.load(self.folder / _STATE) as saved:
            state = _State(**json.loads(saved["state"].item()))
            written = (self.folder / pack.IMAGES).stat().st_size
            is_whole = written >= state.images_bytes and (self.folder / _ROWS).exists()
            if state.listing == listing and is_whole:
                logger.info(f"Resuming after {state.done:,} images.")
                return state, Sums(int(saved["count"]), saved["pixels"], saved["products"])
        return None

    def _start(self, listing: str) -> tuple[_State, Sums]:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        return _State(listing), Sums.zero(self._size)

    def _check_free_space(self) -> None:
        is_raw = self._config.storage == "raw"
        sizes = {"train": self._train_count, "val": len(self._catalogue.val)}
        per_pixel = sum(n * (3 if is_raw else JPEG_BYTES_PER_PIXEL[k]) for k, n in sizes.items())
        needed = self._size**2 * per_pixel + 2 * _DRAFT_ROW.itemsize * len(self._catalogue)
        needed -= self._state.images_bytes
        free = shutil.disk_usage(self.folder).free
        require(
            needed <= free,
            f"The pack needs about {tqdm.format_sizeof(needed, 'B')}, and {self.folder.parent} has "
            f"{tqdm.format_sizeof(free, 'B')} free.\nFree some space or choose another "
            f"data.cache_dir{', or use the smaller data.storage=jpeg' if is_raw else ''}.",
        )

    def _fill(self, images: BinaryIO, rows: BinaryIO) -> None:
        state, catalogue = self._state, self._catalogue
        entries, positions = catalogue.entries[state.done :], catalogue.positions[state.done :]
        tasks = _chunks(zip(entries, map(int, positions), self._source.fetch(entries), strict=True))
        saved_at = time.monotonic()
        with (
            closing(map_ahead(self._convert, tasks, usable_cores())) as results,
            progress("Preparing", len(catalogue), done=state.done) as bar,
        ):
            for records, sums in results:
                for record in records:
                    self._append(record, images, rows)
                self._sums.add(sums)
                bar.advance(len(records))
                if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                    self._save(images, rows)
                    saved_at = time.monotonic()
        self._save(images, rows)

    def _convert(self, task: list[tuple[Entry, int, bytes | None]]) -> tuple[list[_Record], Sums]:
        """The threads' part."""
        records, sums = [], Sums.zero(self._size)
        for entry, position, fetched in task:
            content = b""
            try:
                pixels, own_digest = self._pixels(entry, content := entry.read(fetched))
            except UnreadableImageError as error:
                records.append(_Record(entry, position, zlib.crc32(content), error))
                continue
            split = "train" if position < self._train_count else "val"
            if split == "train":
                sums.add_image(pixels)
            stored = io.BytesIO()
            if self._config.storage == "jpeg":
                Image.fromarray(pixels).save(stored, "JPEG", **JPEG_OPTIONS[split])
            else:
                stored.write(pixels.data)
            marks = copies.digest(pixels.tobytes()) + own_digest + copies.sketch(pixels)
            records.append(_Record(entry, position, zlib.crc32(content), stored.getvalue(), marks))
        return records, sums

    def _pixels(self, entry: Entry, content: bytes) -> tuple[Pixels, bytes]:
        """Section 2's central square, and the digest of the whole image."""
        if self._source.draw:
            return self._source.draw(entry, self._size), copies.digest(content)
        keys: dict[str, Any] = {
            "exif_rotation": self._rotate,
            "max_pixels": self._config.max_pixels,
        }
        whole = decode(content, entry.location, **keys)
        if self._settings.get("draft"):
            image = decode(content, entry.location, draft=2 * self._size, **keys)
            return np.array(scaled_centre(image, self._size)), copies.digest(whole.tobytes())
        return np.array(central_square(whole, self._size)), copies.digest(whole.tobytes())

    def _append(self, record: _Record, images: BinaryIO, rows: BinaryIO) -> None:
        state, (entry, position, source_crc, stored, marks) = self._state, record
        state.done += 1
        state.source_crc = _chain_crc(source_crc, state.source_crc)
        if isinstance(stored, UnreadableImageError):
            # A held-out image belongs to no fixed validation set, so it is as dispensable as any.
            is_train = position < self._train_count or self._catalogue.held_out
            line = " ".join(str(stored).splitlines())
            (state.skipped_train if is_train else state.skipped_val).append(line)
            row = bytes(_DRAFT_ROW.itemsize)
        else:
            name, label = os.fsencode(entry.name), self._labels[entry.class_id]
            values = (state.images_bytes, len(stored), len(name), label, source_crc)
            row = np.array(values, pack.ROW).tobytes() + marks
            state.images_bytes += images.write(stored) + images.write(name)
            state.images_crc = zlib.crc32(name, zlib.crc32(stored, state.images_crc))
        rows.seek(position * _DRAFT_ROW.itemsize)
        rows.write(row)

    def _save(self, images: BinaryIO, rows: BinaryIO) -> None:
        state, catalogue = self._state, self._catalogue
        for written in (images, rows):
            written.flush()
            os.fsync(written.fileno())
        with atomic_write(self.folder / _STATE) as file:
            np.savez(file, state=json.dumps(asdict(state)), **vars(self._sums))
        if skipped := state.skipped_val + state.skipped_train:
            write_text(self.folder / pack.SKIPPED, "\n".join(skipped) + "\n")
        if state.done >= len(catalogue.val):  # so that one message lists all of their faults
            total = len(catalogue) if catalogue.held_out else self._train_count
            check_skipped(self._config, state.skipped_train, state.skipped_val, total, self.folder)

    def _finish(self, roots: list[str]) -> pack.Pack:
        state, catalogue, classes = self._state, self._catalogue, self._catalogue.classes
        rows = np.fromfile(self.folder / _ROWS, _DRAFT_ROW)
        positions = np.flatnonzero(rows["row"]["length"] > 0)  # of those that could be read
        train, val = np.split(rows[positions], [np.searchsorted(positions, self._train_count)])
        see = f"See {self.folder / pack.SKIPPED}, and replace the images listed there."
        empty = {each.class_id for each in catalogue.train}
        empty -= {classes[label] for label in np.unique(train["row"]["label"])}
        require(not empty, f"No training image of {display_some(empty)} can be read.\n{see}")
        require(len(val), f"No validation image can be read.\n{see}")

        official = dict(self._source.official)
        for split, each in (("train", train), ("val", val)):
            if is_of_cifar10(split, each["signature"]["digest"]):
                official[split] = "CIFAR10"
        is_exact = is_copy = np.zeros(len(val), bool)
        if len(train) and official.get("train", "") != official.get("val"):
            is_exact = np.isin(val["digest"], train["digest"])
            is_copy = self._find_copies(train, val, positions)
        notes = catalogue.notes()
        notes.official, notes.copies = official, int(is_copy.sum())
        notes.former_identity = pack.identity_of(classes, train["row"], val["row"][~is_exact])
        val, kept = val[~is_copy], positions[len(train) :][~is_copy] - self._train_count
        notes.val_paths = [catalogue.val[each].path for each in kept]

        rows = np.concatenate([train, val])
        files = {"row": pack.INDEX, "digest": pack.DIGESTS, "signature": pack.SIGNATURES}
        for column, name in files.items():
            with atomic_write(self.folder / name) as file:
                file.write(rows[column].tobytes())
        with atomic_write(self.folder / pack.SUMS) as file:
            np.savez_compressed(file, **vars(self._sums))
        manifest = pack.Manifest(
            format=pack.FORMAT,
            settings=self._settings,
            roots=roots,
            form=self._source.form,
            classes=classes,
            train_images=len(train),
            val_images=len(val),
            held_out=catalogue.held_out,
            identity=pack.identity_of(classes, train["row"], val["row"]),
            index_crc=zlib.crc32(rows["row"].tobytes()),
            **{key: value for key, value in vars(state).items() if key != "done"},
        )
        write_json(self.folder / pack.NOTES, asdict(notes))
        write_json(self.folder / pack.MANIFEST, asdict(manifest))
        return pack.Pack(self.folder)

    def _find_copies(
        self, train: NDArray[np.void], val: NDArray[np.void], positions: NDArray[np.int64]
    ) -> NDArray[np.bool_]:
        """Which validation images are training images again. Too many of them stop the work."""
        catalogue, records = self._catalogue, np.memmap(self.folder / pack.IMAGES, mode="r")
        ours, theirs = (
            pack.Images(self.folder, records, each["row"], self._size, self._config.storage)
            for each in (val, train)
        )
        originals = copies.find_originals(ours, val["signature"], theirs, train["signature"])
        is_copy = (originals >= 0) | np.isin(val["digest"], train["digest"])
        # Copies among held-out images come from our own draw, and are no fault of the data's.
        most = len(val) if catalogue.held_out else max(1, MOST_COPIES * len(val))
        if is_copy.sum() > most or is_copy.all():
            index = int(is_copy.argmax())
            original = max(originals[index], (train["digest"] == val["digest"][index]).argmax())
            first = catalogue.train[positions[original]]
            copy = catalogue.val[positions[len(train) + index] - self._train_count]
            raise UserError(
                f"{is_copy.sum():,} of the {len(val):,} validation images are copies of training "
                f"images, so the error would be too low. {copy.path} is the same as {first.path}."
                "\nRemove the copies from one of the splits"
                + (", or leave them out with data.exclude." if self._config.root else ".")
            )
        return is_copy

    def publish(self, target: Path) -> None:
        """`target` is named by its content, so a pack that is there stays, unless it is damaged."""
        with suppress(pack.DamagedPackError):
            if pack.Pack(target).is_intact():
                shutil.rmtree(self.folder)
                return
        shutil.rmtree(target, ignore_errors=True)
        for name in (_STATE, _ROWS):
            (self.folder / name).unlink()
        self.folder.rename(target)
        flush_to_disk(target.parent)
