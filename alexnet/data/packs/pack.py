"""A pack: a data set's resized images in one memory-mapped file, as docs/formats.md lays it out."""

import hashlib
import json
import mmap
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from alexnet.data.decode import Pixels
from alexnet.data.statistics import Sums
from alexnet.errors import UserError, require

FORMAT = 1
RULES = 4  # raise it when the same files would give another pack, and new runs get a new one

MANIFEST = "pack.json"
IMAGES = "images.bin"  # a record per image: its pixels or its JPEG, then its name
INDEX = "index.bin"  # a ROW per image in canonical order: training, then validation
DIGESTS = "digests.bin"  # 8 bytes per image in that order, from its resized pixels
SIGNATURES = "signatures.bin"  # a SIGNATURE per image in that order
SUMS = "sums.npz"
NOTES = "plan.json"
FILE_STATS = "source.json"  # only the packs of version 0.1.0 and before have it
SKIPPED = "skipped.txt"

_SAMPLED_RECORDS = 64

ROW = np.dtype(
    [
        ("offset", "<i8"),
        ("length", "<i4"),
        ("name_length", "<i4"),
        ("label", "<i4"),
        ("source_crc", "<u4"),
    ]
)
# The digest of the image's own pixels, whatever its file format and the pack's size; and 4×4 grey
# levels, which hardly change when a photograph is saved again.
SIGNATURE = np.dtype([("digest", "<u8"), ("sketch", "u1", 16)])


class DamagedPackError(UserError):
    def __init__(self, folder: Path, cause: object) -> None:
        super().__init__(
            f"The pack {folder} is incomplete or damaged: {cause}.\n"
            "Copy it again, or delete it and prepare it anew from its source."
        )


@dataclass(frozen=True)
class Manifest:
    format: int
    settings: dict[str, Any]  # all that decides the content, beside the source
    roots: list[str]  # the source's path: as given, and with links resolved
    form: str
    classes: list[str]
    train_images: int
    val_images: int
    held_out: bool
    skipped_train: list[str]
    skipped_val: list[str]
    identity: str
    listing: str  # digest of the source's entries, with their sizes and times
    source_crc: int
    images_crc: int
    index_crc: int
    images_bytes: int

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            require(
                fields["format"] == FORMAT,
                f"The pack {folder} has format {fields['format']}, and this version reads format "
                f"{FORMAT}.\nUse the version that wrote it, or prepare a new pack from the source.",
            )
            return cls(**fields)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedPackError(folder, f"{MANIFEST} cannot be read") from error


@dataclass
class Notes:
    """What was settled when the source was read. The first release's packs have none."""

    plan: list[str] = field(default_factory=list)  # as it is printed
    aliases: dict[str, str] = field(default_factory=dict)
    is_cut: bool = False  # validation had classes that training lacks
    val_split: str = "val"  # see `Source`
    copies: int = 0  # of training images, which were left out of validation
    official: dict[str, str] = field(default_factory=dict)  # see `Source`
    former_identity: str = ""  # that of the same source's pack under the rules of version 0.1.0
    version: int = 0  # `RULES`
    val_paths: list[str] = field(default_factory=list)  # from `data.root`; older packs lack them

    @classmethod
    def read(cls, folder: Path) -> Self:
        with suppress(OSError, ValueError, TypeError):
            stored = {"version": 1} | json.loads((folder / NOTES).read_bytes())
            stored["plan"] = stored.get("plan", []) + stored.get("warnings", [])  # of version 2
            return cls(**{key: stored[key] for key in cls.__annotations__ if key in stored})
        return cls()


class Images:
    """One split. Its index is a mapped array, so it holds no Python object per image."""

    def __init__(
        self, folder: Path, records: Pixels, rows: NDArray[np.void], size: int, storage: str
    ) -> None:
        self._folder, self.records, self.size, self.storage = folder, records, size, storage
        self.offsets: NDArray[np.int64] = rows["offset"]
        self.labels: NDArray[np.int64] = rows["label"].astype(np.int64)
        self.source_crcs: NDArray[np.uint32] = rows["source_crc"]
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, indices: NDArray[Any]) -> "Images":
        return Images(self._folder, self.records, self.rows[indices], self.size, self.storage)

    def name(self, index: int) -> str:
        offset, length, name_length, *_ = self.rows[index].item()
        name = self.records[offset + length : offset + length + name_length]
        return name.tobytes().decode(errors="backslashreplace")

    def read(self, index: int) -> Pixels:
        if self.storage == "raw":
            return self._record(index).reshape(self.size, self.size, 3).copy()
        image = np.empty((self.size, self.size, 3), np.uint8)
        self.decode_into(image[np.newaxis], np.array([index]))
        return image

    def prefetch(self, indices: NDArray[np.int64]) -> None:
        """Ask the disk for just these images. A page fault would read far ahead of each."""
        mapped = self.records.base.obj  # type: ignore[union-attr]
        if hasattr(mmap, "MADV_WILLNEED"):  # Windows lacks it
            for offset, length, *_ in self.rows[indices].tolist():
                into_page = offset % mmap.PAGESIZE
                mapped.madvise(mmap.MADV_WILLNEED, offset - into_page, into_page + length)

    def decode_into(self, out: Pixels, indices: NDArray[np.int64]) -> None:
        """Decode a JPEG pack's images in place, which holds the GIL for only a moment each."""
        starts = self.offsets[indices]
        spans = zip(starts.tolist(), (starts + self.rows["length"][indices]).tolist(), strict=True)
        for image, index, (start, end) in zip(out, indices.tolist(), spans, strict=True):
            try:
                decoded = simplejpeg.decode_jpeg(self.records[start:end], buffer=image)
                if decoded.shape != image.shape:
                    raise ValueError("its header gives another size")
            except ValueError as error:
                cause = f"{self.name(index)} cannot be decoded"
                raise DamagedPackError(self._folder, cause) from error

    def _record(self, index: int) -> Pixels:
        offset, length, *_ = self.rows[index].item()
        return self.records[offset : offset + length]


