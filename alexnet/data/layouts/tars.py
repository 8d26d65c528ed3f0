"""Images inside tar archives. Nothing is extracted, so no member's name is ever used as a path."""

import gzip
import itertools
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from alexnet.data.layouts.splits import split_named
from alexnet.data.source import Entry, Source
from alexnet.data.survey import has_image_ending, is_litter
from alexnet.errors import UserError, require


@contextmanager
def open_tar(path: Path, *, start: int = 0, compressed: bool = False) -> Iterator[tarfile.TarFile]:
    """With `start`, the archive that lies at that offset inside another."""
    try:
        with path.open("rb") as file:
            file.seek(start)
            with tarfile.open(fileobj=file, mode="r:*" if compressed else "r:") as archive:
                yield archive
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(
            f"{path} is cut short, damaged or not a {'' if compressed else 'plain '}tar archive "
            f"({str(error).splitlines()[0].rstrip(':')}).\nDownload or copy it again."
        ) from error


def members(archive: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    """All but folders and litter."""
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
        parts = (part for part in member.name.split("/") if part not in (".", ".."))
        if not member.isdir() and not any(map(is_litter, parts)):
            yield member
    # tarfile takes a damaged or missing header for the end. The real end is a block of zeros.
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("no end marker")


def read_member(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    archive.fileobj.seek(member.offset_data)
    return archive.fileobj.read(member.size)


def entry_of(member: tarfile.TarInfo, class_id: str, path: Path) -> Entry:
    """A link has no bytes of its own, so it is reported as empty and never followed."""
    name = member.name.rpartition("/")[2]
    return Entry(class_id, name, str(path), member.offset_data, member.size)


def images_in(path: Path, class_id: str = "", start: int = 0) -> Iterator[Entry]:
    found = False
    with open_tar(path, start=start) as archive:
        for member in members(archive):
            if has_image_ending(member.name):
                found = True
                yield entry_of(member, class_id, path)
    require(found, f"{path} holds no images{class_id and ' of '}{class_id}. Download it again.")


def class_archives_in(path: Path) -> Iterator[Entry]:
    """The official training archive: a tar for each class, inside a tar."""
    with open_tar(path) as archive:
        for member in members(archive):
            name = PurePosixPath(member.name)
            if name.suffix.lower() == ".tar":
                yield from images_in(path, name.stem, member.offset_data)
            elif has_image_ending(member.name) and name.parent.name:  # packed again from folders
                yield entry_of(member, name.parent.name, path)


def archived_folders(path: Path) -> Source:
    """One archive, compressed or not, of class folders: fast.ai's, for instance."""

    def images() -> Iterator[tuple[tarfile.TarInfo, list[str]]]:
        with open_tar(path, compressed=True) as archive:
            for member in members(archive):
                if has_image_ending(member.name):
                    yield member, member.name.split("/")[:-1]

    def entry_under(member: tarfile.TarInfo, folders: list[str]) -> Entry:
        require(
            folders,
            f"{member.name} in {path} is in no class folder, or in the only one.\n"
            "Unpack the archive, and sort the images into folders or put a label file beside them.",
        )
        return entry_of(member, folders[0], path)

    def entries(split: str) -> Iterator[Entry]:
        for member, folders in images():
            if below := list(itertools.dropwhile(lambda f: split_named(f) != split, folders)):
                yield entry_under(member, below[1:])

    def unsplit() -> Iterator[Entry]:
        """The classes are the first folders in which the images' paths differ."""
        levels = zip(*{tuple(folders) for _, folders in images()}, strict=False)
        shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
        for member, folders in images():
            yield entry_under(member, folders[shared:])

    def unless_empty(found: Iterator[Entry]) -> Iterator[Entry] | None:
        first = next(found, None)
        return None if first is None else itertools.chain([first], found)

    def fetch(wanted: Iterable[Entry]) -> Iterator[Entry]:
        with open_tar(path, compressed=True) as archive:
            for entry in wanted:
                archive.fileobj.seek(entry.offset)
                yield entry._replace(content=archive.fileobj.read(entry.length))

    train, val = unless_empty(entries("train")), unless_empty(entries("val"))
    return Source("an archive of class folders", train if train or val else unsplit(), val, fetch)
