"""Writing a pack: on all cores, in bounded memory, and going on from where a kill left it."""

import hashlib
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
from PIL import Image
from tqdm import tqdm

from alexnet.console import progress
from alexnet.data import pack
from alexnet.data.catalogue import Catalogue
from alexnet.data.classes import are_wordnet_ids, display_some
from alexnet.data.config import DataConfig
from alexnet.data.decode import UnreadableImageError, decode
from alexnet.data.source import Entry, Source
from alexnet.data.statistics import Sums
from alexnet.data.threads import map_ahead
from alexnet.errors import UserError, require
from alexnet.files import atomic_write, flush_to_disk, write_json, write_text
from alexnet.machine import usable_cores

logger = logging.getLogger(__name__)

T = TypeVar("T")

JPEG_QUALITY = 95
JPEG_BYTES_PER_PIXEL = 0.5  # a generous mean, for the check of free space
IMAGES_PER_TASK = 16
SECONDS_BETWEEN_SAVES = 5.0

_ROWS = "rows.bin"  # the index, still with the gaps of unreadable images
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


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while chunk := list(itertools.islice(remaining, IMAGES_PER_TASK)):
        yield chunk


def chain_crc(crc: int, so_far: int) -> int:
    return zlib.crc32(crc.to_bytes(4, "little"), so_far)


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

    def __init__(
        self, folder: Path, source: Source, catalogue: Catalogue, config: DataConfig, size: int
    ) -> None:
        self.folder = folder
        self._source, self._catalogue, self._config, self._size = source, catalogue, config, size
        self._labels = {class_id: label for label, class_id in enumerate(catalogue.classes)}
        self._train_count = catalogue.counts["train"]
        rotate = config.exif_rotation
        self._rotate = not are_wordnet_ids(catalogue.classes) if rotate is None else rotate

    def write(self, listing: str, settings: dict[str, Any], roots: list[str]) -> None:
        self._state, self._sums = self._resume(listing) or self._start(listing)
        self._check_free_space()
        try:
            with self._open(pack.IMAGES) as images, self._open(_ROWS) as rows:
                images.truncate(images.seek(self._state.images_bytes))
                self._fill(images, rows)
            self._finish(settings, roots)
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
        each = self._size**2 * (3 if is_raw else JPEG_BYTES_PER_PIXEL) + 4 * pack.ROW.itemsize
        needed = (len(self._catalogue) - self._state.done) * each
        free = shutil.disk_usage(self.folder).free
        require(
            needed <= free,
            f"The pack needs about {tqdm.format_sizeof(needed, 'B')}, and {self.folder.parent} has "
            f"{tqdm.format_sizeof(free, 'B')} free.\nFree some space or choose another "
            f"data.cache_dir{', or use the smaller data.storage=jpeg' if is_raw else ''}.",
        )

    def _fill(self, images: BinaryIO, rows: BinaryIO) -> None:
        state, catalogue = self._state, self._catalogue
        entries = self._source.fetch(itertools.islice(catalogue.entries(), state.done, None))
        positions = itertools.islice(catalogue.positions(), state.done, None)
        tasks = _chunks(zip(entries, positions, strict=True))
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

    def _convert(self, task: list[tuple[Entry, int]]) -> tuple[list[_Record], Sums]:
        """The threads' part."""
        records, sums = [], Sums.zero(self._size)
        for entry, position in task:
            content = b""
            try:
                content = entry.read()
                if self._source.draw:
                    pixels = self._source.draw(entry, self._size)
                else:
                    pixels = decode(
                        content,
                        entry.location,
                        self._size,
                        exif_rotation=self._rotate,
                        max_pixels=self._config.max_pixels,
                    )
            except UnreadableImageError as error:
                records.append(_Record(entry, position, zlib.crc32(content), error))
                continue
            if position < self._train_count:
                sums.add_image(pixels)
            stored = io.BytesIO()
            if self._config.storage == "jpeg":
                Image.fromarray(pixels).save(stored, "JPEG", quality=JPEG_QUALITY)
            else:
                stored.write(pixels.data)
            records.append(_Record(entry, position, zlib.crc32(content), stored.getvalue()))
        return records, sums

    def _append(self, record: _Record, images: BinaryIO, rows: BinaryIO) -> None:
        state, (entry, position, source_crc, stored) = self._state, record
        state.done += 1
        state.source_crc = chain_crc(source_crc, state.source_crc)
        if isinstance(stored, UnreadableImageError):
            # A held-out image belongs to no fixed validation set, so it is as dispensable as any.
            is_train = position < self._train_count or self._catalogue.held_out
            line = " ".join(str(stored).splitlines())
            (state.skipped_train if is_train else state.skipped_val).append(line)
            row = bytes(pack.ROW.itemsize)
        else:
            name, label = os.fsencode(entry.name), self._labels[entry.class_id]
            values = (state.images_bytes, len(stored), len(name), label, source_crc)
            row = np.array(values, pack.ROW).tobytes()
            state.images_bytes += images.write(stored) + images.write(name)
            state.images_crc = zlib.crc32(name, zlib.crc32(stored, state.images_crc))
        rows.seek(position * pack.ROW.itemsize)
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
        if state.done >= catalogue.counts["val"]:  # so that one message lists all of their faults
            total = len(catalogue) if catalogue.held_out else self._train_count
            check_skipped(self._config, state.skipped_train, state.skipped_val, total, self.folder)

    def _finish(self, settings: dict[str, Any], roots: list[str]) -> None:
        state, catalogue, classes = self._state, self._catalogue, self._catalogue.classes
        identity, index_crc = hashlib.sha256(json.dumps(classes).encode()), 0
        rows = np.memmap(self.folder / _ROWS, pack.ROW, "r")
        counts = np.zeros((2, len(classes)), np.int64)
        with atomic_write(self.folder / pack.INDEX) as index:
            for split, per_class in zip(np.split(rows, [self._train_count]), counts, strict=True):
                for block in np.array_split(split, len(split) // 10_000 + 1):
                    kept = block[block["length"] > 0]
                    index.write(kept.tobytes())
                    index_crc = zlib.crc32(kept.tobytes(), index_crc)
                    identity.update(
                        np.stack([kept["label"], kept["source_crc"]], 1).astype("<u4").data
                    )
                    per_class += np.bincount(kept["label"], minlength=len(classes))
                identity.update(str(per_class.sum()).encode())
        see = f"See {self.folder / pack.SKIPPED}, and replace the images listed there."
        empty = catalogue.trained - set(itertools.compress(classes, counts[0]))
        require(
            not (empty and self._train_count),
            f"No training image of {display_some(empty)} can be read.\n{see}",
        )
        require(counts[1].any(), f"No validation image can be read.\n{see}")

        with atomic_write(self.folder / pack.SUMS) as file:
            np.savez_compressed(file, **vars(self._sums))
        manifest = pack.Manifest(
            format=pack.FORMAT,
            settings=settings,
            roots=roots,
            form=self._source.form,
            classes=classes,
            train_images=int(counts[0].sum()),
            val_images=int(counts[1].sum()),
            held_out=catalogue.held_out,
            identity=identity.hexdigest()[:16],
            index_crc=index_crc,
            **{key: value for key, value in vars(state).items() if key != "done"},
        )
        write_json(self.folder / pack.MANIFEST, asdict(manifest))

    def publish(self, target: Path) -> None:
        """Take the place of any older pack. Runs that have that one mapped keep their images."""
        outdated = target.with_name(f"{target.name}.outdated")
        shutil.rmtree(outdated, ignore_errors=True)
        if target.exists():
            target.rename(outdated)
        self.folder.rename(target)
        flush_to_disk(target.parent)
        shutil.rmtree(outdated, ignore_errors=True)
        for name in (_STATE, _ROWS):
            (target / name).unlink()
