"""The members of a tar or a zip, and the checks that the archive is whole."""

import bz2
import gzip
import lzma
import posixpath
import re
import stat
import sys
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from alexnet.data.sources.containers.streams import CHUNK, Container, Span, Unpacking

ARCHIVE_ENDING = re.compile(r"\.(zip|tar|tgz|tbz2?|txz|tar\.(gz|bz2|xz))$", re.I)
# Other methods, the volumes of one archive, and the downloads of one that have not finished.
CLOSED_ENDING = re.compile(
    r"\.(7z|rar|(zip|tar|tgz|7z|tar\.gz)[._-](zst|lz4|\d+|a[a-z]|part\w*|(cr)?download))$", re.I
)
UNFINISHED_ENDING = re.compile(
    r"\.((cr|op)?download|(file)?part|partial|incomplete|aria2|gstmp|!qb|!ut)$", re.I
)

_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NEVER_ENDS_IN_ZEROS = re.compile(r"\.(jpe?g|png)$", re.I)
_LARGEST_RECORD = 1 << 20


class Member(NamedTuple):
    name: str  # with its folders; a folder's own ends in a slash
    span: Span
    target: str | None = None  # the name that a link leads to


class Zip(Container):
    """A place in it is a member's number. Reading a member checks its CRC."""

    def __init__(self, title: str, span: Span) -> None:
        super().__init__(title, span.container)
        self.file = zipfile.ZipFile(span.open())

    def read(self, start: int, length: int) -> bytes:
        return self.file.read(self.file.infolist()[start])


def as_stream(span: Span, title: str) -> Span:
    """The same bytes, to be read piece by piece."""
    if not isinstance(archive := span.container, Zip):
        return span
    member = archive.file.infolist()[span.start]
    return Span(Unpacking(title, archive, lambda: archive.file.open(member)), 0, span.length)


def members(span: Span, title: str) -> Iterator[Member]:
    """By content, since browsers unpack a download's first layer and keep its name."""
    start = span.open().read(6)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zip_members(Zip(title, span.with_random_access()))
    if found := [each for magic, each in _DECOMPRESSORS.items() if start.startswith(magic)]:
        stream = Unpacking(title, span.container, lambda: found[0](span.open()))
        return _tar_members(Span(stream, 0, sys.maxsize))
    return _tar_members(span)


def _zip_members(archive: Zip) -> Iterator[Member]:
    folders = set()
    for number, member in enumerate(archive.file.infolist()):
        # The directory has no checksum. A fault in it can swallow a member, or move it out of use.
        if b"PK\x01\x02" in member.comment + member.orig_filename.encode():
            raise zipfile.BadZipFile(f"its directory is broken after {number:,} members")
        if (folder := posixpath.dirname(member.filename)) not in folders:
            folders.add(folder)
            archive.file.open(member).close()  # which compares its name with the member's own
        name, span = member.filename, Span(archive, number, member.file_size)
        if not member.flag_bits & 0x800:  # its bytes, as in a tar: macOS does not flag its UTF-8
            name = name.encode("cp437").decode(errors="surrogateescape")
        name = name.replace("\\", "/")
        is_link = stat.S_ISLNK(member.external_attr >> 16)
        target = _beside(name, span.read().decode(errors="replace")) if is_link else None
        yield Member(name, span, target)


def _tar_members(span: Span) -> Iterator[Member]:
    last = None
    with tarfile.open(fileobj=span.open(), mode="r:") as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # it would keep them all
            place = Span(span.container, span.start + member.offset_data, member.size)
            target = member.linkname if member.islnk() else None
            if member.issym():
                target = _beside(member.name, member.linkname)
            yield Member(member.name + "/" * member.isdir(), place, target)
            last = member
        _check_end(span, archive.offset, last)


def _check_end(span: Span, end: int, last: tarfile.TarInfo | None) -> None:
    """tarfile takes any bad header for the end. The real end is zeros, up to a record's end."""
    file = span.open()
    if last and last.size > 64 and _NEVER_ENDS_IN_ZEROS.search(last.name):
        file.seek(last.offset_data + last.size - 64)
        if file.read(64) == bytes(64):
            raise tarfile.ReadError(f"it holds only zeros from within {last.name} on")
    file.seek(end)
    tail = b""
    while len(tail) <= 2 * _LARGEST_RECORD and (chunk := file.read(CHUNK)):
        tail += chunk
    if len(tail) < tarfile.BLOCKSIZE or tail.strip(b"\0"):
        raise tarfile.ReadError(f"neither a file nor the end mark follows byte {end:,}")
    size = end + len(tail)
    record = max(tarfile.RECORDSIZE, min(size & -size, _LARGEST_RECORD))  # or a power of two
    if len(tail) >= 2 * tarfile.BLOCKSIZE + record:
        raise tarfile.ReadError(f"it holds only zeros from byte {end:,} on")


def _beside(name: str, relative: str) -> str:
    return posixpath.join(posixpath.dirname(name), relative)
