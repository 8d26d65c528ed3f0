"""The files inside tars, zips and Parquet files. Nothing is extracted to the disk."""

import bz2
import gzip
import itertools
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from alexnet.data.names import ARCHIVE, PARQUET, is_ignored
from alexnet.data.sources.folder.parquet import read_rows
from alexnet.data.sources.source import LOOSE, Entry
from alexnet.errors import UserError, require

DEEPEST_ARCHIVE = 8

_LARGEST_RECORD = 1 << 20  # tar pads its end with zeros, up to the end of a record
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# A zip's password, or a method that Python lacks, raises a RuntimeError.
_FAULTS = (
    *(OSError, EOFError, RuntimeError, UnicodeDecodeError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile),
)


class DamagedArchiveError(UserError):
    def __init__(self, path: object, error: Exception) -> None:
        cause = str(error).partition("\n")[0].rstrip(":.")
        super().__init__(f"{path} is cut short or damaged ({cause}).\nDownload or copy it again.")


class Member(NamedTuple):
    path: str  # within the outermost archive
    size: int
    read: Callable[[], bytes]  # works until the next member is taken
    label: str | None = None  # only a Parquet file's rows have one


def members(archive: str) -> Generator[Member, None, None]:
    """Yield its files in their stored order, and those of the archives inside it."""

    def checked(read: Callable[[], bytes]) -> bytes:
        try:
            return read()
        except _FAULTS as error:
            raise DamagedArchiveError(archive, error) from error

    try:
        with Path(archive).open("rb") as file:
            for each in _members(file, Path(archive).name, DEEPEST_ARCHIVE):
                yield each._replace(read=partial(checked, each.read))
    except _FAULTS as error:
        raise DamagedArchiveError(archive, error) from error


def fetch(entries: Iterable[Entry]) -> Iterator[bytes | None]:
    """`Source.fetch` for files. An archive is passed once for each run of rising numbers."""
    stream = members("")  # which opens nothing until it is read
    place, number, content = "", LOOSE, b""
    try:
        for entry in entries:
            if entry.number == LOOSE:
                yield None
                continue
            if entry.place != place or entry.number < number:
                stream.close()
                stream, place, number = members(entry.place), entry.place, -1
            if entry.number > number:
                member = next(itertools.islice(stream, entry.number - number - 1, None))
                number, content = entry.number, member.read()
            yield content
    finally:
        stream.close()


def _members(file: Any, name: str, depth: int) -> Iterator[Member]:
    require(depth, f"{name} lies too deep in other archives. Unpack them.")
    if PARQUET.search(name):
        yield from itertools.starmap(Member, read_rows(file, name))
        return
    # By content, since browsers unpack a download's first layer and keep its name.
    start = file.peek(6)
    for magic, decompress in _DECOMPRESSORS.items():
        file = decompress(file) if start.startswith(magic) else file
    is_zip = start.startswith((b"PK\x03\x04", b"PK\x05\x06"))
    for stored, size, open_member in _zip_files(file) if is_zip else _tar_files(file):
        parts = [each for each in stored.split("/") if each not in ("", ".", "..")]
        if not parts or any(map(is_ignored, parts)):
            continue
        path = "/".join(parts)
        if ARCHIVE.search(path) or PARQUET.search(path):
            with closing(open_member()) as inner:
                for each in _members(inner, parts[-1], depth - 1):
                    yield each._replace(path=f"{path}/{each.path}".removesuffix("/"))
        else:
            yield Member(path, size, partial(_read, open_member))


def _read(open_member: Callable[[], Any]) -> bytes:
    file = open_member()
    return bytes(file.read()) if file else b""


def _zip_files(file: Any) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    archive, folders = zipfile.ZipFile(file), set()
    for member in archive.infolist():
        # The directory has no checksum. A fault in it can swallow a member, or rename its folder.
        if b"PK\x01\x02" in member.comment + member.orig_filename.encode():
            raise zipfile.BadZipFile("its directory is broken")
        if (folder := posixpath.dirname(member.filename)) not in folders:
            folders.add(folder)
            archive.open(member).close()  # which compares the name with the member's own
        name = member.filename
        if not member.flag_bits & 0x800:  # macOS writes UTF-8 without this flag
            name = name.encode("cp437").decode(errors="surrogateescape")
        if not member.is_dir():
            yield name.replace("\\", "/"), member.file_size, partial(archive.open, member)


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        """tarfile takes any bad header for the end. The real end is a block of zeros."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise OSError(f"{error} at byte {archive.offset:,}") from error


def _tar_files(file: Any) -> Iterator[tuple[str, int, Callable[[], Any]]]:
    places, links = {}, []
    with tarfile.open(fileobj=file, mode="r:", tarinfo=_StrictHeader) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            if member.isfile():
                places[posixpath.normpath(member.name)] = member.offset_data, member.size
                yield member.name, member.size, partial(archive.extractfile, member)
            elif member.islnk() or member.issym():
                links.append(member)
        _check_padding(file, archive.offset)
        for link in links:  # one that leads to no file of the archive counts as empty
            start = posixpath.dirname(link.name) if link.issym() else ""
            target = posixpath.normpath(posixpath.join(start, link.linkname))
            link.type, (link.offset_data, link.size) = tarfile.REGTYPE, places.get(target, (0, 0))
        for link in sorted(links, key=lambda each: each.offset_data):
            yield link.name, link.size, partial(archive.extractfile, link)


def _check_padding(file: Any, end: int) -> None:
    """A download that stopped may have its full size, with zeros for the rest."""
    padding = file.read(2 * _LARGEST_RECORD)  # reaching the end also tests a gzip's checksum
    size = end + tarfile.BLOCKSIZE + len(padding)
    record = max(tarfile.RECORDSIZE, min(size & -size, _LARGEST_RECORD))  # or a power of two
    if padding.strip(b"\0") or len(padding) >= tarfile.BLOCKSIZE + record:
        raise tarfile.ReadError(f"it holds zeros at byte {end:,}")