class Pack:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = manifest = Manifest.read(folder)
        self.notes = Notes.read(folder)
        count = manifest.train_images + manifest.val_images
        records = self._map(IMAGES, manifest.images_bytes)
        rows = self._map(INDEX, count * ROW.itemsize).view(ROW)
        self._check(records, rows)
        if self.notes.version >= 4:
            self._map(SIGNATURES, count * SIGNATURE.itemsize)
        size, storage = manifest.settings["size"], manifest.settings["storage"]
        self.train = Images(folder, records, rows[: manifest.train_images], size, storage)
        self.val = Images(folder, records, rows[manifest.train_images :], size, storage)
        try:
            with (folder / SUMS).open("rb") as file, np.load(file) as sums:
                self.sums = Sums(int(sums["count"]), sums["pixels"], sums["products"])
        except Exception as error:  # NumPy and zipfile raise many kinds
            raise DamagedPackError(folder, f"{SUMS} cannot be read") from error

    def signatures(self, split: str) -> NDArray[np.void] | None:
        """Of the split `train` or `val`. The packs of version 0.1.0 and before have none."""
        return self._stored(SIGNATURES, SIGNATURE, split)

    def older_digests(self, split: str) -> list[NDArray[np.uint64]]:
        """What such a pack knows an image by: its file with its class, and its resized pixels."""
        images = getattr(self, split)
        # A CRC-32 alone would match some 15 of ImageNet's validation images by chance.
        classes = (self.notes.aliases.get(each, each) for each in self.manifest.classes)
        by_class = np.array([zlib.crc32(ascii(each).encode()) for each in classes], np.uint64)
        resized = self._stored(DIGESTS, np.dtype("<u8"), split)
        files = by_class[images.labels] << np.uint64(32) | images.source_crcs
        return [files] if resized is None else [files, resized]

    def is_intact(self) -> bool:
        """Whether every byte of the images is as it was written."""
        return zlib.crc32(self.train.records.data) == self.manifest.images_crc

    def _stored(self, name: str, row: np.dtype[Any], split: str) -> NDArray[Any] | None:
        if not (self.folder / name).exists():
            return None
        rows = self._map(name, (len(self.train) + len(self.val)) * row.itemsize).view(row)
        return rows[: len(self.train)] if split == "train" else rows[len(self.train) :]

    def _check(self, records: Pixels, rows: NDArray[np.void]) -> None:
        """A copy that stopped half way may have its full size, with zeros for the rest."""
        if zlib.crc32(rows.view(np.uint8).data) != self.manifest.index_crc:
            raise DamagedPackError(self.folder, f"{INDEX} and its checksums do not match")
        # Reading all images would take minutes. Each record ends in a name, and no name in a zero.
        sample = rows[:: len(rows) // _SAMPLED_RECORDS + 1]
        named = sample[sample["name_length"] > 0]
        ends = named["offset"] + named["length"] + named["name_length"]
        if not records[ends - 1].all() or (len(named) and not records[-1]):
            raise DamagedPackError(self.folder, f"parts of {IMAGES} are zeros")

    def _map(self, name: str, expected: int) -> Pixels:
        try:
            with (self.folder / name).open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (FileNotFoundError, ValueError) as error:
            raise DamagedPackError(self.folder, f"{name} is missing or empty") from error
        if len(mapped) != expected:
            raise DamagedPackError(self.folder, f"{name} has {len(mapped):,} of {expected:,} bytes")
        return np.frombuffer(mapped, np.uint8)


def identity_of(classes: list[str], train: NDArray[np.void], val: NDArray[np.void]) -> str:
    """A digest of the source images' bytes, labels and order, from the rows of the index."""
    identity = hashlib.sha256(json.dumps(classes).encode())
    for rows in (train, val):
        identity.update(np.stack([rows["label"], rows["source_crc"]], 1).astype("<u4").tobytes())
        identity.update(str(len(rows)).encode())
    return identity.hexdigest()[:16]
