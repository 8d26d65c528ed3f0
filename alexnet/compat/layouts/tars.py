"""Images inside tar archives. Nothing is extracted, so no member's name is ever used as a path."""

import gzip
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from alexnet.compat.layouts.recognise import recognise
from alexnet.compat.layouts.survey import Survey, has_image_ending, is_litter
from alexnet.data.source import Entry, Source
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
    return recognise(path, Survey())
